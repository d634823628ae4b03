"""Makes a run's pods one Kueue pod group, which is admitted as a whole or not at all."""

from grpo_operator.objects import Object, is_deleting
from grpo_operator.pod_state import has_ended

_PREFIX = "kueue.x-k8s.io/"
FINALIZER = _PREFIX + "managed"


def join_group(pod: Object, resource: Object, queue: str, size: int) -> None:
    run, metadata = resource["metadata"], pod["metadata"]
    group = "-".join(filter(None, [run["name"], run.get("uid", "")[:8]]))
    metadata["labels"] |= {_PREFIX + "queue-name": queue, _PREFIX + "pod-group-name": group}
    metadata["annotations"][_PREFIX + "pod-group-total-count"] = str(size)


def is_member(pod: Object) -> bool:
    return _PREFIX + "pod-group-name" in pod["metadata"].get("labels", {})


def is_held(pod: Object) -> bool:
    """Whether only Kueue's finalizer keeps this deleted pod.

    Kueue keeps such a pod until it sees a replacement, which cannot be created while the name is taken.
    """
    forced = pod["metadata"].get("deletionGracePeriodSeconds") == 0
    stopped = has_ended(pod) or forced or "nodeName" not in pod["spec"]
    return is_deleting(pod) and stopped and FINALIZER in pod["metadata"].get("finalizers", [])
