"""What every mode has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass
from typing import Any

import torch

from grpo.errors import RunError
from grpo.inference.client import CONTROL_SECONDS, ReplicaControl
from grpo.rollout.messages import Version
from grpo.waiting import in_thread


@dataclass(frozen=True)
class Weights:
    """What a sync carries, in the samplers' dtype. A look-up gives the tensor as it is now."""

    tensors: Mapping[str, torch.Tensor]
    aliases: dict[str, str]
    """Further names of tied tensors."""


class Link(ABC):
    """The trainer's end of a mode, joined to one replica."""

    proof_method = "grpo_fingerprints"
    """Gives the checksums of the replica's side of `weights`."""

    def __init__(self, replica: ReplicaControl, weights: Weights) -> None:
        self.replica, self.weights = replica, weights

    def prepare(self, version: Version) -> None:  # noqa: B027
        """Do what can be done while the replica still generates."""

    @abstractmethod
    def send(self, version: Version) -> None:
        """Bring the paused replica's weights up to date."""


def together(what: str, *calls: Callable[[], Any], seconds: float = CONTROL_SECONDS) -> list[Any]:
    """Run both ends of a transfer. Either may block for good once the other fails, so neither is waited for then."""
    futures = [in_thread(call) for call in calls]
    done, pending = wait(futures, seconds, FIRST_EXCEPTION)
    results = [future.result() for future in futures if future in done]
    if pending:
        raise RunError(f"waited {seconds:g} s for {what}")
    return results
