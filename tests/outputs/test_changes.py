"""Accepting changes, and the place in the data across them."""

import harness
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo.clients.messages import Batch, RowResult, Task
from grpo.env.order import pick_training
from grpo.outputs.folder import Outputs
from grpo.outputs.record import Record
from grpo.spec import SpecError
from grpo.spec.mix import Mix, place_of, start_of
from grpo.trainer.solved import Solved

FIRST = Record(spec=harness.spec(), inputs=harness.inputs())
mixes = st.builds(
    Mix,
    prompts_per_step=st.integers(1, 5),
    weights=st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(1, 3)), min_size=1, unique_by=lambda each: each[0]
    ),
)


@given(st.lists(st.tuples(mixes, st.integers(0, 4)), min_size=1, max_size=4))
def test_no_place_in_the_data_is_skipped_or_repeated_however_the_mix_changes(stages):
    earlier, step, places, orders = [], 0, {}, set()
    for mix, steps in stages:
        start, (names, weights) = start_of(earlier, mix), zip(*mix.weights, strict=True)
        orders |= set(zip(names, start.orders, strict=True))
        for each in range(step + 1, step + steps + 1):
            for slot in range(mix.prompts_per_step):
                environment, position = place_of(each, slot, mix.prompts_per_step, weights, start)
                places.setdefault(names[environment], []).append(position)
        step += steps
        earlier.append((step, mix))
    assert all(own == list(range(len(own))) for own in places.values())
    assert len(orders) == len(dict(orders))


@pytest.fixture
def outputs(tmp_path):
    (outputs := Outputs(tmp_path)).take_over(FIRST)
    outputs.checkpoint(4).mkdir(parents=True)
    return outputs


def test_each_acceptance_holds_once(outputs):
    spec = harness.spec(seed=1, acceptChanges="once")
    outputs.take_over(outputs.check_resumable(spec).continued(spec, harness.inputs("b"), 4))
    [change] = outputs.check_resumable(spec, harness.inputs("b")).changes
    assert change.fields == {"spec.seed": (0, 1), "spec.data": ("a", "b")}
    with pytest.raises(SpecError, match=r"^spec\.data: changed .*--accept-changes"):
        outputs.check_resumable(spec, harness.inputs("c"))


@pytest.mark.parametrize("changes", [{"model": "other/model"}, {"training": {"lora": {"rank": 2}}}])
def test_what_a_checkpoint_cannot_follow_is_never_accepted(outputs, changes):
    with pytest.raises(SpecError, match="even with --accept-changes"):
        outputs.check_resumable(harness.spec(**changes, acceptChanges="now"))


def test_a_change_moves_back_with_a_run_that_lost_its_checkpoint():
    spec = harness.spec(training={"promptsPerStep": 2})
    record = FIRST.continued(spec, harness.inputs(), 6).continued(spec, harness.inputs(), 4)
    assert [each.step for each in record.changes] == [4] and (record.start.step, record.start.drawn) == (
        4,
        (16,),
    )


def test_a_replaced_dataset_loses_its_commit_and_the_model_keeps_its():
    revisions = {"spec.model.name": "m", "spec.environments[0].dataset.path": "d"}
    record = Record(spec=harness.spec(), inputs=harness.inputs(revisions=revisions))
    assert record.revisions_for(harness.spec(seed=3)) == revisions
    assert record.revisions_for(harness.spec(environment={"dataset": {"path": "a/b"}})) == {
        "spec.model.name": "m"
    }


def test_the_best_step_is_not_one_that_an_old_reward_chose(outputs):
    rows = [{"step": step, "reward": reward, "samples": 1} for step, reward in [(2, 9), (6, 1), (8, 2)]]
    (outputs.folder / "eval.jsonl").write_text(harness.jsonl(rows))
    outputs.take_over(FIRST.continued(harness.spec(training={"learningRate": 0.1}), harness.inputs(), 4))
    assert outputs.best_step(range(9)) == 2
    outputs.take_over(FIRST.continued(harness.spec(files={"rewards.py": ""}), harness.inputs(), 4))
    assert outputs.best_step(range(9)) == 8


def test_a_row_must_be_solved_several_times_in_a_row_and_a_dropped_group_counts():
    solved, dropped = Solved(), [RowResult(environment="digits", row=0, solved=True)]
    found = [
        solved.note(Batch(missing=0, groups=groups, dropped=[], dropped_results=results), step, 2, 1)
        for step, (groups, results) in enumerate(
            [
                ([harness.group((1, 1))], []),
                ([harness.group((1, None))], []),
                ([], dropped),
                ([harness.group((1, 2))], []),
            ]
        )
    ]
    assert found == [[], [], [], [("digits", 0, 3)]]
    assert Solved.model_validate_json(solved.model_dump_json()) == solved


@pytest.mark.parametrize(("unsolved", "drawn"), [({7}, {7}), (set(), set(range(10)))])
def test_solved_rows_are_drawn_only_if_there_are_no_others(unsolved, drawn):
    tasks = [Task(attempt=1, kind="train", step=1, slot=slot, tries=0) for slot in range(10)]
    picks = [
        pick_training(each, 0, 10, [10], (1,), is_solved=lambda _, row: row not in unsolved) for each in tasks
    ]
    assert {each.row for each in picks} == drawn
