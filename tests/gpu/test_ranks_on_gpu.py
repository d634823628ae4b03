"""Four NCCL ranks on one card, against one rank. These tests need an NVIDIA GPU, but no vLLM."""

from types import SimpleNamespace

import plain
import pytest
import tiny_model
import torch
from ranks import on_ranks
from sharded import Job, do_jobs, figures

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.xdist_group("ranks-on-gpu"),
]

DEVICE, COUNT = "cuda", 4
SHAPE = {"hidden_size": 256, "intermediate_size": 601, "head_dim": 64}
EIGHT_BIT = {"optimizer": "adamw_8bit"}


def run(jobs):
    return SimpleNamespace(jobs=jobs, first=on_ranks(COUNT, do_jobs, COUNT, DEVICE, jobs, device=DEVICE)[0])


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """These jobs are in fp32, which needs no compiling and allows a close comparison."""
    folder = tmp_path_factory.mktemp("ranks")
    model = tiny_model.save(folder / "model", **SHAPE)
    jobs = {
        "full": Job(model, folder / "full", kl=0.1),
        "hybrid": Job(model, folder / "hybrid", kl=0.1, copies=2),
        "copies": Job(model, folder / "copies", kl=0.1, copies=COUNT),
        "lora": Job(
            tiny_model.save_wrapped(folder / "fp8", fp8=True), folder / "lora", training={"lora": {}}
        ),
        "8bit": Job(model, folder / "8bit", training=EIGHT_BIT),
    }
    eight_bit = {"origin": jobs["8bit"].checkpoint, "training": EIGHT_BIT}
    jobs["8bit again"] = Job(model, folder / "again", (2,), **eight_bit)
    jobs["8bit resharded"] = Job(model, folder / "halves", (2,), copies=2, **eight_bit)
    jobs["resharded"] = Job(model, folder / "resharded", (2,), origin=jobs["hybrid"].checkpoint, kl=0.1)
    return run(jobs)


@pytest.fixture(scope="module")
def alone(done):
    return done.jobs["full"].alone(DEVICE)


def assert_same_model(ours, theirs):
    ours, theirs = ours.exported(), theirs.exported()
    assert ours.keys() == theirs.keys()
    assert max(plain.relative_error(ours[name], theirs[name]) for name in ours) < 1e-3


@pytest.mark.parametrize("name", ["full", "hybrid", "copies", "resharded"])
def test_the_ranks_train_save_and_export_as_one_does(done, alone, name):
    (job, result), metrics = alone, done.first[name]["metrics"]
    assert figures(metrics) == pytest.approx(figures(result["metrics"][-len(metrics) :]), rel=2e-3, abs=1e-6)
    assert_same_model(done.jobs[name], job)


def test_an_adapter_on_an_fp8_model_starts_and_trains_as_on_one_rank(done):
    job, result = done.jobs["lora"].alone(DEVICE)
    torch.testing.assert_close(done.first["lora"]["adapter"], result["adapter"], rtol=0, atol=0)
    assert figures(done.first["lora"]["metrics"]) == pytest.approx(
        figures(result["metrics"]), rel=2e-3, abs=1e-6
    )
    assert_same_model(done.jobs["lora"], job)


def test_8_bit_moments_come_back_exactly_on_the_same_ranks_and_nearly_on_others(done):
    saved = done.first["8bit"]["saved"]
    torch.testing.assert_close(done.first["8bit again"]["at_start"], saved, rtol=0, atol=0)
    for key, rows in saved.items():
        assert (
            done.first["8bit resharded"]["at_start"][key][: len(rows)] - rows
        ).norm() <= 0.03 * rows.norm(), key


def test_compiled_bf16_ranks_with_a_reference_are_near_fp32(done, alone, tmp_path):
    job = Job(done.jobs["full"].model, tmp_path / "bf16", kl=0.1, copies=2, dtype="bfloat16")
    ours, theirs = run({"bf16": job}).first["bf16"]["metrics"], alone[1]["metrics"]
    assert ours[0]["grad_norm"] == pytest.approx(theirs[0]["grad_norm"], rel=0.03)
    assert ours[0]["kl"] < 1e-3 and ours[1]["kl"] == pytest.approx(theirs[1]["kl"], rel=0.2)
    assert {each.dtype for each in job.exported().values()} == {torch.bfloat16}
