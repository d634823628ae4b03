import harness
import plain
import pytest
import tiny_model
import torch
from harness import group, inputs, jsonl

from grpo.api import display
from grpo.models.ranks import Ranks
from grpo.outputs.folder import METRICS, Outputs
from grpo.outputs.journal import Journal
from grpo.outputs.metrics import pass_at
from grpo.outputs.record import Record
from grpo.plumbing.errors import FatalError, RunError
from grpo.spec import SpecError
from grpo.trainer.learning import shards
from grpo.trainer.learning.rank_group import JoinedRanks, RankGroup
from grpo.trainer.saving import checkpoints

EVALUATION = harness.spec().evaluation
ALONE = JoinedRanks(Ranks(plain.CPU))


def taken_over(folder, attempt=1):
    outputs = Outputs(folder)
    outputs.take_over(Record(attempt=attempt, spec=harness.spec(), inputs=inputs()))
    return outputs


@pytest.fixture
def outputs(tmp_path):
    outputs = taken_over(tmp_path)
    outputs.checkpoint(4).mkdir(parents=True)
    return outputs


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"seed": 1}, "spec.seed"),
        ({"model": "other/model"}, "spec.model.name"),
        ({"sampling": {"temperature": 0.5}}, "spec.sampling.temperature"),
        ({"training": {"promptsPerStep": 5}}, "spec.training.promptsPerStep"),
        ({"environment": {"systemPrompt": "x"}}, "spec.environments[0].systemPrompt"),
        ({"files": {"rewards.py": ""}}, "spec.files.rewards.py"),
        ({"training": {"steps": 3}}, "spec.training.steps"),
    ],
)
def test_a_resume_refuses_another_experiment(outputs, changes, field):
    with pytest.raises(SpecError) as error:
        outputs.check_resumable(harness.spec(**changes))
    assert str(error.value).startswith(f"{field}: ")


def test_a_resume_refuses_changed_data(outputs):
    with pytest.raises(SpecError, match=r"^spec\.data: changed"):
        outputs.check_resumable(harness.spec(), inputs("b"))


def test_a_resume_allows_another_layout_and_more_steps(outputs):
    assert outputs.check_resumable(
        harness.spec(training={"steps": 99, "gpus": 1}, env={"replicas": 2}), inputs()
    )


def test_a_run_that_ran_out_of_memory_may_resume_with_sleep(outputs):
    outputs.take_over(Record(spec=harness.spec(training={"maxStaleness": 1}), inputs=inputs()))
    assert outputs.check_resumable(harness.spec(training={"gpus": 1}, weightSync={"sleep": True}))


def test_a_run_that_saved_nothing_may_be_mended_and_started_again(outputs):
    outputs.checkpoint(4).rmdir()
    assert outputs.check_resumable(harness.spec(seed=1)) is None


@pytest.mark.parametrize("name", ["final_model", "metrics.jsonl", "run.json"])
def test_a_strangers_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(SpecError, match=f"{name} is not from a GRPORun"):
        Outputs(tmp_path).check_resumable(harness.spec())


def test_one_run_uses_a_folder_at_a_time(outputs):
    with outputs.lock("run"), pytest.raises(RunError, match="another run"):
        outputs.lock("run")


def test_journals_are_cut_back_to_the_checkpoint(outputs):
    journal = Journal(outputs, EVALUATION, 0, {})
    journal.add_step({"step": 1}, [])
    sizes = journal.flush()
    journal.add_step({"step": 2}, [])
    Journal(outputs, EVALUATION, 1, sizes).add_step({"step": 2, "again": True}, [])
    assert list(outputs.rows(METRICS)) == [{"step": 1}, {"step": 2, "again": True}]


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        (lambda text: text[:20], [1]),
        (lambda text: text[:23], [1]),
        (lambda text: b"", []),
        (lambda text: text[12:], [2, 3]),
        (lambda text: text[:15] + text[24:], [1]),
        (lambda text: text[:12] + bytes(11) + text[23:], [1, 3]),
        (lambda text: text[:24] + b"[]\n\n", [1, 2]),
    ],
    ids=["mid-line", "no line end", "emptied", "line removed", "lines glued", "zeroed", "not rows"],
)
def test_a_journal_that_was_cut_or_edited_goes_on_after_its_last_whole_line(outputs, edit, kept):
    journal, file = Journal(outputs, EVALUATION, 0, {}), outputs.folder / METRICS
    for step in (1, 2, 3):
        journal.add_step({"step": step}, [])
    sizes = journal.flush()
    journal.add_step({"step": 4}, [])
    file.write_bytes(edit(file.read_bytes()))
    Journal(outputs, EVALUATION, 3, sizes).add_step({"step": 4}, [])
    assert [row["step"] for row in outputs.rows(METRICS)] == [*kept, 4]


def test_an_evaluation_that_lost_an_environment_has_no_mean(outputs):
    rows = [(0, 0.9, 4), (1, 0.25, 4), (1, 0.5, 1), (2, None, 0), (2, 0.5, 4)]
    lines = jsonl({"step": step, "reward": reward, "samples": samples} for step, reward, samples in rows)
    (outputs.folder / "eval.jsonl").write_text(lines)
    assert [outputs.eval_reward(step) for step in range(3)] == [None, 0.3, 0.5]


