"""Lays samples end to end, with no padding and with each group's prompt only once.

A pack holds first every shared prefix (a prompt without its last token), and then every sample's own
part (that last token, and the completion without its last). So each position of an own part predicts one
trained token, and the trained positions are simply the end of the pack:

    tokens    p0 p1 | p2 a0 a1 | p2 b0
    targets         | a0 a1 a2 | b0 b1

A prefix attends to itself, and an own part to its prefix and itself.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike


class Episode(NamedTuple):
    """One sample, as the loss needs it."""

    prompt_ids: list[int]
    token_ids: list[int]
    logprobs: list[float]
    advantage: float
    weight: float
    """Of each of its tokens in the step's loss."""


@dataclass(frozen=True)
class Segments:
    """Which tokens attend to which: segment i's queries are the last of its keys."""

    key_index: torch.Tensor
    """The pack's positions that make up each segment's keys, one segment after another."""
    query_starts: torch.Tensor
    key_starts: torch.Tensor
    longest: int


@dataclass(frozen=True)
class Pack:
    input_ids: torch.Tensor
    position_ids: torch.Tensor
    segments: Segments
    targets: torch.Tensor
    sampler_logprobs: torch.Tensor
    advantages: torch.Tensor
    weights: torch.Tensor


def micro_batches(episodes: Iterable[Episode], max_tokens: int) -> Iterator[list[Episode]]:
    """Cut in order, so that groups stay together. An episode longer than `max_tokens` goes alone."""
    batch: list[Episode] = []
    tokens = 0
    for episode in episodes:
        own, prefix = len(episode.token_ids), len(episode.prompt_ids) - 1
        added = own if batch and batch[-1].prompt_ids == episode.prompt_ids else own + prefix
        if batch and tokens + added > max_tokens:
            yield batch
            batch, tokens, added = [], 0, own + prefix
        batch.append(episode)
        tokens += added
    if batch:
        yield batch


def pack(episodes: list[Episode], device: torch.device) -> Pack:
    groups = [
        (prompt, list(group)) for prompt, group in itertools.groupby(episodes, lambda each: each.prompt_ids)
    ]
    tokens: list[int] = []
    positions, keys = [], []

    def add(segment: list[int], prefix: np.ndarray) -> np.ndarray:
        places = np.arange(len(tokens), len(tokens) + len(segment))
        if segment:
            tokens.extend(segment)
            positions.append(np.arange(len(prefix), len(prefix) + len(segment)))
            keys.append(np.concatenate([prefix, places]))
        return places

    prefixes = [add(prompt[:-1], np.arange(0)) for prompt, _ in groups]
    for (prompt, group), prefix in zip(groups, prefixes, strict=True):
        for episode in group:
            add([prompt[-1], *episode.token_ids[:-1]], prefix)

    def tensor(values: ArrayLike, dtype: type) -> torch.Tensor:
        host = torch.from_numpy(np.asarray(values, dtype=dtype))
        # From pinned memory the copy joins the GPU's queue, and the host goes on to the next pack.
        return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host

    lengths = [len(each.token_ids) for each in episodes]
    return Pack(
        input_ids=tensor(tokens, np.int64),
        position_ids=tensor(np.concatenate(positions), np.int64),
        segments=Segments(
            key_index=tensor(np.concatenate(keys), np.int64),
            query_starts=tensor(np.cumsum([0, *map(len, positions)]), np.int32),
            key_starts=tensor(np.cumsum([0, *map(len, keys)]), np.int32),
            longest=max(map(len, keys)),
        ),
        targets=tensor(np.concatenate([each.token_ids for each in episodes]), np.int64),
        sampler_logprobs=tensor(np.concatenate([each.logprobs for each in episodes]), np.float32),
        advantages=tensor(np.repeat([each.advantage for each in episodes], lengths), np.float32),
        weights=tensor(np.repeat([each.weight for each in episodes], lengths), np.float32),
    )
