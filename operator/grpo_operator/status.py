"""Changes to a run's status, and the conditions and events that follow from them."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, get_args

from pydantic import ValidationError

from grpo.spec.status import AlarmType, Condition, Figures, RunStatus, State
from grpo_operator.pod_state import Cause

_NORMAL_REASONS = ("Complete", "PodsStopping", "Queued", "Running", "Starting", "Suspended", "Suspending")
_CONDITIONS = {
    **dict.fromkeys(("Complete", "Failed", "Suspended"), Cause("Resumed", "the run was resumed")),
    **dict.fromkeys(get_args(AlarmType), Cause("Recovered", "the last steps were in order")),
}
"""The condition types, each with the cause that it reports once it no longer holds."""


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
    """Copies the trainer's progress into `status`. The report is untrusted, since its pod runs users' code."""
    try:
        figures = Figures.model_validate_json(report)
    except ValidationError:
        return
    if (figures.committed or 0) > (status.committed or 0):
        status.committed, status.restarts_since_checkpoint = figures.committed, 0
    figures.committed = None  # It never falls, so that redoing lost steps does not pass for progress.
    if figures.phase == "starting" and status.step is not None:
        return  # A restarted rollout API knows nothing yet, so the stored figures are kept.
    for name, value in figures:
        digits = 0 if name in ("tokens_per_second", "seconds_left") else 4
        if value is not None:
            setattr(status, name, round(value, digits) if isinstance(value, float) else value)


def update_conditions(status: RunStatus, generation: int, now: datetime) -> None:
    status.observed_generation = generation
    before = {condition.type: condition for condition in status.conditions}
    causes: dict[str, Cause] = {
        alarm.type: Cause(alarm.reason, alarm.message) for alarm in status.alarms or ()
    }
    causes[status.state or ""] = Cause(status.reason or "", status.message or "")
    status.conditions = []
    for kind, ended in _CONDITIONS.items():
        if kind in causes or kind in before:
            reason, message = causes.get(kind, ended)
            condition = Condition(
                type=kind,
                status="True" if kind in causes else "False",
                reason=reason or kind,
                message=message,
                last_transition_time=now,
                observed_generation=generation,
            )
            if (old := before.get(kind)) and old.status == condition.status:
                condition.last_transition_time = old.last_transition_time
            status.conditions.append(condition)


def events_between(old: RunStatus, new: RunStatus) -> Iterator[Event]:
    if old.state == "Suspended" and new.state != "Suspended":
        yield Event("Normal", "Resumed", "the run was resumed")
    told = [Event("Warning", each.reason, each.message) for each in new.failures if each not in old.failures]
    yield from told
    known = {alarm.reason for alarm in old.alarms or ()}
    yield from (
        Event("Warning", each.reason, each.message) for each in new.alarms or () if each.reason not in known
    )
    if new.reason and new.reason != old.reason and all(event.reason != new.reason for event in told):
        yield Event("Normal" if new.reason in _NORMAL_REASONS else "Warning", new.reason, new.message or "")
