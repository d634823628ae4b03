"""A trainer sharded over two ranks, by FSDP2 over gloo."""

import shutil

import pytest
import torch
from harness import document
from safetensors.torch import load_file

pytestmark = pytest.mark.slow


def weights(run):
    return load_file(run.output / "final_model/model.safetensors")


def test_two_ranks_train_as_one_does_and_each_resumes_the_others_checkpoint(start, model, tmp_path):
    def experiment(steps, nodes, **changes):
        training = {"steps": steps, "nodes": nodes, "learningRate": 1e-3, "microBatchTokens": 64}
        # Without a correction, the sampler's rounding stays out. The reference is the scorer's beside one rank.
        changes["algorithm"] = {"importanceCorrection": "none", "klCoef": 0.1}
        return document(
            model,
            environment={"evalDataset": None},
            training=training,
            checkpoint={"everySteps": 2},
            **changes,
        )

    one = start(experiment(4, nodes=1), name="one").succeeds()
    shutil.copytree(one.output, tmp_path / "mixed/out", ignore=shutil.ignore_patterns("step_4", ".state"))

    two = start(experiment(4, nodes=2, inference={"replicas": 2}), name="mixed").succeeds()
    assert "Resuming after step 2" in two.printed and "serving" in two.log("inference-1")
    assert two.log("scorer") == one.log("scorer")  # The log is the copied one, since no scorer has started.
    assert two.rows("samples") == one.rows("samples")
    for ours, theirs in zip(two.rows("metrics"), one.rows("metrics"), strict=True):
        assert (ours["loss"], ours["grad_norm"], ours["kl"]) == pytest.approx(
            (theirs["loss"], theirs["grad_norm"], theirs["kl"]), abs=1e-5
        )
    torch.testing.assert_close(weights(two), weights(one), rtol=0, atol=1e-5)
    sharded = weights(two)

    again = start(experiment(4, nodes=1), name="mixed").succeeds()
    assert "Resuming after step 4" in again.printed
    torch.testing.assert_close(weights(again), sharded, rtol=0, atol=0)


def test_a_sharded_adapter_survives_the_loss_of_a_rank(start, model):
    training = {"steps": 40, "nodes": 2, "gradientCheckpointing": True, "optimizer": "adamw_8bit"}
    changes = {"weightSync": {"mode": "lora"}, "algorithm": {"klCoef": 0.01}, "checkpoint": {"everySteps": 2}}
    run = start(document(model, training=training, backoffLimit=1, **changes))
    run.reaches(3)
    run.roles("trainer")[1].kill()
    metrics = run.succeeds().rows("metrics")
    assert [row["step"] for row in metrics] == list(range(1, 41))
    assert metrics[0]["kl"] == 0 < metrics[-1]["kl"] and max(row["logprob_diff"] for row in metrics) < 1e-4
