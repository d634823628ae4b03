"""`shared`: the replica's weights are mapped into the trainer by CUDA IPC, and a sync is a copy on the GPU."""

import base64
import pickle
from collections.abc import Mapping

import torch
from torch.multiprocessing.reductions import rebuild_cuda_tensor, reduce_tensor

from grpo.inference.client import ReplicaControl
from grpo.sync.link import Weights


def export(views: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """The replica's end."""
    return {
        name: base64.b64encode(pickle.dumps(reduce_tensor(view)[1])).decode() for name, view in views.items()
    }


class SharedLink:
    def __init__(self, replica: ReplicaControl, weights: Weights) -> None:
        [handles] = replica.call_workers("grpo_share_weights")
        self._sources, self._targets = [], []
        for name, handle in handles.items():
            # A tensor that only one side has is left for the proof to name.
            if (source := weights.tensors.get(weights.aliases.get(name, name))) is not None:
                target = rebuild_cuda_tensor(*pickle.loads(base64.b64decode(handle)))
                self._sources.append(source)
                self._targets.append(target[: len(source)])  # vLLM pads the vocabulary

    def send(self) -> None:
        torch._foreach_copy_(self._targets, self._sources)
        torch.cuda.synchronize()
