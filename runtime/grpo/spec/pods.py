"""What a user may say about a run's pods. It is an allow-list: nothing here can loosen their security."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from grpo.spec.base import Section

DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
_QUANTITY = r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$"

RESERVED_KEYS = r"^(grpo[.]dev|kueue[.]x-k8s[.]io|container[.]apparmor[.]security[.]beta[.]kubernetes[.]io)/"
"""Labels and annotations that the operator sets, or that would switch a protection off."""

NOT_IN_SANDBOX = ("env", "envFrom", "volumes", "volumeMounts", "serviceAccountName", "shmSize")


def _quantity(value: Any) -> str:
    if not (isinstance(value, int | str) and re.fullmatch(_QUANTITY, str(value))):
        raise ValueError("must be a whole number or a quantity such as 500m or 20Gi")
    return str(value)


Quantity = Annotated[
    str,
    BeforeValidator(_quantity),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _QUANTITY}),
]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


class Choice(Section):
    """A section in which exactly one of the optional fields is set."""

    @classmethod
    def options(cls) -> dict[str, str]:
        return {
            name: field.alias or name for name, field in cls.model_fields.items() if field.default is None
        }

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(getattr(self, name) is not None for name in self.options()) != 1:
            raise ValueError(f"set exactly one of {', '.join(self.options().values())}")
        return self


class Reference(Section):
    name: ObjectName
    """An object in the run's namespace."""


class KeyReference(Reference):
    key: str = Field(min_length=1, max_length=253)
    """One of its keys."""
    optional: bool | None = None
    """Whether the pod may start without it."""


class ValueSource(Choice):
    secret_key_ref: KeyReference | None = None
    """A key of a Secret."""
    config_map_key_ref: KeyReference | None = None
    """A key of a ConfigMap."""


class EnvVar(Choice):
    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$", max_length=253)
    """The variable's name. Those that start with `GRPO_` are the operator's."""
    value: str | None = None
    """Its text."""
    value_from: ValueSource | None = None
    """Where its text is kept."""

    @field_validator("name")
    @classmethod
    def _not_ours(cls, name: str) -> str:
        if name.startswith("GRPO_"):
            raise ValueError("the operator sets the variables that start with GRPO_")
        return name


class EnvSource(Choice):
    secret_ref: Reference | None = None
    """A Secret, each key of which becomes a variable."""
    config_map_ref: Reference | None = None
    """A ConfigMap, each key of which becomes a variable."""


class Resources(Section):
    requests: dict[str, Quantity] = Field({}, max_length=16)
    """What the scheduler reserves."""
    limits: dict[str, Quantity] = Field({}, max_length=16)
    """What the container may use. `/dev/shm` counts against its memory."""


class Toleration(Section):
    key: str | None = None
    """The taint's key."""
    operator: Literal["Equal", "Exists"] | None = None
    """Whether the value has to match."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect."""
    toleration_seconds: int | None = None
    """How long the pod stays after a `NoExecute` taint appears."""


class ClaimSource(Section):
    claim_name: ObjectName
    """A PersistentVolumeClaim in the run's namespace."""
    read_only: bool | None = None
    """Whether to attach it read-only."""


class SecretSource(Section):
    secret_name: ObjectName
    """A Secret in the run's namespace."""


class EmptyDir(Section):
    medium: Literal["Memory"] | None = None
    """Set it to `Memory` for a RAM disk. Unset, the node's disk is used."""
    size_limit: Quantity | None = None
    """The most that it may hold."""


class Volume(Choice):
    name: str = Field(pattern=DNS_LABEL, max_length=63)
    """What `volumeMounts` calls it."""
    persistent_volume_claim: ClaimSource | None = None
    """A claim."""
    config_map: Reference | None = None
    """A ConfigMap, with a file for each key."""
    secret: SecretSource | None = None
    """A Secret, with a file for each key."""
    empty_dir: EmptyDir | None = None
    """Scratch space that ends with the pod."""


class VolumeMount(Section):
    name: str = Field(pattern=DNS_LABEL, max_length=63)
    """One of `volumes`."""
    mount_path: str = Field(pattern=r"^/", max_length=1024)
    """Where it appears. `/grpo`, `/tmp` and `/dev/shm` are taken."""
    sub_path: str | None = Field(None, max_length=1024)
    """A folder or file within the volume."""
    read_only: bool | None = None
    """Whether writing is refused."""


