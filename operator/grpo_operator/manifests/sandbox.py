"""Builds the pods that run code which the model wrote. They hold nothing of the run, and may connect to nothing."""

from grpo.spec.plan import PORTS, Pod, Role, Variable, plan
from grpo.spec.pods import NOT_IN_SANDBOX
from grpo_operator.manifests.run import Run
from grpo_operator.names import ROLE_LABEL
from grpo_operator.objects import Object, digest

FIRST_USER, USERS = 20_000, 40_000


def addresses(run: Run) -> str:
    port, names = PORTS[Role.SANDBOX], run.names
    return " ".join(
        f"http://{names.pod(each.name)}.{names.peers}:{port}" for each in plan(run.spec).sandboxes
    )


def allowed(settings: Object) -> Object:
    return {name: value for name, value in settings.items() if name not in NOT_IN_SANDBOX}


def environment() -> list[Object]:
    return [
        {"name": Variable.HOST.value, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": Variable.ERROR_FILE.value, "value": "/dev/termination-log"},
        {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
    ]


def user_of(run: Run, pod: Pod) -> int | None:
    """The kernel limits processes by user, across a whole node, so each pod has a user of its own."""
    own = int(digest([run.resource["metadata"].get("namespace"), run.names.pod(pod.name)])[:8], 16)
    return None if run.settings.user_id is None else FIRST_USER + own % USERS


def network_policies(run: Run) -> list[Object]:
    selector = {"matchLabels": run.names.selector | {ROLE_LABEL: Role.SANDBOX.value}}
    policy = run.child("NetworkPolicy", run.names.sandbox, "networking.k8s.io/v1")
    return [policy | {"spec": {"podSelector": selector, "policyTypes": ["Egress"]}}] if addresses(run) else []
