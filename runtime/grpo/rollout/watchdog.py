"""Finds the role that holds up a stalled run, by following what each role waits for."""

from collections.abc import Sequence
from typing import NamedTuple

from grpo.clients.messages import Beat
from grpo.spec.plan import Role


class Verdict(NamedTuple):
    culprits: list[Beat]
    """The processes to restart. It is empty if the awaited role is not up at all, which the launcher must fix."""
    explanation: str


def blame(alive: Sequence[Beat], awaited_batch: str | None) -> Verdict:
    """Finds the culprits. `awaited_batch` describes the batch that the trainer is waiting for, if any."""

    def of(role: Role) -> list[Beat]:
        return [beat for beat in alive if beat.role == role and beat.rank == 0]

    def servers(waiters: list[Beat]) -> list[Beat]:
        return [beat for beat in alive if any(beat.url in waiter.waits_for for waiter in waiters)]

    def names(beats: list[Beat]) -> str:
        return " and ".join(f"{beat.role} at {beat.url}" for beat in beats)

    trainers, workers = of(Role.TRAINER) or of(Role.EVALUATOR), of(Role.ENV)
    if not trainers:
        return Verdict([], "the others wait for a trainer, and none is up")
    if stuck := servers(trainers):
        return Verdict(stuck, f"the trainer waits for {names(stuck)}")
    if not any(beat.url for beat in of(Role.INFERENCE)):
        return Verdict([], "the others wait for an inference replica, and none is up")
    if awaited_batch is None:
        return Verdict(trainers, "the others wait for the trainer")
    explanation = f"the trainer waits for {awaited_batch} from env workers"
    if stuck := servers(workers):
        return Verdict(stuck, f"{explanation}, and they for {names(stuck)}")
    busy = [worker for worker in workers if worker.tasks]
    return Verdict(busy or workers, explanation if workers else f"{explanation}, and none is up")