class PodSettings(Section):
    image: str | None = Field(None, pattern=r"^\S+$", max_length=1024)
    """Unset, the operator's GPU image for a pod with GPUs, and its CPU image for the others."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """When the image is pulled, as in a Kubernetes container."""
    image_pull_secrets: list[Reference] = Field([], max_length=16)
    """Secrets for a private registry."""
    resources: Resources | None = None
    """CPU, memory and devices. The GPUs of the trainer and of inference are added to these. If they say nothing of
    memory, `grpo submit` adds a request for what it estimates."""
    gpu_resource: str | None = Field(None, pattern=r"^[a-z0-9.-]+/[A-Za-z0-9_.-]+$", max_length=253)
    """What the cluster calls a GPU, such as `nvidia.com/mig-1g.10gb`. Unset, `nvidia.com/gpu`."""
    shm_size: Quantity | None = None
    """The size of `/dev/shm`, in memory. Unset, 8Gi for each GPU, or 1Gi without one."""
    node_selector: dict[str, str] = Field({}, max_length=64)
    """Labels that the node must have."""
    tolerations: list[Toleration] = Field([], max_length=64)
    """Taints that the node may have. A pod with GPUs tolerates the one named after `gpuResource`. All pods
    but the rollout API leave an unreachable or not-ready node after 30 s, unless you tolerate that taint here."""
    affinity: dict[str, Any] | None = None
    """The pod's affinity rules, as in a Kubernetes pod."""
    env: list[EnvVar] = Field([], max_length=128)
    """Variables, such as `HF_TOKEN` from a Secret."""
    env_from: list[EnvSource] = Field([], max_length=16)
    """Secrets and ConfigMaps that are read whole."""
    volumes: list[Volume] = Field([], max_length=32)
    """Volumes with your data, models or code."""
    volume_mounts: list[VolumeMount] = Field([], max_length=32)
    """Where those volumes are mounted in the container."""
    service_account_name: ObjectName | None = None
    """A ServiceAccount, used for its pull secrets and cloud identity. Its Kubernetes token is never mounted."""
    priority_class_name: ObjectName | None = None
    """The pod's PriorityClass."""
    runtime_class_name: ObjectName | None = None
    """Usually `nvidia`, where the default runtime does not expose GPUs."""
    termination_grace_period_seconds: int | None = Field(None, ge=1, le=86400)
    """How long the pod has to stop. Unset, 120 for the trainer, which writes a checkpoint, and 10 for the others."""
    labels: dict[str, str] = Field({}, max_length=32)
    """More labels for the pod."""
    annotations: dict[str, str] = Field({}, max_length=32)
    """More annotations for the pod."""

    @field_validator("labels", "annotations")
    @classmethod
    def _no_reserved_keys(cls, values: dict[str, str]) -> dict[str, str]:
        for key in values:
            if re.match(RESERVED_KEYS, key):
                raise ValueError(f"{key} is reserved")
        return values


class Pods(Section):
    all: PodSettings = PodSettings()
    """For every pod. A role's own settings add to its lists and mappings, and replace its other values."""
    rollout: PodSettings = PodSettings()
    """For the rollout API."""
    env: PodSettings = PodSettings()
    """For env workers, which read the data and run the rewards."""
    inference: PodSettings = PodSettings()
    """For inference replicas. One that shares the trainer's GPU lives in the trainer's pod instead."""
    scorer: PodSettings = PodSettings()
    """For the scorer, unless it shares the trainer's GPU."""
    trainer: PodSettings = PodSettings()
    """For the trainer, and for the evaluator that takes its place in `grpo eval`."""
    sandbox: PodSettings = PodSettings()
    """For the pods that run code which the model wrote. They get no variables, volumes or service account, not even
    those of `all`."""

    @field_validator("sandbox")
    @classmethod
    def _nothing_to_find(cls, settings: PodSettings) -> PodSettings:
        if given := [name for name in settings.model_dump(exclude_defaults=True) if name in NOT_IN_SANDBOX]:
            raise ValueError(f"{given[0]} would be open to code that the model wrote")
        return settings
