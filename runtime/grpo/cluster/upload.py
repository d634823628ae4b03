"""Puts a run's bundle on the rollout API's volume, from where its other pods fetch it."""

import contextlib
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from grpo.cluster import helper_pod
from grpo.cluster.kubectl import Kubectl
from grpo.plumbing import archives
from grpo.plumbing.errors import RunError
from grpo.spec.plan import Role
from grpo.spec.status import RunStatus
from grpo_operator import pod_state
from grpo_operator.manifests.pod import STATE_PATH
from grpo_operator.manifests.reader import uploader_pod
from grpo_operator.names import CONTAINER, RUN_LABEL
from grpo_operator.objects import name_of

WAIT_SECONDS = 900
TRIES = 3


def upload(kubectl: Kubectl, name: str, files: dict[str, Path], sha256: str) -> None:
    """Returns once the bundle is on the volume, or if the run has finished and needs none."""
    command = ["--", "python3", "-m", "grpo.cluster.archive", STATE_PATH]
    with tempfile.TemporaryFile() as archive:
        archives.pack(files, archive)
        for tries_left in reversed(range(TRIES)):
            try:
                with _pod_with_the_volume(kubectl, name) as pod:
                    run = ["exec", pod or "", f"--container={CONTAINER}"]
                    if pod and kubectl(*run, *command, "--has", sha256).strip() != "True":
                        archive.seek(0)
                        kubectl(*run, "--stdin", *command, "--receive", sha256, given=archive)
                return
            except RunError as error:  # The pod may have been replaced meanwhile.
                if not tries_left or isinstance(error, _NoPod):
                    raise RunError(
                        f"{name} is applied, but waits for its files; submit it again to upload them ({error})"
                    ) from None


class _NoPod(RunError):
    pass


@contextlib.contextmanager
def _pod_with_the_volume(kubectl: Kubectl, name: str) -> Iterator[str | None]:
    """Yields the rollout API's pod. If the run is suspended or in a queue, a pod of our own stands in for it."""
    end, helper = time.monotonic() + WAIT_SECONDS, None
    with contextlib.ExitStack() as stack:
        while True:
            resource = kubectl.get("grporuns.grpo.dev", name)
            status = RunStatus.model_validate(resource.get("status", {}))
            token = resource["spec"].get("acceptChanges")
            settled = status.observed_generation == resource["metadata"]["generation"]
            settled &= token in (None, status.accepted_changes)
            pods = kubectl.get("pods", f"--selector={RUN_LABEL}={name}")["items"] if settled else []
            holders = [pod for pod in pods if pod_state.role_of(pod) == Role.ROLLOUT]
            holders += [kubectl.get("pod", helper)] if helper else []
            ready = next(filter(helper_pod.is_running, holders), None)
            if ready or (settled and status.finished):
                yield ready and name_of(ready)
                return
            if settled and not helper and status.outputs and status.state in ("Queued", "Suspended"):
                manifest = uploader_pod(resource, status.outputs, secrets.token_hex(3))
                helper = stack.enter_context(helper_pod.created(kubectl, manifest))
            if time.monotonic() > end:
                raise _NoPod(
                    f"no pod could take them within {WAIT_SECONDS} s: {status.message or 'no status yet'}"
                )
            time.sleep(1)
