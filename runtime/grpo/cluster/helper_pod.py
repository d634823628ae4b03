"""A pod that holds one of a run's volumes for a command, while none of the run's own pods does."""

from collections.abc import Iterator
from contextlib import contextmanager

from grpo.cluster.kubectl import Kubectl
from grpo.plumbing.errors import RunError
from grpo_operator import pod_state
from grpo_operator.objects import Object, is_deleting, name_of

START_SECONDS = 300


def is_running(pod: Object) -> bool:
    return pod_state.phase_of(pod) == "Running" and not pod_state.has_exited(pod) and not is_deleting(pod)


@contextmanager
def created(kubectl: Kubectl, manifest: Object) -> Iterator[str]:
    kubectl("create", "--filename=-", document=manifest)
    try:
        yield name_of(manifest)
    finally:
        kubectl("delete", "pod", name_of(manifest), "--wait=false", "--ignore-not-found")


@contextmanager
def started(kubectl: Kubectl, manifest: Object, purpose: str) -> Iterator[str]:
    with created(kubectl, manifest) as name:
        try:
            kubectl("wait", f"pod/{name}", "--for=condition=Ready", f"--timeout={START_SECONDS}s")
        except RunError as error:
            cause = pod_state.why_it_waits(kubectl.get("pod", name))
            raise RunError(
                f"the pod to {purpose} did not start: {cause.message if cause else error}"
            ) from None
        yield name
