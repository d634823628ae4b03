"""Tests `stragglers: replace` in the ledger, together with the trainer's places."""

import tempfile
from pathlib import Path

import harness
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from grpo.clients.messages import AttemptRequest, Batch, Group, Late, Place, Publication, Schedule, Version
from grpo.env.order import pick_training
from grpo.outputs.metrics import batch_metrics
from grpo.plumbing.errors import FatalError
from grpo.rollout.ledger import Conflict, Ledger
from grpo.spec import SpecError
from grpo.spec.mix import BEGINNING, place_of
from grpo.trainer.places import Places

LEASE = 10


class Run:
    """Plays the trainer and the workers around a real ledger."""

    def __init__(self, folder, weights=(1,), **training):
        usual = {"steps": 40, "promptsPerStep": 2, "stragglers": "replace"}
        task = harness.document()["spec"]["environments"][0]
        environments = [task | {"name": f"e{n}", "weight": weight} for n, weight in enumerate(weights)]
        self.spec = harness.spec(environments=environments, training=usual | training)
        self.file, self.now = folder / "ledger", 0
        self.ledger = Ledger(self.file, LEASE)
        self.begin(0, Places.read(folder, 0, self.spec, BEGINNING))

    def begin(self, step, places):
        schedule, by_index = Schedule.of(self.spec), places.by_index(self.spec)
        self.step, self.places = step, places
        self.attempt = self.ledger.start_attempt(
            AttemptRequest(step=step, after=0, schedule=schedule, places=by_index)
        )
        self.publish()

    def publish(self):
        self.ledger.publish(Publication(version=Version(self.attempt, self.step), replicas=[]))

    def lease(self, limit=99):
        return [(task, self.step) for task in self.ledger.lease(limit, self.now)]

    def finish(self, task, version, length=2):
        group = harness.group(attempt=task.attempt, oldest=version, lengths=[length] * 2)
        own = {"environment": f"e{task.draw.environment}", "position": task.draw.position}
        self.ledger.submit(task, group.model_copy(update=own))
        self.ledger.flush()

    @property
    def missing(self):
        return self.ledger.unsettled(self.attempt, "train", self.step + 1)

    def train(self):
        assert not self.missing
        self.step += 1
        groups, dropped, _ = self.ledger.batch("train", self.step)
        groups, late = list(map(Group.model_validate_json, groups)), self.ledger.late("train", self.step)
        self.places = self.places.after(groups)
        self.publish()
        return Batch(missing=0, groups=groups, dropped=dropped, late=late)

    def train_without_the_first(self, steps):
        """Returns the first draw, which stays unfinished, the draws leased after the last step, and the batches."""
        slow, *fast = self.lease()
        batches = []
        for _ in range(steps):
            for each in fast:
                self.finish(*each)
            batches.append(self.train())
            fast = self.lease()
        return slow, fast, batches


def positions(items):
    return [each.position if isinstance(each, Group) else each[0].draw.position for each in items]


def test_a_step_takes_the_first_groups_and_a_late_row_is_drawn_again_and_measured_once(tmp_path):
    run = Run(tmp_path)
    slow, *fast = run.lease()
    for each in fast:
        run.finish(*each)
    assert positions(run.train().groups) == [1, 2]
    assert run.places.environments == {"e0": Place(next=3, owed=[0])}

    again = run.lease()
    assert positions(again) == [0, 3, 4]
    first, second = (pick_training(task, 0, 2, [1000], (1,)) for task, _ in (slow, again[0]))
    assert first.row == second.row and first.seed != second.seed
    for each in (slow, slow, *again[:2], again[0]):
        run.finish(*each, length=8 if each is slow else 2)
    batch = run.train()
    assert (positions(batch.groups), batch.late) == ([0, 3], Late(groups=1, samples=2, tokens=16))
    metrics = batch_metrics(2, batch)
    assert (metrics["late_groups"], metrics["dropped_groups"], metrics["length_bias"]) == (1, 1, -0.5)


def test_a_straggler_joins_a_later_step_while_it_is_fresh_enough(tmp_path):
    run = Run(tmp_path, maxStaleness=1)
    slow, *fast = run.lease()
    assert len(fast) == 3
    for each in fast:
        run.finish(*each)
    run.train()
    run.finish(*slow)
    batch = run.train()
    assert (positions(batch.groups), batch.late) == ([3, 0], Late())


@pytest.mark.parametrize("staleness", [2, 3, 4])
def test_a_group_is_not_late_while_the_trainer_has_yet_to_take_a_step_that_it_fits(tmp_path, staleness):
    """The trainer is the slowest here, so fresher groups have filled every step that the straggler may join."""
    run = Run(tmp_path, maxStaleness=staleness)
    slow, fast, batches = run.train_without_the_first(steps=staleness - 1)
    run.finish(*fast[0])
    run.finish(*slow)
    run.finish(*fast[1])
    batches += [run.train() for _ in range(staleness + 1)]
    assert all(each.late == Late() for each in batches)
    assert 0 in positions(batches[staleness].groups)
    assert sorted(positions(group for each in batches for group in each.groups)) == [*range(4 * staleness)]


def test_fresher_groups_make_room_for_each_other_in_turn(tmp_path):
    """The group in the straggler's last step can move only one step on, where it needs room too."""
    run = Run(tmp_path, maxStaleness=3, promptsPerStep=1)
    slow, fast, _ = run.train_without_the_first(steps=2)
    run.finish(*fast[0])
    run.finish(*slow)
    assert [positions(run.train().groups) for _ in range(4)] == [[3], [0], [4], [5]]


