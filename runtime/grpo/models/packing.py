"""Lays samples end to end, with no padding and with each group's prompt only once.

A pack holds first every shared prefix (a prompt without its last token), and then every sample's own
part (that last token, and the completion without its last). So each position of an own part predicts one
token of the completion, and is trained if the model wrote that token:

    tokens    p0 p1 | p2 a0 a1 | p2 b0
    targets         | a0 a1 a2 | b0 b1

A prefix attends to itself, and an own part to its prefix and itself.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike


class Episode(NamedTuple):
    """One sample, with everything that the loss needs to know about it."""

    prompt_ids: list[int]
    token_ids: list[int]
    logprobs: list[float] | None
    advantage: float | list[float]
    weight: float
    """The weight that each of its trained tokens has in the update's loss."""
    temperature: float = 1
    observed: Sequence[tuple[int, int]] = ()
    reference_logprobs: list[float] | None = None
    version: int = -1


FILLER = Episode([0], [0], None, 0, 0)
"""A rank that has run out of work trains on this episode, because all ranks must make the same number of passes."""


@dataclass(frozen=True)
class Segments:
    """Says which tokens attend to which. A segment's queries are the last of its keys."""

    key_index: torch.Tensor
    """The pack's positions that make up each segment's keys, one segment after another."""
    query_starts: torch.Tensor
    key_starts: torch.Tensor
    longest: int


@dataclass
class Pack:
    input_ids: torch.Tensor
    position_ids: torch.Tensor
    segments: Segments
    trained: torch.Tensor
    """The positions that predict a trained token. Each field below has one entry for each of these positions."""
    targets: torch.Tensor
    temperatures: torch.Tensor
    sampler_logprobs: torch.Tensor
    """An entry is NaN if the sampler gave no logprob."""
    advantages: torch.Tensor
    weights: torch.Tensor
    versions: torch.Tensor
    sequences: torch.Tensor
    """The index of the episode that each token belongs to."""
    reference_logprobs: torch.Tensor | None
    trainer_logprobs: torch.Tensor | None = None
    """The trainer's logprobs from before the batch's first update. They are set only if it has several updates."""

    def sequence_sums(self, values: torch.Tensor) -> torch.Tensor:
        """Give each token the sum of `values` over its episode."""
        return torch.zeros_like(values).index_add(0, self.sequences, values)[self.sequences]

    def sequence_means(self, values: torch.Tensor) -> torch.Tensor:
        return self.sequence_sums(values) / self.sequence_sums(torch.ones_like(values))


def micro_batches_by_rank(episodes: list[Episode], max_tokens: int, ranks: int) -> list[list[list[Episode]]]:
    """Return each rank's micro-batches.

    Each rank gets a consecutive run of episodes with an equal share of the tokens, so most groups stay together.
    """
    if ranks == 1:
        return [micro_batches(episodes, max_tokens)]
    costs = np.array([len(each.token_ids) for each in episodes])
    costs += [
        len(b.prompt_ids) * (a.prompt_ids != b.prompt_ids) for a, b in itertools.pairwise([FILLER, *episodes])
    ]
    owners = (costs.cumsum() - costs / 2) * ranks // costs.sum()
    shares = [
        micro_batches(list(itertools.compress(episodes, owners == each)), max_tokens) for each in range(ranks)
    ]
    passes = max(map(len, shares))
    return [share + [[FILLER]] * (passes - len(share)) for share in shares]


def micro_batches(episodes: list[Episode], max_tokens: int) -> list[list[Episode]]:
    """Cut the episodes into as few micro-batches as `max_tokens` allows, and make them even in size.

    They are made even because on a GPU a small remainder takes almost as long as a full micro-batch.
    """

    def count(limit: int) -> int:
        return len(list(_cut(episodes, limit)))

    if (fewest := count(max_tokens)) > 1:
        max_tokens = bisect.bisect_left(range(max_tokens), True, key=lambda limit: count(limit) <= fewest)
    return list(_cut(episodes, max_tokens))


def _cut(episodes: list[Episode], max_tokens: int) -> Iterator[list[Episode]]:
    """Cut the episodes in order, so that groups stay together. An episode over `max_tokens` goes alone."""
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
    trained, targets = [], []
    for (prompt, group), prefix in zip(groups, prefixes, strict=True):
        for episode in group:
            written = np.ones(len(episode.token_ids), bool)
            for start, end in episode.observed:
                written[start:end] = False
            trained.append(add([prompt[-1], *episode.token_ids[:-1]], prefix)[written])
            targets.append(np.asarray(episode.token_ids)[written])

    def tensor(values: ArrayLike, dtype: type) -> torch.Tensor:
        host = torch.from_numpy(np.asarray(values, dtype=dtype))
        # A copy from pinned memory is queued on the GPU, so the host can go on to the next pack.
        return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host

    def by_token(values: Iterable[ArrayLike | None], dtype: type = np.float32) -> torch.Tensor:
        """Give each trained token a value. Each episode supplies either one value, or one for each such token."""
        pairs = zip(values, trained, strict=True)
        return tensor(
            np.concatenate([np.broadcast_to(np.asarray(each, dtype), len(own)) for each, own in pairs]), dtype
        )

    references = [each.reference_logprobs for each in episodes]
    return Pack(
        input_ids=tensor(tokens, np.int64),
        position_ids=tensor(np.concatenate(positions), np.int64),
        segments=Segments(
            key_index=tensor(np.concatenate(keys), np.int64),
            query_starts=tensor(np.cumsum([0, *map(len, positions)]), np.int32),
            key_starts=tensor(np.cumsum([0, *map(len, keys)]), np.int32),
            longest=max(map(len, keys)),
        ),
        trained=by_token(trained, np.int64),
        targets=by_token(targets, np.int64),
        temperatures=by_token(each.temperature for each in episodes),
        sampler_logprobs=by_token(each.logprobs for each in episodes),
        advantages=by_token(each.advantage for each in episodes),
        weights=by_token(each.weight for each in episodes),
        versions=by_token((each.version for each in episodes), np.int32),
        sequences=by_token(range(len(episodes)), np.int64),
        reference_logprobs=by_token(references) if all(references) else None,
    )
