"""Samples many groups as one batch from a transformers model."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from grpo.clients.replica import Generation
from grpo.models.families import PACKED_TYPES
from grpo.models.forward.head import Head
from grpo.models.forward.prefix_tree import rotary_positions
from grpo.models.forward.routing import Routers
from grpo.models.vision.tower import Tower

GREEDY = 1e-6
"""This is used in place of a temperature of 0."""
UNCACHED_TOKENS = 2048
"""Without a cache, a forward pass takes this many tokens, since it holds the logits of them all."""


@dataclass
class SampledSequence:
    """One completion in progress. It has its own random numbers, so the rest of the batch does not change it."""

    request: Generation
    generator: random.Random
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stopped: bool = False
    routing: list[torch.Tensor] = field(default_factory=list)
    """The experts of the prompt, and then those of each token that has been read."""

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.token_ids) >= self.request.max_tokens


class _Reader:
    def __init__(self, model: Any, routers: Routers | None) -> None:
        self._model, self._routers = model, routers
        self.routing: list[torch.Tensor] = []
        """For each row of the last call, the experts of its new tokens. It is empty without routers."""

    def _routing(self, rows: int) -> Iterable[torch.Tensor]:
        return self._routers.own().cpu().unflatten(0, (rows, -1)) if self._routers else ()


class _Cached(_Reader):
    """Reads each prompt once, repeats its cache for the samples of its group, and then reads one token at a time."""

    def first_logits(self, prompts: list[list[int]]) -> torch.Tensor:
        width = max(map(len, prompts))
        ids = torch.tensor([[-1] * (width - len(each)) + each for each in prompts], device=self._model.device)
        self._mask = (ids >= 0).long()
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)
        logits, self._cache = self._forward(ids.clamp(min=0), positions, use_cache=True)
        self.routing = [row[-len(own) :] for row, own in zip(self._routing(len(ids)), prompts, strict=False)]
        return logits

    def next_logits(self, sequences: list[SampledSequence], rows: torch.Tensor) -> torch.Tensor:
        """`rows` has, for each sequence, its row in the previous call."""
        if rows.tolist() != list(range(len(self._mask))):
            self._cache.reorder_cache(rows)
        self._mask = torch.nn.functional.pad(self._mask[rows], (0, 1), value=1)
        ids = torch.tensor([sequence.token_ids[-1:] for sequence in sequences], device=rows.device)
        positions = self._mask.sum(1, keepdim=True) - 1
        logits, _ = self._forward(ids, positions, use_cache=True, past_key_values=self._cache)
        self.routing = list(self._routing(len(ids)))
        return logits

    def _forward(self, ids: torch.Tensor, positions: torch.Tensor, **inputs: Any) -> tuple[torch.Tensor, Any]:
        """Returns each row's last logits, and the cache."""
        output = self._model(
            ids, attention_mask=self._mask, position_ids=positions, logits_to_keep=1, **inputs
        )
        return output.logits[:, -1], output.past_key_values


class _Seeing(_Cached):
    """Reads prompts that may have images."""

    def __init__(
        self, model: Any, routers: Routers | None, tower: Tower, requests: Sequence[Generation]
    ) -> None:
        super().__init__(model, routers)
        self._tower, self._requests = tower, requests
        self._last: torch.Tensor | None = None
        """The positions of the last token that each row has read."""

    def next_logits(self, sequences: list[SampledSequence], rows: torch.Tensor) -> torch.Tensor:
        assert self._last is not None
        self._last = self._last[..., rows, :] + 1
        return super().next_logits(sequences, rows)

    def _forward(self, ids: torch.Tensor, positions: torch.Tensor, **inputs: Any) -> tuple[torch.Tensor, Any]:
        seen, width = None, ids.shape[1]
        if self._last is not None:
            positions = self._last
        else:
            rows = list(enumerate(self._requests, 1))
            seen = self._tower.see(
                ids,
                [
                    (each.pictures[name], np.arange(start, end) + number * width - len(each.prompt_ids))
                    for number, each in rows
                    for name, start, end, _ in each.images
                ],
            )
            if any(image.columns for each in self._requests for image in each.images):
                own = (rotary_positions(len(each.prompt_ids), each.images) for each in self._requests)
                padded = [np.pad(each, ((0, 0), (width - each.shape[1], 0))) for each in own]
                positions = torch.as_tensor(np.stack(padded, 1), device=ids.device)
            self._last = positions[..., -1:]
        output = self._tower.decode(ids, seen, attention_mask=self._mask, position_ids=positions, **inputs)
        logits = self._model.get_output_embeddings()(output.last_hidden_state[:, -1])
        return Head.of(self._model.config.get_text_config())(logits), output.past_key_values


