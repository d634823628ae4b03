"""Wraps PyTorch's AdamW and the 8-bit one of bitsandbytes, so that their moments can be saved and restored."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from grpo.outputs.checkpoint import MOMENTS
from grpo.spec import SpecError

SCALES, LEVELS = ".scales", ".levels"
"""A quantized moment has two more tensors, named after it with these endings. Each of its bytes is the index of a
level, which is multiplied by the scale of the byte's block."""

BLOCK = 256


def unpacked_rows(tensors: Mapping[str, Tensor], name: str, start: int, end: int) -> Tensor:
    """Return some rows of a stored tensor in fp32, whether or not it is quantized."""
    rows = tensors[name][start:end]
    if name + SCALES not in tensors:
        return rows
    first, skipped = divmod(start * tensors[name][0].numel(), BLOCK)
    scales = tensors[name + SCALES][first : first + -(-(skipped + rows.numel()) // BLOCK)]
    each = scales.repeat_interleave(BLOCK)[skipped : skipped + rows.numel()].view(rows.shape)
    return tensors[name + LEVELS][rows.int()] * each


class AdamW:
    """Allocates its state at once, so that a lack of memory shows before the first step."""

    _optimizer: Any

    def __init__(self, masters: list[Tensor], weight_decay: float) -> None:
        self._optimizer = torch.optim.AdamW(masters, weight_decay=weight_decay, fused=True)
        for master in masters:
            moments = {moment: torch.zeros_like(master) for moment in MOMENTS}
            self._optimizer.state[master] = {"step": torch.zeros((), device=master.device), **moments}

    def step(self, rate: float) -> None:
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()

    def stored(self, master: Tensor, moment: str) -> dict[str, Tensor]:
        """Return the live tensors that hold a moment, by the endings of their names."""
        return {"": self._optimizer.state[master][moment]}

    def write(self, master: Tensor, moment: str, values: Tensor) -> None:
        self.stored(master, moment)[""].copy_(values)

    def set_updates(self, count: int) -> None:
        for state in self._optimizer.state.values():
            state["step"].fill_(count)


class AdamW8bit(AdamW):
    """Quantizes the moments in blocks, each with its own scale. Small tensors keep fp32 moments."""

    def __init__(self, masters: list[Tensor], weight_decay: float) -> None:
        try:
            import bitsandbytes
        except ImportError:
            raise SpecError(
                "spec.training.optimizer: adamw_8bit needs grpo-operator's `8bit` extra"
            ) from None
        self._functions = bitsandbytes.functional
        masters = [master for master in masters if master.numel()]  # A rank's shard may be empty.
        self._optimizer = bitsandbytes.optim.AdamW8bit(masters, weight_decay=weight_decay)
        for index, master in enumerate(masters):
            self._optimizer.init_state(self._optimizer.param_groups[0], master, 0, index)

    def stored(self, master: Tensor, moment: str) -> dict[str, Tensor]:
        state, number = self._optimizer.state.get(master, {}), MOMENTS.index(moment) + 1
        tensors = {"": state.get(f"state{number}", master)}
        if f"absmax{number}" in state:
            tensors |= {SCALES: state[f"absmax{number}"], LEVELS: state[f"qmap{number}"]}
        return tensors

    def write(self, master: Tensor, moment: str, values: Tensor) -> None:
        stored = self.stored(master, moment)
        if SCALES in stored:
            values, found = self._functions.quantize_blockwise(values, stored[LEVELS], blocksize=BLOCK)
            stored[SCALES].copy_(found.absmax)
        stored[""].copy_(values.view_as(master))

    def set_updates(self, count: int) -> None:
        for state in self._optimizer.state.values():
            state["step"] = count
