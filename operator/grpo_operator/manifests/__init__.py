"""Pure functions that build a run's Kubernetes objects. They can be imported without a Kubernetes client."""

from grpo.spec.plan import plan
from grpo_operator.manifests.claims import claims
from grpo_operator.manifests.network import network_policy, services
from grpo_operator.manifests.pod import role_pod
from grpo_operator.manifests.run import Run, spec_config
from grpo_operator.manifests.sandbox import network_policies
from grpo_operator.objects import Object


def fixtures(run: Run) -> list[Object]:
    """Returns the run's fixtures: the objects that its pods need, except for the token's Secret."""
    return [spec_config(run), network_policy(run), *network_policies(run), *services(run), *claims(run)]


def pods(run: Run, token_id: str = "") -> list[Object]:
    planned = [*plan(run.spec).pods, *plan(run.spec).sandboxes]
    return [role_pod(run, pod, len(planned), token_id) for pod in planned]
