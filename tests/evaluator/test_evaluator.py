import random

import harness
import pytest

from grpo.evaluator.results import Results
from grpo.outputs.folder import Outputs
from grpo.outputs.metrics import reward_interval, share_interval
from grpo.spec.plan import Role, plan


@pytest.mark.parametrize(
    ("changes", "pods"),
    [
        ({"training": {"gpus": 1}, "weightSync": {"sleep": True}}, {"evaluator": 1}),
        ({"training": {"gpus": 8, "nodes": 4}, "inference": {"gpus": 2}}, {"inference-0": 2, "evaluator": 0}),
    ],
)
def test_an_evaluation_has_no_trainer_and_no_reference(changes, pods):
    layout = plan(harness.spec(**changes, algorithm={"klCoef": 0.1}, evaluateOnly={}))
    assert {pod.name: pod.gpus for pod in layout.pods} == {"rollout": 0, "env-0": 0} | pods
    assert not {Role.TRAINER, Role.SCORER} & {role for pod in layout.pods for role in pod.roles}


def test_wilsons_interval_has_its_known_values():
    assert share_interval([1] * 5 + [0] * 5) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert share_interval([0] * 10) == pytest.approx((0, 0.2775), abs=1e-4)


@pytest.mark.parametrize("binary", [True, False])
def test_the_interval_covers_the_truth_although_a_rows_samples_are_alike(binary):
    generator, covered = random.Random(0), 0
    for _ in range(400):
        levels = [generator.betavariate(0.2, 0.2) for _ in range(60)]
        rows = [
            [generator.random() < each if binary else each + generator.gauss(0, 0.1) for _ in range(8)]
            for each in levels
        ]
        low, high = reward_interval(rows)
        covered += low <= 0.5 <= high
    assert 0.92 < covered / 400 < 0.995


@pytest.mark.parametrize("cut", ["pass_rates.jsonl", "eval_samples.jsonl"])
def test_an_evaluation_goes_on_after_its_last_whole_row(tmp_path, cut):
    spec = harness.spec(evaluateOnly={}, evaluation={"samples": 2})
    inputs = harness.inputs(hashes={"spec.environments[0].evalDataset.path": "a"})
    groups = [harness.group((0.0, row % 2), row=row) for row in range(5)]
    whole = Results(Outputs(tmp_path), spec, inputs)
    whole.add(groups)
    whole.finish()
    expected = harness.stored(tmp_path)
    (tmp_path / cut).write_bytes(expected[tmp_path / cut][:-9])
    resumed = Results(Outputs(tmp_path), spec, inputs)
    assert resumed.rows == 4
    resumed.add(groups[4:])
    resumed.finish()
    assert harness.stored(tmp_path) == expected
