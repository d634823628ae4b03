"""Eight ranks over gloo, against one rank. They start once, and do one job after another."""

import pickle
import shutil
from dataclasses import replace
from types import SimpleNamespace

import harness
import pytest
import seeing_model
import tiny_model
import torch
from benchmarks.architectures import save_tiny
from ranks import on_ranks
from sharded import GROUPS, Job, do_jobs, figures

from grpo.models.ranks import Ranks
from grpo.outputs.checkpoint import PARTS
from grpo.spec.plan import Role, plan
from grpo.spec.training import Images

pytestmark = pytest.mark.xdist_group("sharding")

COUNT = 8
EIGHT_BIT = {"optimizer": "adamw_8bit"}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharding")
    # The MLP's shards are large enough to be quantized, and end within a block. The last rank has no embeddings.
    model = tiny_model.save(folder / "model", num_hidden_layers=1, intermediate_size=601, vocab_size=49)
    large = tiny_model.save(folder / "large", hidden_size=1024, intermediate_size=8192, num_hidden_layers=3)
    jobs = {
        "full": Job(model, folder / "full", kl=0.1),
        "hybrid": Job(model, folder / "hybrid", kl=0.1, copies=2),
        "lora": Job(model, folder / "lora", steps=(1,), training={"lora": {"rank": 4}}),
        "8bit": Job(model, folder / "8bit", training=EIGHT_BIT),
    }
    for model_type in ("qwen3_5_moe_text", "lfm2"):
        save_tiny(model_type, folder / model_type)
        tiny_model.make_tokenizer().save_pretrained(folder / model_type)
        jobs[model_type] = Job(folder / model_type, folder / f"{model_type}-out", steps=(1,))
    judge = tiny_model.save_classifier(folder / "judge", num_hidden_layers=1, tie_word_embeddings=False)
    critic = {"advantage": "critic", "critic": {"model": str(judge), "learningRate": 1e-4}}
    jobs["critic"] = Job(model, folder / "critic", algorithm=critic)
    seeing = seeing_model.save(folder / "seeing", "qwen3_vl")
    for name, trained in (("frozen tower", False), ("trained tower", True)):
        jobs[name] = Job(
            seeing, folder / name, images=Images(trainTower=trained), training={"microBatchTokens": 512}
        )
    jobs["8bit again"] = Job(
        model, folder / "again", (2,), origin=jobs["8bit"].checkpoint, training=EIGHT_BIT
    )
    jobs["resharded"] = Job(model, folder / "resharded", (2,), origin=jobs["hybrid"].checkpoint, kl=0.1)
    damaged = shutil.copytree(jobs["8bit"].alone(steps=(1,))[0].checkpoint, folder / "damaged")
    (damaged / "state.json").write_text(
        (damaged / "state.json").read_text().replace('"ranks":1', '"ranks":2')
    )
    jobs["damaged"] = Job(model, folder / "refused", origin=damaged)
    results = on_ranks(COUNT, do_jobs, COUNT, "cpu", jobs, large)
    size = (large / "model.safetensors").stat().st_size
    shutil.rmtree(large)
    return SimpleNamespace(jobs=jobs, first=results[0], by_rank=results, large_bytes=size)


@pytest.fixture(scope="module")
def alone(done):
    return done.jobs["full"].alone()


def assert_same_steps(ours, theirs):
    assert figures(ours) == pytest.approx(figures(theirs), rel=1e-4, abs=1e-7)


@pytest.mark.parametrize(("sharding", "shard_ranks"), [("full", 12), ("hybrid", 4)])
def test_the_plan_says_what_a_copy_is_sharded_over_and_who_has_the_reference(sharding, shard_ranks):
    changes = {"training": {"gpus": 4, "nodes": 3, "sharding": sharding}, "algorithm": {"klCoef": 0.1}}
    layout = plan(harness.spec(inference={"gpus": 1}, **changes))
    assert (layout.shard_ranks, Ranks.of(layout, 5).shard_index) == (shard_ranks, 5 % shard_ranks)
    assert layout.reference == "trainer" and all(Role.SCORER not in pod.roles for pod in layout.pods)
    assert plan(harness.spec(inference={"gpus": 1}, scorer={"gpus": 1}, **changes)).reference == "scorer"


def test_a_rank_neither_reads_nor_holds_the_whole_model(done):
    # A rank's own rows count twice: as the pages of the file, and as its weights.
    assert max(each["memory"] for each in done.by_rank) < 4 / COUNT * done.large_bytes


