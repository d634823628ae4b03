"""Gets a run's pods off a node that has vanished.

Kubernetes taints such a node, and evicts each pod once its toleration ends. Only the node's kubelet would finish that
deletion, so the pod would keep its name for good, and the operator removes it by force. If the pod is in fact alive,
it can do no harm: the ledger, the replicas and the output folder all refuse an earlier attempt.
"""

from datetime import datetime, timedelta

from grpo_operator import kueue, pod_state
from grpo_operator.objects import Object, is_deleting, name_of

_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{taint}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 30,
    }
    for taint in ("unreachable", "not-ready")
]
_REPORTING_TIME = timedelta(seconds=10)
"""A kubelet that is alive has this long after the grace period to report that the pod has stopped."""


def tolerations(given: list[Object]) -> list[Object]:
    """Returns a short toleration for each taint of a lost node that none of the `given` ones covers."""

    def covers(theirs: Object, ours: Object) -> bool:
        return all(theirs.get(field) in (None, "", ours[field]) for field in ("key", "effect"))

    return [dict(ours) for ours in _TOLERATIONS if not any(covers(theirs, ours) for theirs in given)]


def overdue_at(pod: Object) -> datetime | None:
    """Returns when an evicted pod is to be removed by force, or None for any other pod."""
    evicted = is_deleting(pod) and pod_state.disruption(pod).get("reason") == "DeletionByTaintManager"
    if not evicted or pod["metadata"].get("deletionGracePeriodSeconds") == 0:
        return None
    return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) + _REPORTING_TIME


def match_group(wanted: list[Object], pods: list[Object]) -> None:
    """Takes the short tolerations out of `wanted` if Kueue admitted the run without them, as under release 0.1.0.

    Kueue tells a group's roles apart by their tolerations too, and admits no replacement of a role that it lacks.
    """

    def short(pod: Object) -> list[Object]:
        return [each for each in pod["spec"].get("tolerations", []) if each in _TOLERATIONS]

    expected = {name_of(pod) for pod in wanted if short(pod)}
    if any(kueue.is_member(pod) and name_of(pod) in expected and not short(pod) for pod in pods):
        for pod in filter(short, wanted):
            pod["spec"]["tolerations"] = [
                each for each in pod["spec"]["tolerations"] if each not in _TOLERATIONS
            ]
