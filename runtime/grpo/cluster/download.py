"""Copy a run's outputs off its volume, with what only the cluster knows: pods' logs and the final status."""

import json
import re
import secrets
import shutil
import tarfile
import tempfile
from collections import defaultdict
from contextlib import AbstractContextManager
from pathlib import Path

from grpo.cluster import helper_pod
from grpo.cluster.kubectl import Kubectl
from grpo.plumbing.archives import unpack
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError
from grpo.spec.plan import LEADING_ROLES, Role
from grpo.spec.pods import DNS_LABEL
from grpo.spec.status import Outputs, RunStatus
from grpo_operator import pod_state
from grpo_operator.manifests.pod import OUTPUTS_PATH
from grpo_operator.manifests.reader import reader_pod
from grpo_operator.names import CONTAINER, RUN_LABEL
from grpo_operator.objects import Object, name_of

RECORD = "grporun.json"
"""The resource as it was at the download. It also marks the folder as this run's."""


def get_run(kubectl: Kubectl, name: str) -> Object:
    if not re.fullmatch(DNS_LABEL, name):
        raise SpecError(f"{name}: not the name of a run")
    return kubectl.get("grporuns.grpo.dev", name)


def fetch(kubectl: Kubectl, name: str, folder: Path, checkpoints: bool) -> str:
    """Downloads the outputs and returns the run's state. Files in `folder` are replaced only once all have arrived."""
    resource = get_run(kubectl, name)
    status = RunStatus.model_validate(resource.get("status", {}))
    if status.outputs is None:
        raise RunError(
            f"{name} has no outputs, since it has not started: {status.message or 'no status yet'}"
        )
    pods = kubectl.get("pods", f"--selector={RUN_LABEL}={name}")["items"]
    try:
        _check_folder(folder, resource)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".grpo-", dir=folder if folder.exists() else folder.parent
        ) as path:
            staging = Path(path)
            if not _copy_from_trainer(kubectl, pods, staging, checkpoints):
                with reader(kubectl, resource, status.outputs) as pod:
                    _copy(kubectl, pod, staging, checkpoints)
            _add_logs(kubectl, pods, staging)
            if status.state == "Failed":
                _record_failure(status, staging / "summary.json")
            folder.mkdir(exist_ok=True)
            (folder / RECORD).write_text(json.dumps(resource, indent=2) + "\n")
            for file in [each for each in staging.rglob("*") if each.is_file()]:
                target = folder / file.relative_to(staging)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    except OSError as error:
        raise RunError(f"{folder}: {error.strerror}") from None
    return status.state or "Pending"


def _check_folder(folder: Path, resource: Object) -> None:
    if folder.exists() and any(not each.name.startswith(".grpo-") for each in folder.iterdir()):
        record = folder / RECORD
        if not (record.exists() and resource["metadata"]["uid"] in record.read_text()):
            raise SpecError(f"{folder}: is neither empty nor an earlier download of this run")


def _copy_from_trainer(kubectl: Kubectl, pods: list[Object], folder: Path, checkpoints: bool) -> bool:
    """Copies the outputs from the trainer's pod if it is running, and returns whether that worked.

    While the trainer runs, a reader pod on another node could not attach its volume.
    """
    trainer = min((pod for pod in pods if pod_state.role_of(pod) in LEADING_ROLES), key=name_of, default=None)
    if trainer is None or pod_state.phase_of(trainer) != "Running" or pod_state.has_exited(trainer):
        return False
    try:
        _copy(kubectl, name_of(trainer), folder, checkpoints)
    except RunError:  # The trainer may have ended meanwhile. Any other fault will stop the reader pod too.
        shutil.rmtree(folder)
        folder.mkdir()
        return False
    return True


def reader(kubectl: Kubectl, resource: Object, outputs: Outputs) -> AbstractContextManager[str]:
    return helper_pod.started(
        kubectl, reader_pod(resource, outputs, secrets.token_hex(3)), f"read {outputs.claim}"
    )


def _copy(kubectl: Kubectl, pod: str, folder: Path, checkpoints: bool) -> None:
    command = [
        "python3",
        "-m",
        "grpo.cluster.archive",
        OUTPUTS_PATH,
        *(["--checkpoints"] if checkpoints else []),
    ]
    broken = None
    with kubectl.stream("exec", pod, f"--container={CONTAINER}", "--", *command) as stream:
        try:
            unpack(stream, folder)
        except tarfile.TarError as error:
            # This is raised later, since kubectl's own error, raised as the stream closes, says more.
            broken = error
    if broken:
        raise RunError(f"the transfer from {pod} broke off ({broken}); try again")


def _add_logs(kubectl: Kubectl, pods: list[Object], folder: Path) -> None:
    """Saves the logs of all pods but the trainer's, which are on the volume. The others vanish with their pods."""
    logs: dict[Role, str] = defaultdict(str)
    for pod in pods:
        role = Role(pod_state.role_of(pod))
        if role not in LEADING_ROLES and pod_state.phase_of(pod) != "Pending":
            try:
                logs[role] += kubectl("logs", name_of(pod), f"--container={CONTAINER}", "--prefix")
            except RunError as error:
                logs[role] += f"{error}\n"
    for role, text in logs.items():
        (folder / "logs").mkdir(exist_ok=True)
        (folder / "logs" / f"{role}.log").write_text(text)


def _record_failure(status: RunStatus, file: Path) -> None:
    """Marks the summary as failed, since the trainer records only the failures that it sees itself."""
    known = {"steps": status.step or 0, "eval_before": status.eval_before, "eval_after": None}
    written = json.loads(file.read_text()) if file.exists() else {}
    summary = known | written | {"status": "Failed", "message": status.message}
    file.write_text(json.dumps(summary, indent=2) + "\n")
