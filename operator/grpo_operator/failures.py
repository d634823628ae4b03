"""Which exits count against `backoffLimit`, and how long a replacement waits."""

import re
from collections.abc import Collection
from datetime import datetime, timedelta

from grpo.spec.plan import Role
from grpo.spec.status import Failure, RunStatus
from grpo_operator.objects import Object, name_of
from grpo_operator.pod_state import Cause, phase_of, role_of, why_it_exited

_FIRST_DELAY_SECONDS = 5
_LONGEST_DELAY_SECONDS = 300
_LONG_WAIT = timedelta(minutes=15)


def recorded(status: RunStatus, pod: Object) -> Failure | None:
    return next((failure for failure in status.failures if failure.uid == pod["metadata"]["uid"]), None)


def record(
    status: RunStatus, pod: Object, peers: Collection[Object], limit: int, now: datetime
) -> Cause | None:
    """Records in `status` that `pod` has exited. Returns the cause if this fails the run."""
    cause = why_it_exited(pod)
    if cause.reason == "Crashed" and any(_long_overdue(peer, now) for peer in peers):
        # A role gives up on a peer that never starts, but a long wait for a GPU is not the run's fault.
        cause = cause._replace(reason="Disrupted")
    if cause.reason == "Crashed" and _follows_another_rank(status, pod):
        # A lost node can fail a collective on all the other nodes at once, and that is one crash.
        cause = cause._replace(reason="Disrupted")
    if cause.reason == "OutOfMemory" and role_of(pod) == Role.SANDBOX:
        cause = cause._replace(
            reason="Disrupted"
        )  # Code that the model wrote must not be able to end the run.
    failure = Failure(
        pod=name_of(pod),
        uid=pod["metadata"]["uid"],
        reason=cause.reason,
        message=cause.message[:2000],
        time=now,
    )
    status.failures = [*(each for each in status.failures if each.pod != failure.pod), failure]
    if cause.reason == "RoleFailed":
        return cause
    if cause.reason != "Disrupted":
        if (recent := status.restarts_since_checkpoint) >= limit:
            return Cause(
                "BackoffLimitExceeded", f"{cause.message} (after {recent} restarts with no new checkpoint)"
            )
        status.restarts += 1
        status.restarts_since_checkpoint += 1
    return None


def replace_at(failure: Failure, restarts: int) -> datetime:
    doublings = 0 if failure.reason == "Disrupted" else min(max(restarts - 1, 0), 10)
    return failure.time + timedelta(seconds=min(_FIRST_DELAY_SECONDS * 2**doublings, _LONGEST_DELAY_SECONDS))


def _long_overdue(pod: Object, now: datetime) -> bool:
    return phase_of(pod) == "Pending" and now - _created(pod) > _LONG_WAIT


def _follows_another_rank(status: RunStatus, pod: Object) -> bool:
    """Whether `pod` is a trainer's, and a crash of another such pod has been counted during its life."""
    return role_of(pod) == Role.TRAINER and any(
        re.search(rf"-{Role.TRAINER}(-\d+)?$", each.pod)
        and each.reason != "Disrupted"
        and each.time >= _created(pod)
        for each in status.failures
        if each.pod != name_of(pod)
    )


def _created(pod: Object) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
