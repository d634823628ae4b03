"""Runs the variants of a comparison on a cluster. A failure is raised as `RunError` or `SpecError`."""

import contextlib
import logging
import threading
import time
from pathlib import Path

from grpo.cluster import download, submit
from grpo.cluster.kubectl import Kubectl
from grpo.plumbing.errors import RunError
from grpo.spec import GRPORun
from grpo.spec.status import RunStatus

POLL_SECONDS = 3

log = logging.getLogger(__name__)


class ClusterVariants:
    """Submits variants as runs, which stay on the cluster afterwards.

    With `queueName`, Kueue admits each run as GPUs become free. Otherwise they run one at a time.
    """

    def __init__(self, base: Path, kubectl: Kubectl) -> None:
        self._base, self._kubectl, self._turn = base, kubectl, threading.Lock()
        self._sizing = threading.Lock()  # Sizing imports transformers, which two threads cannot do at once.

    def run(self, run: GRPORun, folder: Path) -> float:
        name = run.metadata.name
        with contextlib.nullcontext() if run.spec.queue_name else self._turn:
            with self._sizing:
                packed = submit.sized(run, self._base, log.warning, self._kubectl)
            submit.apply(self._kubectl, packed)
            status = finished(self._kubectl, name)
        if status.outputs and (status.step or status.state == "Complete"):
            download.fetch(self._kubectl, name, folder, checkpoints=False)
        if status.state == "Failed":
            raise RunError(f"{status.message}; delete the GRPORun {name} to have it tried again")
        assert status.completion_time and status.start_time
        return (status.completion_time - status.start_time).total_seconds()


def finished(kubectl: Kubectl, name: str) -> RunStatus:
    """Waits until the run has completed or failed."""
    while True:
        if (
            status := RunStatus.model_validate(kubectl.get("grporuns.grpo.dev", name).get("status", {}))
        ).finished:
            return status
        time.sleep(POLL_SECONDS)
