"""The checks with which a trainer chooses its way through a model. They are exact, so bf16 cannot hide a fault."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from grpo.models.forward.head import Head
from grpo.models.forward.packing import Episode

PROMPT, COMPLETION = 7, 6


def episodes_for(vocabulary: int) -> list[Episode]:
    """Returns two groups of two samples, with no token that is likely to be special."""
    drawn = torch.randint(
        vocabulary // 4, vocabulary * 3 // 4, (4, PROMPT + COMPLETION), generator=torch.Generator()
    )
    rows = drawn.tolist()
    return [Episode(rows[index // 2][:PROMPT], row[PROMPT:], None, 0, 0) for index, row in enumerate(rows)]


def has_head(model: Any, head: Head, forward: Callable[[], Tensor]) -> bool:
    """Whether the model's logits are `head` of a linear layer on its decoder's output.

    The layer's output is replaced by a ramp in fp32, so that any scaling or cap shows, whatever the weights are.
    """
    layer, seen = model.get_output_embeddings(), dict[str, Any]()
    if type(layer).forward is not torch.nn.Linear.forward or model.base_model is model:
        return False

    def ramp(_: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        values = torch.linspace(-200, 200, output.shape[-1], device=output.device).expand(output.shape)
        seen.update(given=inputs[0], ramp=values)
        return values.clone()

    def note(_: Any, __: Any, output: Any) -> None:
        seen["hidden"] = getattr(output, "last_hidden_state", None)

    with layer.register_forward_hook(ramp), model.base_model.register_forward_hook(note):
        logits = forward()
    if any(seen.get(name) is None for name in ("hidden", "given")) or logits.shape != seen["ramp"].shape:
        return False
    return torch.equal(seen["hidden"], seen["given"]) and torch.allclose(
        logits.float(), head(seen["ramp"]), rtol=1e-5
    )


def leaks(model: Any, logprobs: Callable[[], Tensor], visible: Tensor) -> bool:
    """Whether the last sample's first logprobs depend on a token outside `visible`, a mask over the model's input.

    A gradient that is not exactly zero there shows a layer that mixes tokens without knowing the samples apart.
    """
    with _captured_embeddings(model) as embeddings:
        values = logprobs()
    values[-COMPLETION : -COMPLETION // 2].sum().backward(inputs=embeddings[:1])
    gradient = embeddings[0].grad
    if gradient is None or gradient.shape[:2] != visible.shape:
        raise ValueError("its input embeddings cannot be followed")
    touched = gradient.flatten(2).ne(0).any(2)
    return bool((touched & ~visible).any() or not touched.any())


@contextlib.contextmanager
def _captured_embeddings(model: Any) -> Iterator[list[Tensor]]:
    found: list[Tensor] = []

    def capture(_: Any, __: Any, output: Tensor) -> Tensor:
        found.append(output.detach().requires_grad_())
        return found[-1].clone()

    with model.get_input_embeddings().register_forward_hook(capture), torch.enable_grad():
        yield found
