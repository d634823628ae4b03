"""What a release stored opens whole, and goes on as it did under that release. `record.py` wrote the folders."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import plain
import pytest
import torch
from harness import grpo, warm_grpo
from releases.record import JOURNALS, atropos_api
from safetensors.torch import load_file

from grpo.clients.messages import Group
from grpo.models.ranks import Ranks
from grpo.outputs.folder import Outputs
from grpo.rollout.ledger import Ledger
from grpo.spec import load_run
from grpo.trainer.learning.rank_group import JoinedRanks
from grpo.trainer.saving import checkpoints

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json"))
CHECKPOINT_FORMATS = {"0.1.0": 1, "0.2.0": 2}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def copy(release, tmp_path):
    """The user's folder, in a place where it may be changed."""
    return shutil.copytree(release / "project", tmp_path / "project")


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def succeeds(*arguments):
    result = warm_grpo(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_holds(found, expected, where):
    """Keys may have been added, times may differ, and another processor may round otherwise."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where} lacks {key}"
            if not key.endswith("seconds"):
                assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-4), where
    else:
        assert found == expected, where


@pytest.mark.slow
@pytest.mark.parametrize("name", ["full", "lora"])
def test_a_run_resumes_as_it_did_under_its_release(release, copy, name):
    """`full` trains on the groups that wait in its ledger, and `lora` samples new ones."""
    before, expected, output = release / "project" / name, release / "expected" / name, copy / name

    printed = succeeds("run", copy / f"{name}.yaml", "--output", output)

    assert f"Resuming after step {lines(before / 'metrics.jsonl')[-1]['step']}" in printed
    for journal in JOURNALS:
        assert (output / journal).read_bytes().startswith((before / journal).read_bytes())
        assert_holds(lines(output / journal), lines(before / journal) + lines(expected / journal), journal)

    # Without Adam's stored moments and count of updates, the weights would end far from these.
    [weights] = expected.glob("*/*.safetensors")
    found = load_file(output / weights.relative_to(expected))
    torch.testing.assert_close(found, load_file(weights), rtol=0, atol=2e-4)

    summary = json.loads((output / "summary.json").read_text())
    assert summary["status"] == "Complete"
    assert_holds(
        summary["input_hashes"], json.loads((before / "run.json").read_text())["inputs"]["hashes"], name
    )
    for file, keys in json.loads((release / "surface.json").read_text())["outputs"].items():
        assert set(keys) <= set(summary if file == "summary.json" else lines(output / file)[-1]), file


@pytest.mark.parametrize("name", ["full", "lora"])
def test_a_stored_checkpoint_gives_another_run_its_weights(release, copy, name):
    [folder] = (copy / name).glob("checkpoints/step_*")
    assert (
        checkpoints.verify(folder, JoinedRanks(Ranks(plain.CPU))).format == CHECKPOINT_FORMATS[release.name]
    )
    spec = load_run(copy / f"{name}.yaml", ["training.gpus=0"]).spec
    learner = plain.learner(copy / "model", spec)
    learner.restore(folder, weights_only=True)
    expected = load_file(folder / "weights.0.safetensors")
    torch.testing.assert_close(learner.optimizer.masters, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "file", "addition", "field"),
    [
        ("full", "rewards.py", "# changed\n", "function"),
        ("lora", "train.csv", "more,9,train\n", "dataset.path"),
    ],
    ids=["reward", "data"],
)
def test_the_stored_hashes_still_refuse_a_changed_file(copy, name, file, addition, field):
    (copy / file).write_text((copy / file).read_text() + addition)
    result = grpo("run", copy / f"{name}.yaml", "--output", copy / name)
    assert result.returncode == 2 and f"{field}: changed since the run" in result.stderr, result.stderr


@pytest.mark.parametrize("release", RELEASES[:1], ids=lambda folder: folder.name)
def test_a_stored_run_may_set_the_data_fields_that_its_release_lacked(copy):
    spec = load_run(copy / "full.yaml", ['environments[0].dataset.toolsField=""']).spec
    assert Outputs(copy / "full").check_resumable(spec)


def test_the_groups_that_wait_in_the_ledger_open_whole(release, copy):
    file, trained = copy / "full/.state/rollout/ledger.sqlite", lines(release / "expected/full/samples.jsonl")
    steps = sorted({line["step"] for line in trained})
    with contextlib.closing(sqlite3.connect(file)) as database:
        query = "SELECT scored_group FROM slots WHERE kind = 'train' AND step >= ? ORDER BY step, slot"
        stored = [json.loads(group) for (group,) in database.execute(query, steps[:1])]

    with contextlib.closing(Ledger(file, lease_seconds=1)) as ledger:
        groups = [
            Group.model_validate_json(each) for step in steps for each in ledger.batch("train", step)[0]
        ]

    assert_holds([json.loads(group.model_dump_json()) for group in groups], stored, "groups")
    assert [(group.row, sample.text, sample.reward) for group in groups for sample in group.samples] == [
        (line["row"], line["completion"], line["reward"]) for line in trained
    ]


def test_report_reads_the_runs_and_the_comparison(copy):
    succeeds("report", copy / "full", copy / "lora", copy / "comparison", "--output", copy / "report.html")
    page = (copy / "report.html").read_text()
    runs = [file.parent for file in copy.rglob("run.json")]
    assert len(runs) == 4
    for run in runs:
        assert str(run.relative_to(copy)) in page
        texts = [line["completion"] for line in lines(run / "samples.jsonl")]
        assert all(json.dumps(text) in page for text in texts if "<" not in text)


def test_a_finished_comparison_is_not_run_again(release, copy):
    printed = succeeds("compare", copy / "comparison.yaml", "--output", copy / "comparison")
    assert "0 of 2 variant(s) to run" in printed
    file = "comparison/comparison.json"
    assert (copy / file).read_text() == (release / "project" / file).read_text()


@pytest.mark.parametrize("name", ["full", "lora"])
def test_score_gives_the_stored_samples_their_rewards(copy, name):
    printed = succeeds("score", copy / f"{name}.yaml", file := copy / name / "samples.jsonl", "--json")
    stored = [{key: line[key] for key in ("row", "reward", "rewards")} for line in lines(file)]
    assert_holds([json.loads(line) for line in printed.splitlines()], stored, "scores")


def test_the_atropos_queue_serves_its_stored_groups(release, copy):
    exchanges = lines(release / "expected/queue.jsonl")
    assert any(each["answer"].get("batch") for each in exchanges)
    with atropos_api(copy / "queue") as call:
        for each in exchanges:
            assert_holds(call(*each["request"]), each["answer"], each["request"][1])
