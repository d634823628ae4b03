"""How the operator is installed. The chart writes these as JSON."""

from importlib.metadata import version

from pydantic import Field

from grpo.spec.base import Section
from grpo.spec.pods import Pods
from grpo.spec.status import Images
from grpo_operator.objects import Object

_VERSION = version("grpo-operator")


class Settings(Section):
    watch_namespaces: list[str] = Field([])
    """Empty, all of them."""
    images: Images = Images(cpu=f"grpo-runtime-cpu:{_VERSION}", gpu=f"grpo-runtime-gpu:{_VERSION}")
    pod_defaults: Pods = Pods()
    """What each run's own `pods` are laid over."""
    user_id: int | None = 10001
    """The user and group of every pod. None leaves it to the cluster, as OpenShift wants."""
    operator_peer: Object = Field(
        {
            "namespaceSelector": {},
            "podSelector": {"matchLabels": {"app.kubernetes.io/name": "grpo-operator"}},
        }
    )
    """The operator, as a NetworkPolicy names it."""
    monitoring_peers: list[Object] = Field([])
    """Who else may reach the roles' ports."""
