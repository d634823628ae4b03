"""Records what a release stores and offers, for the tests in this folder to hold every later release to.

    mkdir RELEASE && git archive TAG | tar -x -C RELEASE
    .venv/bin/python tests/releases/record.py RELEASE

This writes `tests/releases/VERSION/`. Commit that folder, and do not change it afterwards.

    project/       a user's folder: a tiny model, data, rewards, three specs, and what the release made of them
    expected/      what the release gave when it resumed the runs and served the queue in `project/`
    examples/      the release's example specs
    surface.json   its fields, commands, routes, metrics, chart values, Python names and output keys
"""

import contextlib
import json
import os
import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import urllib3
import yaml

HERE = Path(__file__).resolve().parent
GRPO = [sys.executable, "-P", "-m", "grpo"]
STOPS_AT, ENDS_AT, PROMPTS = 2, 4, 2
JOURNALS = ["metrics.jsonl", "samples.jsonl", "eval.jsonl", "eval_samples.jsonl"]

REWARDS = '''import asyncio
import os


def digits(completions, solution, **columns):
    return [
        sum(character.isdigit() for character in text) / 8 + (str(answer) in text)
        for text, answer in zip(completions, solution, strict=True)
    ]


async def short(completions, part, trainer_state, **columns):
    """The recording stalls one evaluation here, so that the next steps' groups wait in the ledger."""
    if part[0] == "test" and str(trainer_state.global_step) == os.environ.get("STALL_EVALUATION_AT"):
        await asyncio.sleep(3600)
    return [-len(text) / 16 for text in completions]
'''


