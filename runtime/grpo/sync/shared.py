"""`shared`: the replica's weights are mapped into the trainer by CUDA IPC, and a sync is a copy on the GPU."""

import base64
import pickle
from collections.abc import Mapping

import torch
from torch.multiprocessing.reductions import rebuild_cuda_tensor, reduce_tensor

from grpo.inference.client import ReplicaControl
from grpo.rollout.messages import Version
from grpo.sync.link import Link, Weights


def export(views: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """The replica's end."""
    return {
        name: base64.b64encode(pickle.dumps(reduce_tensor(view)[1])).decode() for name, view in views.items()
    }


class SharedLink(Link):
    def __init__(self, replica: ReplicaControl, weights: Weights) -> None:
        super().__init__(replica, weights)
        [handles] = replica.call_workers("grpo_share_weights")
        targets = [
            (weights.aliases.get(name, name), rebuild_cuda_tensor(*pickle.loads(base64.b64decode(handle))))
            for name, handle in handles.items()
        ]
        known = set(weights.tensors)  # a tensor that only one side has is left for the proof to name
        self._targets = [(name, target) for name, target in targets if name in known]

    def send(self, version: Version) -> None:
        for name, target in self._targets:
            source = self.weights.tensors[name]
            target[: len(source)].copy_(source)  # vLLM pads the vocabulary
        torch.cuda.synchronize()
