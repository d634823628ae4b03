"""The fields for a run on a cluster. `grpo run` uses only `backoffLimit`, `acceptChanges` and `output`."""

from typing import Self

from pydantic import Field, model_validator

from grpo.spec.base import Section
from grpo.spec.pods import ObjectName, Pods, Quantity

_LONGEST = 2**31 - 1

MAX_BUNDLE_BYTES = 2**30


class Storage(Section):
    size: Quantity | None = None
    """The size of the outputs' volume. Unset, `grpo submit` estimates it from the model's config. Failing that, it
    follows from the parameter count in the model's name, such as `1.5B`, and without one it is 100Gi."""
    class_name: ObjectName | None = None
    """The storage class of every volume that the operator makes for the run."""
    existing_claim: ObjectName | None = None
    """A claim of your own for the outputs. The operator never changes or deletes it."""
    folder: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=253)
    """The outputs' folder on the volume. Unset, the run's name. A checkpoint there is resumed."""
    retain: bool = False
    """Whether the outputs' volume outlives the run. A new run of the same name then takes it over."""
    ledger_size: Quantity = "5Gi"
    """The size of the rollout API's volume."""
    model_cache_claim: ObjectName | None = None
    """A ReadWriteMany claim of your own for hub downloads, which pods and runs then share. Unset, the trainer
    caches on the outputs' volume and each inference replica on a volume of its own."""
    model_cache_size: Quantity | None = None
    """The size of such a replica's volume. Unset, it is found in the same way as `size`."""

    @model_validator(mode="after")
    def _size_is_for_our_volume(self) -> Self:
        if self.size is not None and self.existing_claim is not None:
            raise ValueError("size has no effect with existingClaim")
        return self


class Output(Section):
    url: str | None = Field(None, pattern=r"^[a-z][a-z0-9+]*://\S+$", max_length=2048)
    """An fsspec folder, such as `s3://bucket/run`, that gets a complete run's outputs except for its
    checkpoints. Credentials come from the trainer's environment."""
    merged_model: bool = True
    """If false, a LoRA run writes only its adapter, and not the whole model with the adapter merged in."""


class Bundle(Section):
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$", max_length=64)
    """The archive's checksum."""


class Lifecycle(Section):
    """The fields that govern a run's lifecycle. All of them may change on a live run."""

    suspend: bool = False
    """Saves a checkpoint and removes the pods, until it is false again."""
    backoff_limit: int = Field(3, ge=0, le=_LONGEST)
    """How many crashed roles are restarted before the run fails. The count starts again with each new checkpoint.
    `grpo run` honours it too."""
    active_deadline_seconds: int | None = Field(None, ge=1, le=_LONGEST)
    """Fails the run this long after its creation or last resume, waiting included."""
    startup_deadline_seconds: int = Field(1800, ge=1, le=86400)
    """How long a pod on a node may take to start its container. If you set it, it also bounds the time that a replica
    or the scorer may take to load its model, which otherwise goes on while it makes progress."""
    ttl_seconds_after_finished: int | None = Field(None, ge=0, le=_LONGEST)
    """Deletes the run this long after it finishes, and with it the outputs, unless `storage` keeps them."""
    accept_changes: str | None = Field(None, min_length=1, max_length=256)
    """Each new text here lets the run resume once although its experiment has changed. `--accept-changes` sets it
    to the time. On a cluster it restarts all pods, even those of a finished run."""


class ClusterFields(Lifecycle):
    storage: Storage = Storage()
    """The run's volumes."""
    output: Output = Output()
    """Which outputs are written, and where else they go."""
    bundle: Bundle | None = None
    """`grpo submit` sets this when it uploads an archive of the files that do not fit in `files`."""
    pods: Pods = Pods()
    """Images, resources, placement, variables and volumes, for each role."""
    queue_name: ObjectName | None = None
    """A Kueue LocalQueue, which admits the run's pods together."""