def write_project(folder):
    save_model = runpy.run_path(str(HERE.parent / "support/tiny_model.py"))["save"]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    save_model(folder / "model", num_hidden_layers=1, head_dim=8, initializer_range=0.2, **sizes)
    (folder / "rewards.py").write_text(REWARDS)
    for part, count in (("train", 6), ("test", 2)):  # Four steps reach into a second epoch.
        rows = [{"prompt": f"{part} {n}", "answer": n, "part": part} for n in range(count)]
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        lines = [rows[0].keys(), *(row.values() for row in rows)]
        (folder / f"{part}.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))

    def write(name, kind, **body):
        head = {"apiVersion": "grpo.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(head | body, sort_keys=False))

    write("full", "GRPORun", spec=spec("jsonl", maxStaleness=1, schedule="cosine", warmupSteps=1))
    write("lora", "GRPORun", spec=spec("csv", maxStaleness=0, lora={"rank": 2, "alpha": 4}))
    variants = {"dapo": None, "gspo": {"algorithm": {"loss": "gspo"}}}
    one_step = {"training": {"steps": 1, "maxStaleness": 0, "warmupSteps": 0}}
    write("comparison", "GRPOComparison", base="full.yaml", spec=one_step, variants=variants)


def spec(suffix, **training):
    environment = {
        "name": "digits",
        "dataset": {"path": f"train.{suffix}"},
        "evalDataset": {"path": f"test.{suffix}"},
        "rewards": [{"function": "rewards.py:digits"}, {"function": "rewards.py:short", "weight": 0.5}],
    }
    return {
        "model": {"name": "model"},
        "environments": [environment],
        "seed": 7,
        "sampling": {"groupSize": 4, "maxTokens": 8},
        "training": {"steps": ENDS_AT, "promptsPerStep": PROMPTS, "learningRate": 0.01, "gpus": 0} | training,
        "evaluation": {"everySteps": STOPS_AT, "passAt": [1]},
        "env": {"processes": 4},
    }


def grpo(folder, *arguments):
    subprocess.run([*GRPO, *arguments], cwd=folder, check=True)


def waiting_groups(ledger):
    if not ledger.exists():
        return 0
    with (
        contextlib.closing(sqlite3.connect(ledger)) as database,
        contextlib.suppress(sqlite3.OperationalError),
    ):
        query = "SELECT count(scored_group) FROM slots WHERE kind = 'train' AND step > ?"
        return database.execute(query, (STOPS_AT,)).fetchone()[0]


def interrupt_full_run(project):
    """All groups of its remaining steps are then in the ledger, so what follows does not depend on timing."""
    command = [*GRPO, "run", "full.yaml", "--output", "full"]
    variables = os.environ | {"STALL_EVALUATION_AT": str(STOPS_AT)}
    with subprocess.Popen(command, cwd=project, env=variables) as process:
        try:
            while waiting_groups(project / "full/.state/rollout/ledger.sqlite") != PROMPTS * (
                ENDS_AT - STOPS_AT
            ):
                assert process.poll() is None, "the run ended before it could be interrupted"
                time.sleep(0.5)
        finally:
            process.send_signal(signal.SIGINT)
    assert (project / f"full/checkpoints/step_{STOPS_AT}").exists()


def record_resumption(project, name, weights, expected):
    """Keeps the lines that the release adds to a copy of the run, and the weights that it ends with."""
    expected.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(project, Path(scratch) / "project")
        grpo(copy, "run", f"{name}.yaml", "--output", name)
        for journal in JOURNALS:
            before, after = ((folder / name / journal).read_text() for folder in (project, copy))
            assert after.startswith(before)
            (expected / journal).write_text(after.removeprefix(before))
        (expected / weights).parent.mkdir()
        shutil.copy(copy / name / weights, expected / weights)


@contextlib.contextmanager
def atropos_api(state):
    """Yields a function that calls a route of `grpo atropos-api`, and returns its answer."""
    command = [*GRPO, "atropos-api", "--state", state, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().strip()

        def call(method, path, body=None):
            response = urllib3.request(method, url + path, json=body, timeout=60)
            assert response.status == 200, response.data
            return response.json()

        try:
            yield call
        finally:
            process.terminate()


def atropos_group(number):
    return {
        "tokens": [[3, 4, 10 + number], [3, 4, 20 + number]],
        "masks": [[-100, -100, 10 + number], [-100, -100, 20 + number]],
        "scores": [0.0, float(number)],
        "inference_logprobs": [[1.0, 1.0, -0.5], [1.0, 1.0, -1.5]],
        "group_overrides": {"number": number},
        "env_id": 0,
    }


def record_queue(state, expected):
    """One batch has been served, and two wait. `expected` gets a list of requests with their answers."""
    trainer = {
        "wandb_group": "group",
        "wandb_project": "project",
        "batch_size": 4,
        "max_token_len": 16,
        "checkpoint_dir": "checkpoints",
        "save_checkpoint_interval": 5,
        "starting_step": 0,
        "num_steps": 10,
    }
    environment = {"max_token_length": 16, "desired_name": "sums", "weight": 1.0, "group_size": 2}
    with atropos_api(state) as call:
        call("POST", "/register", trainer)
        call("GET", "/batch")
        call("POST", "/register-env", environment)
        call("POST", "/scored_data_list", [atropos_group(number) for number in range(6)])
        call("GET", "/batch")
    with contextlib.closing(sqlite3.connect(state / "queue.sqlite")) as database, database:
        # The key is a secret, so a placeholder is committed instead.
        database.execute("UPDATE run SET state = json_set(state, '$.key', 'placeholder')")
    requests = [
        *(("GET", path, None) for path in ("/info", "/wandb_info", "/status")),
        ("GET", "/status-env", {"env_id": 0}),
        ("POST", "/scored_data", atropos_group(0)),
        *[("GET", "/batch", None)] * 3,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        with atropos_api(shutil.copytree(state, Path(scratch) / "queue")) as call:
            lines = [
                json.dumps({"request": request, "answer": call(*request)}) + "\n" for request in requests
            ]
        expected.write_text("".join(lines))


def tidy(project):
    """Removes what belongs to this machine or to a live process, and what is large and read by no test."""
    for database in project.rglob("*.sqlite"):
        with contextlib.closing(sqlite3.connect(database)) as connection:
            # The rows stay the same. They move from the write-ahead log into the file, on smaller pages.
            connection.executescript(
                "PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = WAL"
            )
    leftovers = [
        *("**/logs", "**/*.log", "**/.*.lock", "**/__pycache__", "*/.state/*", "*/.state/rollout/*"),
        *("comparison/*/.state", "comparison/*/checkpoints", "comparison/*/final_model"),
    ]
    for path in [path for pattern in leftovers for path in project.glob(pattern)]:
        if path.exists() and path.name not in ("rollout", "ledger.sqlite"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for file in [*project.rglob("*.json"), *project.rglob("*.md")]:
        file.write_text(file.read_text().replace(f"{project}/", ""))


def output_keys(run):
    keys = {"summary.json": list(json.loads((run / "summary.json").read_text()))}
    for journal in JOURNALS:
        keys[journal] = list(json.loads((run / journal).read_text().splitlines()[0]))
    return keys


def write_surface(checkout, run, file):
    """One entry a line, so that the file can be searched."""
    printed = subprocess.check_output([sys.executable, "-P", HERE / "surface.py", checkout])
    sections = []
    for section, entries in (json.loads(printed) | {"outputs": output_keys(run)}).items():
        lines = (f'"{name}":{json.dumps(facts, separators=(",", ":"))}' for name, facts in entries.items())
        sections.append(f'"{section}":{{\n' + ",\n".join(lines) + "\n}")
    file.write_text("{\n" + ",\n".join(sections) + "\n}\n")
    json.loads(file.read_text())


def record(checkout, folder):
    project, expected = folder / "project", folder / "expected"
    write_project(project)
    interrupt_full_run(project)
    grpo(project, "run", "lora.yaml", "--output", "lora", "--set", f"training.steps={STOPS_AT}")
    grpo(project, "compare", "comparison.yaml", "--output", "comparison")
    expected.mkdir()
    record_queue(project / "queue", expected / "queue.jsonl")
    tidy(project)
    record_resumption(project, "full", "final_model/model.safetensors", expected / "full")
    record_resumption(project, "lora", "final_adapter/adapter_model.safetensors", expected / "lora")
    for file in checkout.glob("examples/**/*.yaml"):
        if not yaml.safe_load(file.read_text())["apiVersion"].startswith("grpo.dev/"):
            continue
        (copy := folder / file.relative_to(checkout)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    write_surface(checkout, project / "lora", folder / "surface.json")


def main(checkout):
    target = HERE / tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    if target.exists():
        sys.exit(f"{target} is recorded already")
    # The roles inherit these, and the path comes before any installed grpo.
    os.environ["PYTHONPATH"] = os.pathsep.join(str(checkout / name) for name in ("runtime", "operator"))
    os.environ["OMP_NUM_THREADS"] = "1"
    found = subprocess.check_output(
        [sys.executable, "-P", "-c", "import grpo; print(grpo.__file__)"], text=True
    )
    assert Path(found.strip()).is_relative_to(checkout), f"grpo is imported from {found}"
    with tempfile.TemporaryDirectory() as scratch:
        record(checkout, folder := Path(scratch).resolve() / "release")
        shutil.copytree(folder, target)
    local = [f"{each}/" for each in (tempfile.gettempdir(), checkout, HERE, Path.home())] + ["://127.0.0.1"]
    for file in filter(Path.is_file, target.rglob("*")):
        assert not any(each.encode() in file.read_bytes() for each in local), f"{file} names this machine"


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