@pytest.mark.parametrize("name", ["full", "hybrid"])
def test_the_ranks_train_and_export_as_one_does_with_a_reference_of_their_own(done, alone, name):
    job, result = alone
    assert_same_steps(done.first[name]["metrics"], result["metrics"])
    assert done.first[name]["metrics"][0]["kl"] == 0 < done.first[name]["metrics"][1]["kl"]
    torch.testing.assert_close(done.jobs[name].exported(), job.exported(), rtol=0, atol=1e-4)
    configs = [(each.folder / "final_model/config.json").read_text() for each in (job, done.jobs[name])]
    assert configs[0] == configs[1]


def test_a_critic_trains_as_on_one_rank_and_resumes_on_one(done):
    job, metrics = done.jobs["critic"], done.first["critic"]["metrics"]
    assert_same_steps(metrics, job.alone()[1]["metrics"])
    resumed = replace(job, folder=job.folder.with_name("resumed critic"), steps=(2,), origin=job.checkpoint)
    assert_same_steps(metrics[1:], resumed.alone()[1]["metrics"])
    assert metrics[1]["value_loss"] < metrics[0]["value_loss"]


@pytest.mark.parametrize("name", ["frozen tower", "trained tower"])
def test_ranks_with_and_without_images_train_as_one_does(done, name):
    job, result = done.jobs[name].alone()
    assert_same_steps(done.first[name]["metrics"], result["metrics"])
    assert any("visual" in tensor for _, tensor in result["saved"]) == (name == "trained tower")
    assert done.jobs[name].exported().keys() == job.exported().keys()


def test_an_adapter_starts_and_trains_as_on_one_rank(done):
    job, result = done.jobs["lora"].alone()
    torch.testing.assert_close(done.first["lora"]["adapter"], result["adapter"], rtol=0, atol=0)
    assert_same_steps(done.first["lora"]["metrics"], result["metrics"])
    torch.testing.assert_close(done.jobs["lora"].exported(), job.exported(), rtol=0, atol=1e-4)


def test_a_rank_is_sent_only_its_part_of_the_batch(done):
    sizes = [size for each in done.by_rank for size in each["full"]["share_bytes"]]
    assert len(sizes) == 2 * (COUNT - 1) and max(sizes) < 2 / COUNT * len(pickle.dumps(GROUPS))


def test_only_one_copy_of_a_hybrid_trainer_is_saved(done):
    files = {each.name for each in done.jobs["hybrid"].checkpoint.glob("*.safetensors")}
    assert files == {f"{part}.{shard}.safetensors" for part in PARTS for shard in range(COUNT // 2)}


def test_a_checkpoint_resumes_on_more_ranks(done, alone):
    assert_same_steps(done.first["resharded"]["metrics"], alone[1]["metrics"][1:])
    torch.testing.assert_close(done.jobs["resharded"].exported(), alone[0].exported(), rtol=0, atol=1e-4)


def test_each_rank_verifies_only_its_own_shard(done):
    for rank, results in enumerate(done.by_rank):
        assert results["8bit again"]["verified"] == [f"{part}.{rank}.safetensors" for part in PARTS]


def test_a_fault_that_another_rank_finds_is_reported_by_the_first(done):
    assert (
        "not a whole checkpoint" in (refusal := done.first["damaged"]["refusal"])
        and "files.1.json" in refusal
    )


def test_8_bit_moments_resume_exactly_on_the_same_ranks(done):
    torch.testing.assert_close(
        done.jobs["8bit again"].exported(), done.jobs["8bit"].exported(), rtol=0, atol=0
    )


def test_8_bit_moments_resume_on_other_ranks_and_in_fp32(done):
    job, saved = done.jobs["8bit again"], done.first["8bit again"]["at_start"]
    for optimizer, tolerance in (("adamw", 0), ("adamw_8bit", 0.03)):
        whole = job.alone(training={"optimizer": optimizer})[1]["at_start"]
        for key, rows in saved.items():
            assert (whole[key][: len(rows)] - rows).norm() <= tolerance * rows.norm(), key


@pytest.mark.parametrize("model_type", ["qwen3_5_moe_text", "lfm2"])
def test_experts_linear_attention_and_the_plain_path_shard_too(done, model_type):
    _, result = done.jobs[model_type].alone()
    assert_same_steps(done.first[model_type]["metrics"], result["metrics"])