def test_an_old_trainers_writes_are_refused(outputs):
    journal = Journal(outputs, EVALUATION, 0, {})
    partial = outputs.begin(outputs.checkpoint(5))
    taken_over(outputs.folder, attempt=2)
    for write in (
        lambda: journal.add_step({"step": 1}, []),
        lambda: outputs.begin(outputs.final_model),
        lambda: outputs.discard(outputs.checkpoint(4)),
        lambda: outputs.write_summary("Complete", ""),
    ):
        with pytest.raises(RunError, match="attempt 1 is over"):
            write()
    assert not partial.exists() and outputs.checkpoint_steps() == [4]


class Saved:
    """A learner with checkpoints of its first steps."""

    def __init__(self, model, folder, steps=3, **changes):
        self.spec, self.outputs = harness.spec(**changes), taken_over(folder)
        self.learner = plain.learner(model, self.spec)
        self.writer = checkpoints.CheckpointWriter(self.outputs, self.spec, RankGroup(self.learner))
        for step in range(1, steps + 1):
            self.step(step)
        self.writer.wait()

    def step(self, step):
        self.learner.learn([group()], step)
        self.writer.start(step, {"a": step}, lambda: None)


@pytest.mark.parametrize("kind", ["adamw", "adamw_8bit"])
def test_training_goes_on_from_a_checkpoint_as_if_it_had_not_stopped(model, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(shards, "FILE_BYTES", 20_000)
    saved = Saved(model, tmp_path, training={"optimizer": kind})
    assert saved.outputs.checkpoint_steps() == [2, 3]
    assert checkpoints.newest_intact(saved.outputs, ALONE).journal_sizes == {"a": 3}
    resumed = plain.learner(model, saved.spec)
    resumed.restore(saved.outputs.checkpoint(3), weights_only=False)
    for learner in (saved.learner, resumed):
        learner.learn([group()], 4)
    torch.testing.assert_close(resumed.optimizer.masters, saved.learner.optimizer.masters, rtol=0, atol=0)


def test_a_checkpoint_has_its_own_steps_weights_while_training_goes_on(model, tmp_path):
    saved = Saved(model, tmp_path, steps=0)
    saved.step(1)
    expected = {name: each.clone() for name, each in saved.learner.optimizer.masters.items()}
    saved.learner.learn([group()], 2)
    saved.writer.wait()
    saved.learner.restore(saved.outputs.checkpoint(1), weights_only=True)
    torch.testing.assert_close(saved.learner.optimizer.masters, expected, rtol=0, atol=0)


def test_a_save_that_fails_leaves_the_last_checkpoint(model, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    saved = Saved(model, tmp_path, steps=1, checkpoint={"keep": 1})
    monkeypatch.setattr(shards, "save_file", full_disk)
    saved.step(2)
    with pytest.raises(FatalError, match="earlier ones are kept: No space"):
        saved.writer.wait()
    assert [each.name for each in saved.outputs.checkpoints.iterdir()] == ["step_1"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.0.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("exp_avg.0.safetensors", lambda content: content[:100]),
        ("state.json", lambda _: b"{}"),
        ("files.0.json", lambda _: b""),
        ("files.0.json", lambda _: b"{}"),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(model, tmp_path, name, damage):
    outputs = Saved(model, tmp_path).outputs
    for step in (3, 2):
        (file := outputs.checkpoint(step) / name).write_bytes(damage(file.read_bytes()))
        if step == 3:
            assert checkpoints.newest_intact(outputs, ALONE).step == 2
    with pytest.raises(FatalError, match="step_2 is not a whole checkpoint"):
        checkpoints.newest_intact(outputs, ALONE)
    assert sorted(each.name for each in outputs.checkpoints.iterdir()) == ["step_2", "step_3.damaged"]


def test_pass_at_k():
    rewards = [1, 0, 0, 0.5]
    assert [pass_at(k, rewards, 1) for k in (1, 2, 4, 5)] == [0.25, 0.5, 1, None]
    assert pass_at(1, rewards, 0.5) == 0.5


def test_model_output_cannot_steer_the_terminal():
    assert display.plain("é\x1b[2J\n") == "é\\x1b[2J\n"


@pytest.mark.parametrize(("kind", "size"), [("adamw", 12), ("adamw_8bit", 6)])
def test_a_checkpoint_and_its_copy_on_the_host_have_the_optimizers_own_size(tmp_path, kind, size):
    model = tiny_model.save(tmp_path / "model", hidden_size=256, intermediate_size=1024, num_hidden_layers=1)
    saved = Saved(model, tmp_path, steps=1, training={"optimizer": kind})
    parameters = sum(each.numel() for each in saved.learner.optimizer.masters.values())
    on_disk = sum(file.stat().st_size for file in saved.outputs.checkpoint(1).iterdir())
    on_host = shards.host_buffers(saved.learner.optimizer)[0].nbytes
    assert (on_disk / parameters, on_host / parameters) == pytest.approx((size, size), abs=0.1)
