"""Decides what happens next from the state of a run's pods. It makes no API calls, and the time is passed in.

A pod that tells how the run went is deleted only once the stored status has recorded it. So the operator
can die between any two requests, and its successor reaches the same verdict.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from grpo.spec.cluster import Lifecycle
from grpo.spec.plan import Role
from grpo.spec.status import RunStatus, State
from grpo_operator import failures, kueue, lost_nodes, pod_state
from grpo_operator.names import REVISION_ANNOTATION
from grpo_operator.objects import Object, is_deleting, name_of
from grpo_operator.pod_state import Cause
from grpo_operator.status import add_figures, finish, set_state


@dataclass(frozen=True)
class Observation:
    policy: Lifecycle
    status: RunStatus
    """The run's status as the API server has it."""
    created: datetime
    pods: list[Object]
    wanted: list[Object] | None
    """The pods that should exist. None if they cannot be built, in which case existing pods are left alone."""
    now: datetime


@dataclass
class Decision:
    status: RunStatus
    create: list[Object] = field(default_factory=list)
    delete: list[Object] = field(default_factory=list)
    force_delete: list[Object] = field(default_factory=list)
    delete_run: bool = False
    wake_at: list[datetime] = field(default_factory=list)


def decide(seen: Observation) -> Decision:
    decision = Decision(seen.status.model_copy(deep=True))
    _handle_evictions(seen, decision)
    if has_changes_to_accept(seen.policy, seen.status):
        _change_course(seen, decision)
    elif seen.status.finished:
        _wind_down(seen, decision)
    elif seen.policy.suspend:
        _suspend(seen, decision)
    else:
        _run(seen, decision)
    decision.delete = [pod for pod in decision.delete if not is_deleting(pod)]
    return decision


def _handle_evictions(seen: Observation, decision: Decision) -> None:
    for pod in seen.pods:
        if (overdue := lost_nodes.overdue_at(pod)) is None:
            continue
        if not (seen.status.finished or failures.recorded(seen.status, pod)):
            failures.record(decision.status, pod, [], seen.policy.backoff_limit, seen.now)
        elif _is_due(seen, decision, overdue):
            decision.force_delete.append(pod)


def has_changes_to_accept(policy: Lifecycle, status: RunStatus) -> bool:
    return policy.accept_changes not in (None, status.accepted_changes)


def _change_course(seen: Observation, decision: Decision) -> None:
    """Removes every pod before any new one starts, so that no group from the old spec reaches the new trainer."""
    status = decision.status
    decision.delete = seen.pods
    status.start_time = status.completion_time = status.alarms = status.eval_after = None
    status.failures, status.restarts_since_checkpoint = [], 0
    if seen.pods:
        set_state(
            status, "Restarting", Cause("PodsStopping", "stopping the pods, to resume with the changes")
        )
    else:
        status.accepted_changes = seen.policy.accept_changes
        set_state(status, "Pending", Cause("Starting", "resuming with the changes"))
        decision.wake_at.append(seen.now)


def _wind_down(seen: Observation, decision: Decision) -> None:
    # An ended pod holds no GPU, so it is kept for its log, except under Kueue, where it would hold quota.
    decision.delete = [pod for pod in seen.pods if kueue.is_member(pod) or not pod_state.has_ended(pod)]
    ttl = seen.policy.ttl_seconds_after_finished
    if ttl is not None:
        decision.delete_run = _is_due(seen, decision, seen.status.completion_time or seen.now, ttl)


def _suspend(seen: Observation, decision: Decision) -> None:
    decision.delete = seen.pods
    decision.status.start_time = None
    if seen.pods:
        set_state(decision.status, "Suspending", Cause("Suspending", "saving a checkpoint and stopping"))
    else:
        set_state(decision.status, "Suspended", Cause("Suspended", "the run has no pods"))