class _Uncached(_Reader):
    """Reads each whole sequence again for every token. That is slow, but right for any causal model."""

    def first_logits(self, prompts: list[list[int]]) -> torch.Tensor:
        width, found = max(map(len, prompts)), []
        step, self.routing = max(UNCACHED_TOKENS // width, 1), []
        for some in (prompts[start : start + step] for start in range(0, len(prompts), step)):
            ids = torch.tensor(
                [each + each[-1:] * (width - len(each)) for each in some], device=self._model.device
            )
            logits = self._model(input_ids=ids, use_cache=False).logits
            found.append(logits[range(len(some)), [len(each) - 1 for each in some]])
            self.routing += [row[: len(own)] for row, own in zip(self._routing(len(ids)), some, strict=False)]
        return torch.cat(found)

    def next_logits(self, sequences: list[SampledSequence], rows: torch.Tensor) -> torch.Tensor:
        logits = self.first_logits([each.request.prompt_ids + each.token_ids for each in sequences])
        self.routing = [row[-1:].clone() for row in self.routing]
        return logits


def can_use_cache(model: Any) -> bool:
    """Whether padding on the left and repeating a cache's rows are right for this model. Only fp32 can show that."""
    if model.config.model_type in PACKED_TYPES:
        return True
    if model.dtype != torch.float32:
        return False
    first = model.config.get_text_config().vocab_size // 4
    requests = [
        Generation([first + n % 9 for n in range(size)], 2, 3 + size % 3, 1, size) for size in (2, 19)
    ]
    try:
        cached, whole = (
            [
                logprob
                for group in sample(model, requests, (), cached=each)
                for own in group
                for logprob in own.logprobs
            ]
            for each in (True, False)
        )
    except Exception:  # Each kind of cache fails in its own way.
        return False
    return torch.allclose(torch.tensor(cached), torch.tensor(whole), rtol=0, atol=2e-5)


@torch.inference_mode()
def sample(
    model: Any,
    requests: Sequence[Generation],
    stop_ids: Collection[int],
    decode: Callable[[list[int]], str] = str,
    cached: bool = True,
    routers: Routers | None = None,
    tower: Tower | None = None,
) -> list[list[SampledSequence]]:
    """Sample a group of completions for each request. `decode` is needed only for stop strings."""
    groups = [
        [SampledSequence(each, random.Random(each.seed + index)) for index in range(each.size)]
        for each in requests
    ]
    reader = _Cached(model, routers) if cached else _Uncached(model, routers)
    if tower:
        reader = _Seeing(model, routers, tower, requests)
    rows = torch.tensor([row for row, group in enumerate(groups) for _ in group], device=model.device)
    logits = reader.first_logits([each.prompt_ids for each in requests])[rows]
    active = [sequence for group in groups for sequence in group]
    for group, routing in zip(groups, reader.routing, strict=False):
        for sequence in group:
            sequence.routing.append(routing)

    while True:
        _sample_next_token(active, logits, stop_ids)
        for sequence in active:
            if stop := sequence.request.stop:
                # A character has at most 4 bytes and a token at least 1, so a stop string fits in this tail.
                tail = decode(sequence.token_ids[-4 * max(map(len, stop)) :])
                sequence.stopped |= any(each in tail for each in stop)
        going = [index for index, sequence in enumerate(active) if not sequence.finished]
        if not going:
            return groups
        active = [active[index] for index in going]
        logits = reader.next_logits(active, rows[going])
        for sequence, routing in zip(active, reader.routing, strict=False):
            sequence.routing.append(routing)
        rows = torch.arange(len(active), device=model.device)


def _sample_next_token(
    sequences: list[SampledSequence], logits: torch.Tensor, stop_ids: Collection[int]
) -> None:
    temperatures = torch.tensor(
        [[sequence.request.temperature or GREEDY] for sequence in sequences], device=logits.device
    )
    logprobs = (logits.float() / temperatures).log_softmax(-1)
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    chances = cumulative.new_tensor([[sequence.generator.random()] for sequence in sequences])
    tokens = torch.searchsorted(cumulative, chances * cumulative[:, -1:], right=True)
    for sequence, [token], [logprob] in zip(
        sequences, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True
    ):
        sequence.token_ids.append(token)
        sequence.logprobs.append(logprob)
        sequence.stopped = token in stop_ids
