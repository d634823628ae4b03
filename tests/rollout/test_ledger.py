import sqlite3

import pytest
from harness import group

from grpo.clients.messages import AttemptRequest, Group, Publication, Schedule, Version
from grpo.plumbing.errors import FatalError
from grpo.rollout.ledger import Conflict, Ledger

LEASE_SECONDS = 20


def begin(ledger, step=0, staleness=1, after=0):
    schedule = Schedule(steps=5, prompts_per_step=2, max_staleness=staleness)
    attempt = ledger.start_attempt(AttemptRequest(step=step, after=after, schedule=schedule))
    publish(ledger, step)
    return attempt


def publish(ledger, step):
    ledger.publish(Publication(version=Version(ledger.state.attempt, step), replicas=["a"]))


def submit(ledger, task, scored):
    ledger.submit(task, scored)
    ledger.flush()


def keys(tasks):
    return [(task.step, task.slot) for task in tasks]


def rows(ledger, step):
    return [Group.model_validate_json(each).row for each in ledger.batch("train", step)[0]]


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger", LEASE_SECONDS)


@pytest.mark.parametrize(("staleness", "steps"), [(0, {1}), (1, {1, 2}), (9, {1, 2, 3, 4, 5})])
def test_only_steps_that_the_version_is_fresh_enough_for_are_leased(ledger, staleness, steps):
    begin(ledger, staleness=staleness)
    assert {task.step for task in ledger.lease(99, now=0)} == steps


def test_a_lease_is_given_out_again_once_it_expires_or_is_released(ledger):
    begin(ledger, staleness=0)
    kept, lost = ledger.lease(9, now=0)
    assert ledger.lease(9, now=1) == []
    ledger.renew([kept], now=LEASE_SECONDS - 1)
    assert ledger.lease(9, now=LEASE_SECONDS + 1) == [lost]
    ledger.release(kept)
    ledger.renew([kept], now=LEASE_SECONDS + 1)  # a heartbeat that was on its way
    assert ledger.lease(9, now=LEASE_SECONDS + 2) == [kept]


def test_the_first_group_stands_and_outlives_the_process(ledger, tmp_path):
    begin(ledger)
    first, second = ledger.lease(2, now=0)
    for task, row in [(second, 2), (first, 1), (first, 9)]:
        submit(ledger, task, group(row=row))
    reopened = Ledger(tmp_path / "ledger", LEASE_SECONDS)
    assert (reopened.unsettled(1, "train", 1), rows(reopened, 1)) == (0, [1, 2])
    assert keys(reopened.lease(9, now=99)) == [(2, 0), (2, 1)]


@pytest.mark.parametrize("versions", [{"oldest": 0, "newest": 2}, {"oldest": 3}, {"attempt": 0, "oldest": 2}])
def test_a_group_from_the_wrong_weights_is_refused(ledger, versions):
    begin(ledger, step=2)
    [task] = ledger.lease(1, now=0)
    with pytest.raises(Conflict, match="takes versions 1 to 2"):
        submit(ledger, task, group(**versions))
    assert ledger.unsettled(1, "train", 3) == 2


def test_a_drop_opens_the_next_try_once(ledger):
    begin(ledger)
    [task] = ledger.lease(1, now=0)
    ledger.drop(task, "no reward")
    ledger.drop(task, "no reward")
    submit(ledger, task, group(row=9))
    [again] = ledger.lease(1, now=0)
    assert (again.step, again.slot, again.tries) == (1, 0, 1)
    assert ledger.batch("train", 1)[1] == ["no reward"]


def test_an_evaluation_comes_first_and_takes_only_its_version(ledger):
    begin(ledger, step=1)
    ledger.open_evaluation(Version(1, 1), rows=1)
    [task] = ledger.lease(1, now=0)
    assert task.kind == "eval"
    with pytest.raises(Conflict):
        submit(ledger, task, group(oldest=0, newest=1))
    submit(ledger, task, group(oldest=1))
    assert ledger.unsettled(1, "eval", 1) == 0


def test_a_rewind_voids_what_came_from_abandoned_weights_and_refuses_the_old_attempt(ledger):
    begin(ledger, step=1)
    publish(ledger, 2)
    tasks = ledger.lease(9, now=0)
    assert keys(tasks)[:4] == [(2, 0), (2, 1), (3, 0), (3, 1)]
    for task, newest in zip(tasks, [1, 1, 1, 2], strict=False):
        submit(ledger, task, group(oldest=1, newest=newest))

    assert begin(ledger, step=1) == 2
    assert keys(ledger.lease(9, now=0)) == [(3, 1)]
    with pytest.raises(Conflict, match="attempt 1 is over"):
        submit(ledger, tasks[3], group(oldest=1))
    with pytest.raises(Conflict, match="attempt 1 is over"):
        ledger.commit(Version(1, 3))


@pytest.mark.parametrize(("staleness", "lacking"), [(0, 2), (1, 1), (2, 1)])
def test_a_resume_with_less_staleness_samples_again(ledger, staleness, lacking):
    begin(ledger, step=1)
    submit(ledger, ledger.lease(1, now=0)[0], group(oldest=0))
    begin(ledger, step=1, staleness=staleness)
    assert ledger.unsettled(2, "train", 2) == lacking


def test_a_start_without_a_checkpoint_keeps_nothing(ledger):
    begin(ledger, staleness=0)
    submit(ledger, ledger.lease(1, now=0)[0], group())
    begin(ledger, staleness=0)
    assert ledger.unsettled(2, "train", 1) == 2


def test_a_group_that_waits_for_its_write_does_not_pass_into_the_next_attempt(ledger):
    begin(ledger, staleness=0)
    ledger.submit(ledger.lease(1, now=0)[0], group())
    begin(ledger, staleness=0)
    ledger.flush()
    assert ledger.unsettled(2, "train", 1) == 2


def test_a_lost_ledger_is_rebuilt_from_the_checkpoint(ledger):
    assert begin(ledger, step=3, after=6) == 7
    assert keys(ledger.lease(9, now=0)) == [(4, 0), (4, 1), (5, 0), (5, 1)]


def test_a_commit_frees_its_groups(ledger):
    begin(ledger)
    for task in ledger.lease(9, now=0):
        submit(ledger, task, group())
    ledger.commit(Version(1, 1))
    assert (rows(ledger, 1), rows(ledger, 2)) == ([], [0, 0])


def test_a_later_format_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "ledger").execute("PRAGMA user_version = 99")
    with pytest.raises(FatalError, match="format 99"):
        Ledger(tmp_path / "ledger", LEASE_SECONDS)


def test_a_part_of_an_evaluation_discards_the_one_before_and_opens_no_training(tmp_path):
    ledger = Ledger(tmp_path / "ledger", LEASE_SECONDS)
    ledger.start_attempt(
        AttemptRequest(step=0, after=0, schedule=Schedule(steps=0, prompts_per_step=2, max_staleness=1))
    )
    publish(ledger, 0)
    for first in (0, 2):
        ledger.open_evaluation(Version(1, 0), 2, first)
        for task in ledger.lease(9, 0):
            submit(ledger, task, group(row=task.slot))
        assert [Group.model_validate_json(each).row for each in ledger.batch("eval", 0)[0]] == [
            first,
            first + 1,
        ]
