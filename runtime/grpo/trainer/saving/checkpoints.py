"""Writes checkpoints while training goes on. A folder gets its final name only once all of it is on disk."""

import logging
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path

from grpo.models.ranks import Ranks
from grpo.outputs.checkpoint import CRITIC, STATE, State, first_fault, manifest, not_whole, read_state
from grpo.outputs.files import write_atomically
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import FatalError
from grpo.plumbing.waiting import Deadline, in_thread
from grpo.spec import RunSpec
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import JoinedRanks, RankGroup

log = logging.getLogger(__name__)


def verify(folder: Path, joined: JoinedRanks) -> State:
    """Return a checkpoint's state, or raise a `ValueError` that says what is damaged."""
    state = read_state(folder)
    if fault := joined.call(_first_fault, folder, state.ranks):
        raise not_whole(folder, fault)
    if state.critic:
        verify(folder / CRITIC, joined)
    return state


def _first_fault(ranks: Ranks, folder: Path, count: int) -> str | None:
    """Verify this rank's share of the `count` shards, and return the first fault that any rank found."""
    return ranks.first(first_fault(folder, range(ranks.rank, count, ranks.count)))


def newest_intact(outputs: Outputs, joined: JoinedRanks) -> State:
    """Return the state of the newest intact checkpoint, and set aside any newer ones that are damaged.

    If there is no checkpoint, this returns the state before the first step.
    """
    damaged: dict[Path, str] = {}
    for folder in map(outputs.checkpoint, reversed(outputs.checkpoint_steps())):
        try:
            state = verify(folder, joined)
        except ValueError as error:
            damaged[folder] = str(error)
            continue
        for other, fault in damaged.items():
            log.warning("%s; going back to step %d", fault, state.step)
            shutil.rmtree(other.with_suffix(".damaged"), ignore_errors=True)
            other.rename(other.with_suffix(".damaged"))
        return state
    if damaged:
        raise FatalError(f"{'; '.join(damaged.values())}; remove {outputs.checkpoints} to start over")
    return State()


class CheckpointWriter:
    def __init__(self, outputs: Outputs, spec: RunSpec, rank_group: RankGroup) -> None:
        self._outputs, self._spec, self._rank_group = outputs, spec, rank_group
        self._saving: Future[None] | None = None
        rank_group.call(Learner.prepare_saving)

    def start(
        self,
        step: int,
        journal_sizes: dict[str, int],
        then: Callable[[], None],
        texts: Mapping[str, str] = {},
    ) -> None:
        """Start writing a checkpoint in the background, after waiting for the previous one to be finished.

        `texts` has the contents of more files, by name.
        """
        self.wait()
        learner = self._rank_group.learner
        ranks, partial = learner.ranks.shard_ranks, self._outputs.begin(self._outputs.checkpoint(step))
        state = State(step=step, updates=learner.optimizer.updates, ranks=ranks, journal_sizes=journal_sizes)
        states = {partial: state}
        if critic := learner.critic:
            (partial / CRITIC).mkdir()
            state.critic = critic.settings.key
            states[partial / CRITIC] = State(step=critic.steps, updates=critic.optimizer.updates, ranks=ranks)
        for name, text in texts.items():
            write_atomically(partial / name, text)
        written = self._rank_group.call(Learner.save, partial)
        self._saving = in_thread(lambda: self._finish(partial, states, written, then))

    def check(self) -> None:
        """Raise the error of the background write, if it has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _finish(
        self, partial: Path, states: dict[Path, State], written: Future[None], then: Callable[[], None]
    ) -> None:
        outputs, state = self._outputs, states[partial]
        try:
            written.result()
            deadline = Deadline("the trainer's other ranks to write their shards", heeds_stop=False)
            for folder, own in states.items():
                while not all(manifest(folder, rank).exists() for rank in range(own.ranks)):
                    deadline.check(pause=0.05)
                write_atomically(folder / STATE, own.model_dump_json(exclude_none=True))
            outputs.complete(partial, outputs.checkpoint(state.step))
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        log.info("saved %s", outputs.checkpoint(state.step))
        best = outputs.best_step(outputs.checkpoint_steps()) if self._spec.evaluation.keep_best else None
        for old in outputs.checkpoint_steps()[: -self._spec.checkpoint.keep]:
            if old != best:
                outputs.discard(outputs.checkpoint(old))
        then()