def _run(seen: Observation, decision: Decision) -> None:
    status = decision.status
    if status.start_time is None:
        if leaving := [name_of(pod) for pod in seen.pods if is_deleting(pod)]:
            set_state(status, "Pending", Cause("PodsStopping", f"waiting for {', '.join(leaving)} to stop"))
            return
        status.start_time = seen.now if status.state else seen.created

    wanted = {name_of(pod): pod for pod in seen.wanted or []}
    current = [pod for pod in seen.pods if _is_current(pod, wanted.get(name_of(pod)))]
    if trainer := next(filter(pod_state.has_completed_the_run, current), None):
        add_figures(status, pod_state.last_line(trainer))
        trained = pod_state.role_of(trainer) == Role.TRAINER
        done = f"trained {status.step} steps" if trained else f"evaluated {status.step} rows"
        finish(status, "Complete", Cause("Complete", done), seen.now)
        return

    current = [pod for pod in current if not is_deleting(pod)]
    if cause := _handle_exits(seen, decision, current) or _missed_deadline(seen, decision, current):
        finish(status, "Failed", cause, seen.now)
        return

    if seen.wanted is not None:
        decision.delete += [pod for pod in seen.pods if pod not in current]
        existing = set(map(name_of, seen.pods))
        decision.create = [pod for name, pod in wanted.items() if name not in existing]
        set_state(status, *_describe(status, seen.wanted, current, seen.pods))


def _handle_exits(seen: Observation, decision: Decision, pods: list[Object]) -> Cause | None:
    exited = sorted(filter(pod_state.has_exited, pods), key=_fatal_first)
    for pod in exited:
        if failure := failures.recorded(seen.status, pod):
            if _is_due(seen, decision, failures.replace_at(failure, seen.status.restarts_since_checkpoint)):
                decision.delete.append(pod)
        elif cause := failures.record(decision.status, pod, pods, seen.policy.backoff_limit, seen.now):
            return cause
    return None


def _fatal_first(pod: Object) -> bool:
    return pod_state.why_it_exited(pod).reason != "RoleFailed"


def _missed_deadline(seen: Observation, decision: Decision, pods: list[Object]) -> Cause | None:
    limit = seen.policy.active_deadline_seconds
    if limit is not None and _is_due(seen, decision, decision.status.start_time or seen.now, limit):
        last = f"; it was {seen.status.state}: {seen.status.message}" if seen.status.state else ""
        return Cause("DeadlineExceeded", f"not finished within {limit} s{last}")
    limit = seen.policy.startup_deadline_seconds
    for pod in pods:
        scheduled = pod_state.scheduled_at(pod)
        if pod_state.phase_of(pod) == "Pending" and scheduled and _is_due(seen, decision, scheduled, limit):
            waiting = pod_state.why_it_waits(pod)
            why = waiting.message if waiting else f"see the events of the pod {name_of(pod)}"
            return Cause("StartupDeadlineExceeded", f"a container did not start within {limit} s: {why}")
    return None


def _describe(
    status: RunStatus, wanted: list[Object], current: list[Object], pods: list[Object]
) -> tuple[State, Cause]:
    ready = [pod for pod in current if pod_state.is_ready(pod)]
    # The run can train once each role has a ready pod and all trainer pods are ready, even if other pods are not.
    trains = set(map(pod_state.role_of, ready)) == set(map(pod_state.role_of, wanted))
    trains &= {name_of(pod) for pod in wanted if pod_state.role_of(pod) == Role.TRAINER} <= set(
        map(name_of, ready)
    )
    for pod in current:
        if failure := failures.recorded(status, pod):
            return "Running" if trains else "Restarting", Cause(failure.reason, failure.message)
    waits = {cause.reason: cause.message for cause in map(pod_state.why_it_waits, current) if cause}
    if waits:  # One pod is named for each reason, so that the user sees every fault at once.
        cause = Cause(next(iter(waits)), "; ".join(waits.values()))
        return "Running" if trains else "Queued" if cause.reason == "Queued" else "Pending", cause
    if trains:
        return "Running", Cause("Running", "every role is up")
    if leaving := [name_of(pod) for pod in pods if pod not in current]:
        return "Restarting", Cause("PodsStopping", f"waiting for {', '.join(leaving)} to stop")
    late = sorted(set(map(name_of, wanted)) - set(map(name_of, ready)))
    return "Starting", Cause("Starting", f"waiting for {', '.join(late)} to be ready")


def _is_current(pod: Object, wanted: Object | None) -> bool:
    revision = pod["metadata"].get("annotations", {}).get(REVISION_ANNOTATION)
    return wanted is not None and revision == wanted["metadata"]["annotations"][REVISION_ANNOTATION]


def _is_due(seen: Observation, decision: Decision, start: datetime, seconds: int = 0) -> bool:
    """Whether `seconds` have passed since `start`. If not, it schedules another pass for that moment."""
    due = start + timedelta(seconds=seconds)
    if seen.now < due:
        decision.wake_at.append(due)
    return seen.now >= due
