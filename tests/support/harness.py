"""A tiny run that learns within a few steps, and the means to start it as a user would."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import warm
import yaml

from grpo.clients.messages import Group, Inputs, Sample, Version
from grpo.plumbing.http.serving import serve_in_background
from grpo.plumbing.settings import LOOPBACK, Settings, listen
from grpo.spec import parse_run
from grpo.spec.plan import plan

ROOT = Path(__file__).parents[2]

LACKS_BUBBLEWRAP = not shutil.which("bwrap") and "CI" not in os.environ
"""CI installs it, so no test is skipped there for want of it."""

REWARDS = """
def digits(completions, **columns):
    return [sum(character.isdigit() for character in text) / 8 for text in completions]
"""


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def document(model="some/model", environment=None, **changes):
    task = {
        "name": "digits",
        "dataset": {"path": "train.jsonl"},
        "evalDataset": {"path": "test.jsonl"},
        "rewards": [{"function": "rewards.py:digits"}],
    }
    spec = {
        "model": {"name": str(model)},
        "environments": [merged(task, environment or {})],
        "files": {
            "rewards.py": REWARDS,
            "train.jsonl": jsonl({"prompt": f"say {n}", "answer": n} for n in range(40)),
            "test.jsonl": jsonl({"prompt": f"write {n}", "answer": n} for n in range(16)),
        },
        "sampling": {"groupSize": 8, "maxTokens": 8},
        "training": {"steps": 8, "promptsPerStep": 4, "learningRate": 5e-3, "maxStaleness": 0, "gpus": 0},
    }
    head = {"apiVersion": "grpo.dev/v1alpha1", "kind": "GRPORun", "metadata": {"name": "tiny"}}
    return {**head, "spec": merged(spec, changes)}


def spec(**changes):
    return parse_run(document(**changes)).spec


def group(rewards=(0.0, 1.0), attempt=1, oldest=0, newest=None, row=0, lengths=None, prompt_ids=(3, 4)):
    samples = [
        Sample(
            token_ids=[5 + (index + position) % 40 for position in range(length)],
            logprobs=[-3.75] * length,
            finish_reason="stop",
            oldest=Version(attempt, oldest),
            newest=Version(attempt, oldest if newest is None else newest),
            text="text",
            reward=reward,
        )
        for index, (reward, length) in enumerate(zip(rewards, lengths or [2] * len(rewards), strict=True))
    ]
    return Group(environment="digits", row=row, prompt="prompt", prompt_ids=list(prompt_ids), samples=samples)


def inputs(digest="a", **changes):
    usual = {
        "max_model_len": 64,
        "vocabulary": 47,
        "eval_rows": 0,
        "hashes": {"spec.data": digest},
        "revisions": {},
    }
    return Inputs(**usual | changes)


def settings(folder, **changes):
    run = parse_run(document(**changes))
    return Settings(run, plan(run.spec), folder, "", "secret", LOOPBACK, folder)


def served(app):
    """The address at which `app` now answers."""
    listener = listen(LOOPBACK)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    serve_in_background(app, listener)
    return url


def grpo(*arguments, variables=None):
    """The installed command."""
    command = [Path(sys.executable).with_name("grpo"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (variables or {}))


def warm_grpo(*arguments):
    """The command without its imports, for tests that call it many times."""
    if not warm.can_start(os.environ):
        return grpo(*arguments)
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "stdout"), Path(folder, "stderr")
        code = warm.Process(arguments, dict(os.environ), *files).wait()
        return subprocess.CompletedProcess(arguments, code, *(each.read_text() for each in files))


def until(condition, what, seconds=400):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


class Run:
    """`grpo run` on a file in `folder`. Unless it is `cold`, it skips the imports if it can."""

    def __init__(self, folder, resource, *options, command="run", variables=None, under=(), cold=False):
        folder.mkdir(exist_ok=True)
        self.output = folder / "out"
        self._console = folder / "console.txt"
        (folder / "run.yaml").write_text(yaml.safe_dump(resource))
        arguments = [command, folder / "run.yaml", "--output", self.output, *options]
        variables = os.environ | (variables or {})
        with self._console.open("w") as console:
            if not (under or cold) and warm.can_start(variables):
                self.process = warm.Process(arguments, variables, self._console, self._console)
            else:
                arguments = [*under, sys.executable, "-m", "grpo", *arguments]
                self.process = subprocess.Popen(arguments, stdout=console, stderr=console, env=variables)

    @property
    def printed(self):
        return self._console.read_text()

    def succeeds(self):
        code = self.process.wait()
        logs = "".join(f"\n{log.name}:\n{log.read_text()[-5000:]}" for log in self.output.glob("logs/*"))
        assert code == 0, self.printed + logs
        return self

    def rows(self, name):
        file = self.output / f"{name}.jsonl"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def summary(self):
        return json.loads((self.output / "summary.json").read_text())

    def reaches(self, step):
        until(lambda: len(self.rows("metrics")) >= step or self.process.poll() is not None, f"step {step}")
        assert self.process.poll() is None, self.printed

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def roles(self, name):
        found = []
        for each in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [each] if is_alive(each) and each.cmdline()[-2:] == ["role", name] else []
        return found

    def role(self, name):
        return self.roles(name)[0]

    def log(self, name):
        file = self.output / f"logs/{name}.log"
        return file.read_text() if file.exists() else ""

    def listening_addresses(self):
        connections = [connection for each in self.descendants() for connection in each.net_connections()]
        return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def all_end(processes):
    return until(lambda: not any(map(is_alive, processes)), "every process to end", seconds=30)


def stored(folder):
    """The contents of every file in a folder, to show that a command has changed nothing."""
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
