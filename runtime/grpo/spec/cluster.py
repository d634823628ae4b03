"""The fields that say how a run lives on a cluster."""

from pydantic import Field

from grpo.spec.base import Section


class Storage(Section):
    size: str | None = None
    """The size of the outputs' volume."""
    class_name: str | None = None
    """Its storage class."""
    existing_claim: str | None = None
    """A claim of your own to use instead."""


class ClusterFields(Section):
    storage: Storage = Storage()
    """The volume that holds the outputs."""
    backoff_limit: int = Field(3, ge=0)
    """How many crashed roles are restarted before the run fails. `grpo run` honours it too."""