def test_a_batch_that_the_trainer_may_have_taken_never_changes(tmp_path):
    run = Run(tmp_path, maxStaleness=2, promptsPerStep=1)
    slow, fast, _ = run.train_without_the_first(steps=2)
    taken = run.ledger.batch("train", 3)
    run.finish(*slow)
    assert len(taken[0]) == 1 and run.ledger.batch("train", 3) == taken
    run.train()
    run.finish(*fast[0])
    assert run.train().late.groups == 1


def test_rows_that_are_always_slow_are_gathered_into_a_step_that_waits_for_them(tmp_path):
    run, batches = Run(tmp_path, sparePrompts=2), []
    for _ in range(9):
        for each in sorted(run.lease(), key=lambda each: each[0].draw.position % 8 == 0)[:2]:
            run.finish(*each)
        batches.append(positions(run.train().groups))
    assert [0, 8] in batches and not any({0, 8} & set(each) for each in batches if each != [0, 8])


def test_a_run_that_waited_so_far_goes_on_from_the_rows_that_it_has_reached(tmp_path):
    spec = Run(tmp_path, weights=(3, 1), promptsPerStep=3).spec
    places = Places.read(tmp_path, 5, spec, BEGINNING).by_index(spec)
    firsts = dict(reversed([place_of(step, slot, 3, (3, 1)) for step in (6, 7) for slot in range(3)]))
    assert {index: place.next for index, place in places.items()} == firsts


def test_the_trainer_refuses_a_group_that_it_has_trained():
    group = harness.group().model_copy(update={"position": 4})
    places = Places(environments={"digits": Place(next=0)})
    for earlier, groups in ((places.after([group]), [group]), (places, [group, group])):
        with pytest.raises(FatalError, match="trained before"):
            earlier.after(groups)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"training": {"sparePrompts": 2}}, "sparePrompts: needs"),
        ({"training": {"stragglers": "replace"}, "weightSync": {"sleep": True}}, "stragglers: must be wait"),
    ],
)
def test_settings_that_contradict_are_refused(changes, words):
    with pytest.raises(SpecError, match=words):
        harness.spec(**changes)


class DrawsMachine(RuleBasedStateMachine):
    @initialize(
        staleness=st.integers(0, 4), spares=st.integers(0, 3), weights=st.sampled_from([(1,), (4, 1)])
    )
    def open(self, staleness, spares, weights):
        self.folder, self.weights = tempfile.TemporaryDirectory(), weights
        self.run = Run(
            Path(self.folder.name), weights, maxStaleness=staleness, sparePrompts=spares, promptsPerStep=3
        )
        self.issued, self.trained = [], []
        self.save()

    def teardown(self):
        if hasattr(self, "run"):
            self.run.ledger.close()
            self.folder.cleanup()

    @rule(limit=st.integers(1, 9))
    def lease(self, limit):
        self.issued += self.run.lease(limit)

    @precondition(lambda self: self.issued)
    @rule(back=st.integers(0, 20), action=st.sampled_from(["finish"] * 4 + ["drop", "release"]))
    def answer(self, back, action):
        """For any task ever leased: it may be settled, late, or of an abandoned attempt."""
        run, (task, version) = self.run, self.issued[-1 - back % len(self.issued)]
        if action == "release":
            run.ledger.release(task)
        elif task.attempt != run.attempt:
            with pytest.raises(Conflict):
                run.finish(task, version)
        elif action == "drop":
            run.ledger.drop(task, "fault")
        else:
            run.finish(task, version)

    @rule(steps=st.integers(1, 3), order=st.sampled_from([min, max]))
    def train(self, steps, order):
        run = self.run
        for _ in range(min(steps, 40 - run.step)):
            for _ in range(50):
                if run.missing:
                    run.now += LEASE
                    self.issued += (leased := run.lease())
                    run.finish(*order(leased, key=lambda each: each[0].draw.position))
            groups = run.train().groups
            wanted = [f"e{place_of(run.step, slot, 3, self.weights)[0]}" for slot in range(3)]
            assert [each.environment for each in groups] == wanted
            assert all(
                0 <= run.step - 1 - each.versions[0].step <= run.spec.training.max_staleness
                for each in groups
            )
            self.trained += [(each.environment, each.position) for each in groups]
        places = run.places.environments
        assert sorted(self.trained) == [
            (name, n) for name, own in places.items() for n in range(own.next) if n not in own.owed
        ]
        further_batches = max(run.spec.training.max_staleness - 2, 0)
        assert all(len(own.owed) <= 15 + 3 * further_batches for own in places.values())

    @rule()
    def save(self):
        self.checkpoint = (self.run.step, self.run.places.model_dump_json())
        self.run.ledger.commit(Version(self.run.attempt, self.run.step))

    @rule()
    def rewind(self):
        step, stored = self.checkpoint
        self.run.begin(step, Places.model_validate_json(stored))
        del self.trained[3 * step :]

    @rule()
    def restart(self):
        self.run.ledger.close()
        self.run.ledger = Ledger(self.run.file, LEASE)
        self.run.publish()


TestDraws = DrawsMachine.TestCase
TestDraws.settings = settings(max_examples=25, stateful_step_count=30)
