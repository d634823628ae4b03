"""A project with local files of every kind fails on a typo, is mended, completes, and is evaluated."""

import json
import os
import shutil
import sqlite3
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from cluster import Run, eventually, get, grpo, items, kubectl, rows
from specs import document

REWARD = """
import os, sqlite3, time
import grader, helper

def digits(completions, trainer_state, **columns):
    [worth] = sqlite3.connect("facts.db").execute("SELECT worth FROM facts").fetchone()
    while trainer_state.global_step == 1 and not os.path.exists("/tmp/go-on") and helper.HOLDS:
        time.sleep(0.2)
    return [worth * helper.score(text, trainer_state.global_step) for text in completions]
"""
HELPER = (
    "HOLDS = True\n\ndef score(text, step):\n    return sum(map(str.isdigit, text)) if step < 3 else txet\n"
)


def offer_wheel(folder):
    with zipfile.ZipFile(file := folder / "grader-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("grader.py", "")
        wheel.writestr("grader-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: grader\nVersion: 1.0\n")
        wheel.writestr(
            "grader-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("grader-1.0.dist-info/RECORD", "")
    kubectl("create", "configmap", "wheels", f"--from-file={file}")


def project(folder, model_folder):
    shutil.copytree(model_folder, folder / "model")
    pq.write_table(pa.table({"prompt": [f"{n} + 1 =" for n in range(16)]}), folder / "rows.parquet")
    sqlite3.connect(folder / "facts.db").executescript("CREATE TABLE facts AS SELECT 0.125 AS worth")
    (folder / "rewards.py").write_text(REWARD)
    (folder / "helper.py").write_text(HELPER)
    resource = document("day", include=["facts.db"], env={"packages": ["grader"], "rewardRetries": 0})
    spec, data = resource["spec"], {"path": "rows.parquet"}
    spec["environments"][0] |= {"dataset": data, "evalDataset": data | {"limit": 4}}
    spec["model"], spec["files"], spec["evaluation"] = {"name": "model"}, {}, {"temperature": 0}
    wheels = {"name": "PIP_FIND_LINKS", "value": "/offered"}, {"name": "PIP_NO_INDEX", "value": "1"}
    spec["pods"] = {
        "env": {
            "env": list(wheels),
            "volumes": [{"name": "wheels", "configMap": {"name": "wheels"}}],
            "volumeMounts": [{"name": "wheels", "mountPath": "/offered"}],
        }
    }
    (folder / "run.yaml").write_text(yaml.safe_dump(resource))
    return folder / "run.yaml"


def test_local_files_travel_and_a_failed_run_resumes_with_its_reward_mended(tmp_path, model_folder):
    file, run = project(tmp_path, model_folder), Run("day")
    offer_wheel(tmp_path)
    try:
        # While the run has no pods, one of the command's own takes the files.
        assert "Uploading" in grpo("submit", file, "--set", "suspend=true").stdout
        assert set(get("grporun/day")["spec"]["files"]) == {"rewards.py", "helper.py"}
        run.edit(suspend=False)
        run.wait(state="Running", step=1)

        # A new worker gets the packages that the first one installed, though their source is gone.
        kubectl("delete", "configmap", "wheels")
        kubectl("create", "configmap", "wheels")
        kubectl("delete", "pod", "day-env-0")
        assert "length" in grpo("status", "day").stdout
        eventually(
            lambda: not kubectl("exec", "day-env-0", "--", "touch", "/tmp/go-on", check=False).returncode
        )
        assert "txet" in run.wait(state="Failed")["message"]
        assert "NameError" in grpo("logs", "day", "--role", "env").stdout
        kubectl("delete", "configmap", "wheels")
        offer_wheel(tmp_path)

        (tmp_path / "helper.py").write_text(HELPER.replace("txet", "16").replace("True", "False"))
        assert "--accept-changes" in grpo("submit", file, check=False).stderr
        grpo("submit", file, "--accept-changes")
        run.wait(state="Complete")
        assert json.loads(grpo("status", "day", "--json").stdout)["step"] == 6
        out = run.download(tmp_path / "out", "--checkpoints")
    finally:
        run.delete()
    assert [each["reward"] == 2 for each in rows(out / "metrics.jsonl")] == 3 * [False] + 3 * [True]
    [change] = json.loads((out / "summary.json").read_text())["changes"]
    assert change["step"] == 3 and "spec.files.helper.py" in change["fields"]

    checkpoint = os.path.relpath(out / "checkpoints/step_6")  # A full path would be one in the pods.
    grpo("eval", file, "--cluster", "--output", tmp_path / "scores", "--model", checkpoint)
    theirs, ours = (rows(folder / "eval_samples.jsonl") for folder in (out, tmp_path / "scores"))
    assert [each["completion"] for each in ours] == [
        each["completion"] for each in theirs if each["step"] == 6
    ]
    eventually(lambda: not [name for name in items("grporuns") if name.startswith("day")])
