"""Reads a pod's state, and puts it into words for the run's status."""

from datetime import datetime
from typing import NamedTuple

from grpo.spec.plan import LEADING_ROLES, Exit, Role
from grpo_operator.names import CONTAINER, ROLE_LABEL
from grpo_operator.objects import Object, name_of

_NODE_REASONS = ("NodeLost", "NodeShutdown", "Shutdown", "Terminated")
_IMAGE_REASONS = ("ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName")


class Cause(NamedTuple):
    reason: str
    message: str


def role_of(pod: Object) -> str:
    return pod["metadata"].get("labels", {}).get(ROLE_LABEL, "")


def phase_of(pod: Object) -> str:
    return pod.get("status", {}).get("phase", "Pending")


def has_ended(pod: Object) -> bool:
    """Whether all of the pod's containers have ended. They are checked too, since the phase lags behind them."""
    states = [each["state"] for each in pod.get("status", {}).get("containerStatuses", [])]
    return phase_of(pod) in ("Succeeded", "Failed") or (
        bool(states) and all("terminated" in each for each in states)
    )


def is_ready(pod: Object) -> bool:
    return _condition(pod, "Ready").get("status") == "True"


def has_completed_the_run(pod: Object) -> bool:
    return role_of(pod) in LEADING_ROLES and _container(pod, "terminated").get("exitCode") == Exit.DONE


def last_line(pod: Object) -> str:
    """Returns the last line that the role wrote to its error file, or else the last line of its log."""
    return _container(pod, "terminated").get("message", "").strip().rpartition("\n")[2]


def has_exited(pod: Object) -> bool:
    """Whether the role's container has exited, even if an injected sidecar keeps the pod's phase at Running."""
    return has_ended(pod) or bool(_container(pod, "terminated"))


def scheduled_at(pod: Object) -> datetime | None:
    condition = _condition(pod, "PodScheduled")
    return (
        datetime.fromisoformat(condition["lastTransitionTime"]) if condition.get("status") == "True" else None
    )


def disruption(pod: Object) -> Object:
    """Returns the condition that says why the cluster ends the pod, or nothing if it does not."""
    condition = _condition(pod, "DisruptionTarget")
    return condition if condition.get("status") == "True" else {}


def why_it_exited(pod: Object) -> Cause:
    name, status, ending = name_of(pod), pod["status"], _container(pod, "terminated")
    if condition := disruption(pod):
        return Cause("Disrupted", f"{name}: {condition.get('message') or condition.get('reason')}")
    if "reason" in status:  # The node ended the pod, or never admitted it.
        reason = "Disrupted" if status["reason"] in _NODE_REASONS else "Crashed"
        return Cause(reason, f"{name}: {status.get('message') or status['reason']}")
    # We define no init containers, but the cluster may inject some.
    for init in status.get("initContainerStatuses", []):
        if not ending and (code := init["state"].get("terminated", {}).get("exitCode")):
            return Cause("Crashed", f"{name}: the init container {init['name']} exited with code {code}")
    if ending.get("reason") in ("ContainerStatusUnknown", "Unknown"):
        return Cause("Disrupted", f"{name}: its node lost the container")
    if ending.get("reason") == "OOMKilled":
        return Cause(
            "OutOfMemory", f"{name} ran out of memory; raise spec.pods.{Role(role_of(pod)).section}.resources"
        )
    if ending.get("exitCode") == Exit.STOPPED:
        return Cause(
            "Crashed", f"{name} was told to stop, as happens when its startup or liveness probe fails"
        )
    if ending.get("exitCode") == Exit.REGROUP:
        return Cause("Disrupted", f"{name}: {last_line(pod)}")
    if ending.get("exitCode") == Exit.FATAL:
        return Cause("RoleFailed", f"{name}: {last_line(pod)}")
    return Cause(
        "Crashed", f"{name} exited with code {ending.get('exitCode')}: {last_line(pod)}".rstrip(": ")
    )


def why_it_waits(pod: Object) -> Cause | None:
    """Returns why the pod has not started, or None if it runs or is starting normally."""
    name, scheduling, waiting = name_of(pod), _condition(pod, "PodScheduled"), _container(pod, "waiting")
    if scheduling.get("reason") == "SchedulingGated":
        return Cause("Queued", "waiting to be admitted")
    if scheduling.get("status") == "False":
        return Cause("Unschedulable", f"{name}: {scheduling.get('message', '')}")
    if waiting.get("reason") in _IMAGE_REASONS:
        image = pod["spec"]["containers"][0]["image"]
        return Cause("ImagePullFailed", f"{name} cannot pull {image}: {waiting.get('message', '')}")
    if waiting.get("message"):
        return Cause(waiting["reason"], f"{name}: {waiting['message']}")
    return None


def _condition(pod: Object, kind: str) -> Object:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _container(pod: Object, state: str) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((each["state"].get(state, {}) for each in statuses if each["name"] == CONTAINER), {})
