"""Verifies the shards of a checkpoint, and reads a rank's rows from them."""

import functools
import json
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from grpo.models.ranks import Ranks
from grpo.plumbing.errors import FatalError
from grpo.plumbing.progress import note_progress
from grpo.trainer.learning.adamw import SCALES, unpacked_rows
from grpo.trainer.learning.optimizer import PARTS, Optimizer
from grpo.trainer.learning.shards import checksum, manifest


def verify(folder: Path, shard: int) -> None:
    """Raise if any of a shard's files is missing or damaged."""
    checksums = json.loads(manifest(folder, shard).read_bytes())
    if lacking := set(PARTS) - {name.partition(".")[0] for name in checksums}:
        raise ValueError(f"{manifest(folder, shard).name} lists no {min(lacking)}")
    for name, expected in checksums.items():
        if checksum(folder / name) != expected:
            raise ValueError(f"{name} has the wrong checksum")


def read(folder: Path, optimizer: Optimizer, ranks: Ranks, weights_only: bool) -> None:
    """Load this rank's rows from a checkpoint, which any number of ranks may have written."""
    state = json.loads((folder / "state.json").read_bytes())
    count = state["ranks"]

    @functools.cache
    def mapped(part: str, shard: int) -> dict[str, Tensor]:
        """The files are mapped into memory, so only the rows that are used are read."""
        files = (
            name for name in json.loads(manifest(folder, shard).read_bytes()) if name.startswith(f"{part}.")
        )
        return {key: tensor for name in files for key, tensor in load_file(folder / name).items()}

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
    optimizer.go_on_after(0 if weights_only else state["updates"])
