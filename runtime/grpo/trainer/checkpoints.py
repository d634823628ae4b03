"""Checkpoints and the final model. A folder gets its name only once all of it is on disk."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoTokenizer

from grpo.outputs import Outputs, flush, require_format
from grpo.pretrained import Pretrained
from grpo.trainer.learner import Learner
from grpo.trainer.optimizer import Optimizer

FORMAT = 1


def save(outputs: Outputs, step: int, optimizer: Optimizer, journal_sizes: dict[str, int], keep: int) -> None:
    """The position in the data follows from `step`, so there is no cursor to store."""
    with _whole(outputs.checkpoint(step)) as folder:
        for part, tensors in optimizer.state().items():
            save_file(tensors, folder / f"{part}.safetensors")
        state = {"format": FORMAT, "step": step, "journal_sizes": journal_sizes}
        (folder / "state.json").write_text(json.dumps(state))
    for old in outputs.checkpoint_steps()[:-keep]:
        discard(outputs.checkpoint(old))


def restore(folder: Path, optimizer: Optimizer) -> dict[str, int]:
    """Returns the sizes that the journals had."""
    state = json.loads((folder / "state.json").read_bytes())
    require_format(state, FORMAT, folder)
    for part, tensors in optimizer.state().items():
        with safe_open(folder / f"{part}.safetensors", "pt") as file:
            for name, tensor in tensors.items():
                tensor.copy_(file.get_tensor(name))
    optimizer.restored(state["step"])
    return dict(state["journal_sizes"])


def save_final_model(outputs: Outputs, learner: Learner, source: Pretrained) -> None:
    """In the dtype that the samplers served. An adapter is saved alone, and then merged for good."""
    model = learner.policy.model
    if learner.adapter:
        with _whole(outputs.final_adapter) as folder:
            learner.adapter.peft_model.save_pretrained(folder, save_embedding_layers=False)
        model = learner.adapter.peft_model.merge_and_unload()
    with _whole(outputs.final_model) as folder:
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(source.name, revision=source.revision).save_pretrained(folder)


def discard(folder: Path) -> None:
    """Renamed first, so that a half-deleted folder never passes for a whole one."""
    hidden = folder.with_name(".discarded")
    shutil.rmtree(hidden, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(hidden))


@contextmanager
def _whole(folder: Path) -> Iterator[Path]:
    partial = folder.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    for file in partial.iterdir():
        file.chmod(partial.stat().st_mode & 0o666)  # safetensors makes files that only their owner can read
        flush(file)
    flush(partial)
    discard(folder)
    partial.rename(folder)
    flush(folder.parent)
