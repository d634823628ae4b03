import harness
import pytest
import torch

from grpo.cli.display import plain
from grpo.errors import RunError
from grpo.outputs import METRICS, Outputs, Record
from grpo.rollout.messages import Inputs
from grpo.spec import SpecError
from grpo.trainer import checkpoints
from grpo.trainer.journal import Journal
from grpo.trainer.optimizer import Optimizer


def inputs(digest="a"):
    return Inputs(max_model_len=9, eval_rows=0, hashes={"spec.data": digest}, model_revision=None)


@pytest.fixture
def outputs(tmp_path):
    outputs = Outputs(tmp_path)
    outputs.write_record(Record(spec=harness.spec(), inputs=inputs()))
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
    journal = Journal(outputs, {})
    journal.add_step({"step": 1}, [])
    sizes = journal.settle()
    journal.add_step({"step": 2}, [])
    Journal(outputs, sizes).add_step({"step": 2, "again": True}, [])
    assert list(outputs.rows(METRICS)) == [{"step": 1}, {"step": 2, "again": True}]


def trainable():
    layer = torch.nn.Linear(4, 4)
    optimizer = Optimizer(layer, harness.spec().training, torch.bfloat16)

    def step():
        layer(torch.ones(4).bfloat16()).square().sum().backward()
        optimizer.step()
        return layer.weight

    return optimizer, step


def test_training_goes_on_from_a_checkpoint_as_if_it_had_not_stopped(tmp_path):
    outputs, (first, first_step), (second, second_step) = Outputs(tmp_path), trainable(), trainable()
    for step in (1, 2, 3):
        first_step()
        checkpoints.save(outputs, step, first, {"a": step}, keep=2)
    assert outputs.checkpoint_steps() == [2, 3]
    assert checkpoints.restore(outputs.checkpoint(3), second) == {"a": 3}
    assert torch.equal(first_step(), second_step())
    torch.testing.assert_close(first.state(), second.state(), rtol=0, atol=0)


def test_a_save_that_fails_leaves_the_last_checkpoint(outputs, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(outputs, 5, trainable()[0], {}, keep=1)
    assert outputs.checkpoint_steps() == [4]


def test_model_output_cannot_steer_the_terminal():
    assert plain("é\x1b[2J\n") == "é\\x1b[2J\n"
