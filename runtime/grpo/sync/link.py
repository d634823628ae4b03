"""Defines `Link`, which every sync mode implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from grpo.clients.messages import Version
from grpo.clients.replica import ReplicaControl
from grpo.spec import RunSpec
from grpo.spec.plan import Engine
from grpo.sync.transfer import Transfer


@dataclass(frozen=True)
class LinkOptions:
    """The facts about a run that a mode may need in order to reach the replicas."""

    spec: RunSpec
    engine: Engine
    workers: int
    """The number of a replica's worker processes, over all its data-parallel copies."""


class Link(ABC):
    """The trainer's end of a sync mode. It sends a version to all of a transfer's replicas at once."""

    proof_method = "grpo_fingerprints"
    """The method of a replica's workers that returns the checksums of their copy of the weights."""

    def __init__(self, options: LinkOptions) -> None:
        self.options = options

    def prepare(self, transfer: Transfer) -> None:  # noqa: B027
        """Do the part of the transfer that is possible while the replicas are still generating."""

    @abstractmethod
    def send(self, transfer: Transfer) -> None:
        """Bring the paused replicas' weights up to date."""

    def resume(self, replica: ReplicaControl, version: Version) -> None:
        """Let a replica generate again, once it has proved that it holds the right weights."""
        replica.resume(version)

    def adapters(self, replica: ReplicaControl) -> Sequence[Version]:
        """Return the adapters that this link has loaded into a replica, oldest first."""
        return ()

    def forget(self, replica: ReplicaControl) -> None:  # noqa: B027
        """Release whatever is held for a replica that has left."""
