"""Changes to a run's status, and the conditions and events that follow from them."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from grpo.spec.status import Condition, Figures, RunStatus, State
from grpo_operator.pod_state import Cause

_CALM = ("Complete", "PodsStopping", "Queued", "Running", "Starting", "Suspended", "Suspending")


class Event(NamedTuple):
    type: str
    reason: str
    message: str


def set_state(status: RunStatus, state: State, cause: Cause) -> None:
    status.state, status.reason, status.message = state, cause.reason, cause.message[:2000]


def finish(status: RunStatus, state: State, cause: Cause, now: datetime) -> None:
    set_state(status, state, cause)
    status.completion_time = now


def add_figures(status: RunStatus, report: str | bytes) -> None:
    """Take in the trainer's progress. It comes from a pod that runs users' code, so it may be anything."""
    try:
        figures = Figures.model_validate_json(report)
    except ValidationError:
        return
    if figures.phase == "starting" and status.step is not None:
        return  # a restarted rollout API knows nothing yet
    for name, value in figures:
        digits = 0 if name == "tokens_per_second" else 4
        if value is not None:
            setattr(status, name, round(value, digits) if isinstance(value, float) else value)


def update_conditions(status: RunStatus, generation: int, now: datetime) -> None:
    status.observed_generation = generation
    before = {condition.type: condition for condition in status.conditions}
    status.conditions = []
    for kind in ("Complete", "Failed", "Suspended"):
        holds, old = status.state == kind, before.get(kind)
        if holds or old:
            condition = Condition(
                type=kind,
                status="True" if holds else "False",
                reason=(status.reason or kind) if holds else "Resumed",
                message=(status.message or "") if holds else "the run was resumed",
                last_transition_time=now,
                observed_generation=generation,
            )
            if old and old.status == condition.status:
                condition.last_transition_time = old.last_transition_time
            status.conditions.append(condition)


def events_between(old: RunStatus, new: RunStatus) -> Iterator[Event]:
    if old.state == "Suspended" and new.state != "Suspended":
        yield Event("Normal", "Resumed", "the run was resumed")
    told = [Event("Warning", each.reason, each.message) for each in new.failures if each not in old.failures]
    yield from told
    if new.reason and new.reason != old.reason and all(event.reason != new.reason for event in told):
        yield Event("Normal" if new.reason in _CALM else "Warning", new.reason, new.message or "")
