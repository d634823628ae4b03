"""Reads a rank's rows of the trained tensors, from a checkpoint or from weights of another kind."""

import functools
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from grpo.models.ranks import Ranks
from grpo.outputs.checkpoint import PARTS, files_of, read_state
from grpo.plumbing.errors import FatalError
from grpo.plumbing.progress import note_progress
from grpo.trainer.learning.adamw import SCALES, unpacked_rows
from grpo.trainer.learning.optimizer import Optimizer


def read(folder: Path, optimizer: Optimizer, ranks: Ranks, weights_only: bool) -> None:
    """Load this rank's rows from a checkpoint, which any number of ranks may have written."""
    state = read_state(folder)
    count = state.ranks

    @functools.cache
    def mapped(part: str, shard: int) -> dict[str, Tensor]:
        """The files are mapped into memory, so only the rows that are used are read."""
        return {key: each for file in files_of(folder, part, shard) for key, each in load_file(file).items()}

    def own_rows(part: str, name: str) -> Tensor:
        pieces = [mapped("weights", shard)[name] for shard in range(count)]
        start, end = ranks.own_rows(sum(map(len, pieces)))
        found = [pieces[0][:0]]
        for shard, size in enumerate(map(len, pieces)):
            if max(start, 0) < min(end, size):
                found.append(unpacked_rows(mapped(part, shard), name, max(start, 0), min(end, size)))
            start, end = start - size, end - size
        own = torch.cat(found)
        if own.shape != optimizer.masters[name].shape:
            raise FatalError(f"{folder} is of another model or adapter: {name} has another shape")
        return own

    if strange := mapped("weights", 0).keys() ^ optimizer.masters.keys():
        raise FatalError(f"{folder} is of another model or adapter: only one of the two has {min(strange)}")
    for part in PARTS[:1] if weights_only else PARTS:
        same_rows = mapped(part, ranks.shard_index) if count == ranks.shard_ranks else {}
        for name in optimizer.masters:
            live = optimizer.stored(part, name)
            if name + SCALES in live and name + SCALES in same_rows:  # Quantizing it again could change it.
                for key, tensor in live.items():
                    tensor.copy_(same_rows[key])
            else:
                optimizer.write(part, name, own_rows(part, name))
            note_progress()
    optimizer.go_on_after(0 if weights_only else state.updates)


def take(weights: Mapping[str, Tensor], folder: Path, optimizer: Optimizer, ranks: Ranks) -> None:
    """Load this rank's rows from whole tensors, which come from `folder`."""
    if strange := weights.keys() ^ optimizer.masters.keys():
        raise FatalError(f"{folder} is of another model or adapter: only one of the two has {min(strange)}")
    for name, master in optimizer.masters.items():
        whole = weights[name]
        if (own := whole[slice(*ranks.own_rows(len(whole)))]).shape != master.shape:
            raise FatalError(f"{folder} is of another model or adapter: {name} has another shape")
        optimizer.write("weights", name, own)
        note_progress()
    optimizer.go_on_after(0)
