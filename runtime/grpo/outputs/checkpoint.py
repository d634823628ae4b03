"""What a checkpoint's folder holds, and the checks of it that need no PyTorch."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, Field

from grpo.outputs.files import require_format
from grpo.plumbing.progress import note_progress
from grpo.spec.training import Images, Lora

FORMAT = 2
"""Format 1 has a single file for each part of a shard, only fp32 moments, and no critic. The same code reads both."""

STATE, ORIGIN, SOLVED, PLACES = "state.json", "origin.json", "solved.json", "places.json"
CRITIC = "critic"
"""A run's critic is in this folder of the checkpoint, which is laid out like a checkpoint itself."""
MOMENTS = ("exp_avg", "exp_avg_sq")
PARTS = ("weights", *MOMENTS)
"""The optimizer keeps these parts for each trained tensor."""

DAMAGE = (AttributeError, KeyError, OSError, TypeError, ValueError)


class State(BaseModel):
    """The contents of `state.json`. The places in the schedule and, by default, in the data follow from `step`."""

    format: int = FORMAT
    step: int = 0
    updates: int = 0
    ranks: int = Field(1, ge=1)
    """The number of shards, which is that of the ranks over which one copy of the model was sharded."""
    journal_sizes: dict[str, int] = {}
    critic: str | None = None
    """If the checkpoint has a critic, this names the weights that it started from."""


class Origin(BaseModel):
    """The contents of `origin.json`: what it takes to make a model of the weights, away from their run."""

    model: str
    """A name on the hub, or a folder's full path."""
    revision: str | None = None
    dtype: str
    lora: Lora | None = None
    images: Images | None = None
    """This is set if the run saw images. The tensors then have their names in the whole model."""
    chat_templates: dict[str, str | None] = {}
    """Each environment's chat template, in order of falling weight. None stands for the model's own."""
    facts: dict[str, str] = {}
    """What the model card says about the training."""


def read_state(folder: Path) -> State:
    """Returns a checkpoint's state, or raises a `ValueError` that says what is damaged."""
    try:
        stored = json.loads((folder / STATE).read_bytes())
        require_format(stored, FORMAT, folder)
        stored = {"critic": None} | stored
        return State.model_validate({name: stored[name] for name in State.model_fields})
    except DAMAGE as error:
        raise not_whole(folder, _first_line(error)) from None


def not_whole(folder: Path, fault: str) -> ValueError:
    return ValueError(f"{folder} is not a whole checkpoint: {fault}")


def manifest(folder: Path, shard: int) -> Path:
    """Returns the path of the file that lists a shard's files and their checksums. That file is written last."""
    return folder / f"files.{shard}.json"


def files_of(folder: Path, part: str, shard: int) -> list[Path]:
    names = json.loads(manifest(folder, shard).read_bytes())
    return [folder / name for name in names if name.startswith(f"{part}.")]


def first_fault(folder: Path, shards: Iterable[int], parts: Iterable[str] = PARTS) -> str | None:
    """Says what is wrong with the first missing or damaged file among these shards, if there is one."""
    try:
        for shard in shards:
            expected = json.loads(manifest(folder, shard).read_bytes())
            for part in parts:
                if not (files := files_of(folder, part, shard)):
                    return f"{manifest(folder, shard).name} lists no {part}"
                for file in files:
                    if checksum(file) != expected[file.name]:
                        return f"{file.name} has the wrong checksum"
    except DAMAGE as error:
        return _first_line(error)
    return None


def checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as stream:
        while block := stream.read(2**24):
            total = zlib.crc32(block, total)
            note_progress()
    return total


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
