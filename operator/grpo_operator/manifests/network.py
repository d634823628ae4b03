"""How a run's pods find each other, and who else may reach them."""

from grpo.spec.plan import PORTS, Role
from grpo_operator.manifests.run import Run
from grpo_operator.names import ROLE_LABEL
from grpo_operator.objects import Object


def services(run: Run) -> list[Object]:
    names, port = run.names, PORTS[Role.ROLLOUT]
    rollout = {
        "selector": names.selector | {ROLE_LABEL: Role.ROLLOUT.value},
        "ports": [{"name": "http", "port": port, "targetPort": port, "protocol": "TCP"}],
    }
    # NCCL's peers look each other up by host name before any of them is ready.
    peers = {"selector": names.selector, "clusterIP": "None", "publishNotReadyAddresses": True}
    return [
        run.child("Service", names.rollout) | {"spec": rollout},
        run.child("Service", names.peers) | {"spec": peers},
    ]


def network_policy(run: Run) -> Object:
    def ports(*roles: Role) -> list[Object]:
        return [{"port": PORTS[role], "protocol": "TCP"} for role in roles]

    own_pods = {"podSelector": {"matchLabels": run.names.selector}}
    ingress = [
        {"from": [own_pods]},  # The run's own pods may use every port, since weight transfer picks its own.
        {"from": [run.settings.operator_peer], "ports": ports(Role.ROLLOUT)},
    ]
    if run.settings.monitoring_peers:
        ingress.append(
            {
                "from": run.settings.monitoring_peers,
                "ports": ports(*(each for each in Role if each != Role.SANDBOX)),
            }
        )
    spec = own_pods | {"policyTypes": ["Ingress"], "ingress": ingress}
    return run.child("NetworkPolicy", run.names.peers, "networking.k8s.io/v1") | {"spec": spec}
