"""Reads a run's logs from its pods, or from its volume once it has none."""

from collections.abc import Iterator

from grpo.cluster.download import reader
from grpo.cluster.kubectl import Kubectl
from grpo.plumbing.errors import RunError
from grpo.spec.plan import LEADING_ROLES, Role
from grpo.spec.status import RunStatus
from grpo_operator import pod_state
from grpo_operator.manifests.pod import OUTPUTS_PATH
from grpo_operator.names import CONTAINER, ROLE_LABEL, RUN_LABEL
from grpo_operator.objects import Object, name_of


def lines_on_cluster(
    kubectl: Kubectl, resource: Object, role: str | None, tail: int | None, follow: bool
) -> Iterator[str]:
    name, status = name_of(resource), RunStatus.model_validate(resource.get("status", {}))
    pods = kubectl.get("pods", f"--selector={RUN_LABEL}={name}")["items"]
    # A role that shares a GPU has no pod of its own, so pods are chosen by their commands.
    chosen = [
        pod
        for pod in pods
        if pod_state.phase_of(pod) != "Pending"
        and (role is None or role in pod["spec"]["containers"][0]["command"])
    ]
    if chosen:
        roles = ",".join(sorted(set(map(pod_state.role_of, chosen))))
        yield from _lines(
            kubectl,
            "logs",
            f"--selector={RUN_LABEL}={name},{ROLE_LABEL} in ({roles})",
            f"--container={CONTAINER}",
            f"--tail={-1 if tail is None else tail}",
            f"--follow={follow}",
            f"--max-log-requests={len(pods)}",
            "--prefix",
            "--ignore-errors",
        )
    elif status.outputs and status.step and role in (None, *LEADING_ROLES):
        leader = Role.EVALUATOR if "evaluateOnly" in resource["spec"] else Role.TRAINER
        command = ["tail", f"--lines={'+1' if tail is None else tail}", f"{OUTPUTS_PATH}/logs/{leader}.log"]
        with reader(kubectl, resource, status.outputs) as pod:
            yield from (f"[{leader}] {line}" for line in _lines(kubectl, "exec", pod, "--", *command))
    else:
        raise RunError(f"{name} has no {role or 'running'} pod: {status.message or 'it has no status yet'}")


def _lines(kubectl: Kubectl, *arguments: str) -> Iterator[str]:
    with kubectl.stream(*arguments) as output:
        yield from (line.decode(errors="replace").rstrip("\r\n") for line in output)
