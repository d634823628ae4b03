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

from grpo.models.experts import Experts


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
    routing: bytes | None = None
    prompt_routing: bytes | None = None
    """These two are the sampler's experts for the episode's own part, and for its prefix."""

    @property
    def length(self) -> int:
        """The number of tokens that the model reads."""
        return len(self.prompt_ids) + len(self.token_ids) - 1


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
    previous: torch.Tensor
    """For each position, the one before it in its sequence, or -1."""
    prefix_of: torch.Tensor
    """For each episode, the segment that is its prefix, or -1. The episodes' own segments follow the prefixes."""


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
    routing: torch.Tensor | None = None
    """The sampler's experts for every position of the pack, by layer. They are -1 if the sampler did not say."""

    def as_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each whole episode as a row of positions, and the places of `trained` in the flattened rows.

        A row is padded on the right, where a causal model needs no mask to ignore it.
        """
        keys, starts = (
            self.segments.key_index,
            self.segments.key_starts[-len(self.segments.prefix_of) - 1 :].long(),
        )
        columns = torch.arange(self.segments.longest, device=keys.device)
        places = torch.minimum(starts[:-1, None] + columns, starts[1:, None] - 1)
        return keys[places], self.sequences * len(columns) + self.position_ids[self.trained]

    def sequence_sums(self, values: torch.Tensor) -> torch.Tensor:
        """Give each token the sum of `values` over its episode."""
        return torch.zeros_like(values).index_add(0, self.sequences, values)[self.sequences]

    def sequence_means(self, values: torch.Tensor) -> torch.Tensor:
        return self.sequence_sums(values) / self.sequence_sums(torch.ones_like(values))


def micro_batches_by_rank(
    episodes: list[Episode], max_tokens: int, ranks: int, packed: bool = True
) -> list[list[list[Episode]]]:
    """Return each rank's micro-batches.

    Each rank gets a consecutive run of episodes with an equal share of the tokens, so most groups stay together.
    """
    if not packed:  # Rows of like length need little padding, and taking turns gives the ranks equal work.
        by_length = sorted(episodes, key=lambda each: each.length)
        return _filled([micro_batches(by_length[each::ranks], max_tokens, packed) for each in range(ranks)])
    if ranks == 1:
        return [micro_batches(episodes, max_tokens)]
    costs = np.array([len(each.token_ids) for each in episodes])
    costs += [
        len(b.prompt_ids) * (a.prompt_ids != b.prompt_ids) for a, b in itertools.pairwise([FILLER, *episodes])
    ]
    owners = (costs.cumsum() - costs / 2) * ranks // costs.sum()
    owned = (list(itertools.compress(episodes, owners == each)) for each in range(ranks))
    return _filled([micro_batches(each, max_tokens) for each in owned])


def _filled(shares: list[list[list[Episode]]]) -> list[list[list[Episode]]]:
    passes = max(map(len, shares))
    return [share + [[FILLER]] * (passes - len(share)) for share in shares]


def micro_batches(episodes: list[Episode], max_tokens: int, packed: bool = True) -> list[list[Episode]]:
    """Cut the episodes into as few micro-batches as `max_tokens` allows, and make them even in size.

    They are made even because on a GPU a small remainder takes almost as long as a full micro-batch.
    """

    cut = _cut if packed else _cut_into_rows

    def count(limit: int) -> int:
        return len(list(cut(episodes, limit)))

    if (fewest := count(max_tokens)) > 1:
        max_tokens = bisect.bisect_left(range(max_tokens), True, key=lambda limit: count(limit) <= fewest)
    return list(cut(episodes, max_tokens))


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


def _cut_into_rows(episodes: list[Episode], max_tokens: int) -> Iterator[list[Episode]]:
    """Cut the episodes in order for the plain path, on which each takes as many tokens as the longest."""
    batch: list[Episode] = []
    width = 0
    for episode in episodes:
        if batch and max(width, episode.length) * (len(batch) + 1) > max_tokens:
            yield batch
            batch, width = [], 0
        batch.append(episode)
        width = max(width, episode.length)
    if batch:
        yield batch


def pack(episodes: list[Episode], device: torch.device, experts: Experts | None = None) -> Pack:
    """Lay out the episodes. With `experts`, the pack has their routing."""
    groups = [
        (prompt, list(group)) for prompt, group in itertools.groupby(episodes, lambda each: each.prompt_ids)
    ]
    tokens: list[int] = []
    positions, keys, previous = [], [], []

    def add(segment: list[int], prefix: np.ndarray) -> np.ndarray:
        places = np.arange(len(tokens), len(tokens) + len(segment))
        if segment:
            tokens.extend(segment)
            positions.append(np.arange(len(prefix), len(prefix) + len(segment)))
            keys.append(np.concatenate([prefix, places]))
            previous.append(np.concatenate([prefix[-1:] if len(prefix) else [-1], places[:-1]]))
        return places

    prefixes = [add(prompt[:-1], np.arange(0)) for prompt, _ in groups]
    numbers = np.cumsum([len(each) > 0 for each in prefixes]) - 1
    prefix_of = [
        number if len(prefix) else -1
        for number, prefix, (_, group) in zip(numbers, prefixes, groups, strict=True)
        for _ in group
    ]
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

    routing = None
    if experts:
        parts = [(group[0].prompt_routing, len(prompt) - 1) for prompt, group in groups]
        parts += [(each.routing, len(each.token_ids)) for each in episodes]
        unknown = np.full((1, experts.layers, experts.chosen), -1, np.int16)
        rows = [experts.decoded(own) if own else unknown.repeat(count, 0) for own, count in parts]
        routing = tensor(np.concatenate(rows), np.int32)

    references = [each.reference_logprobs for each in episodes]
    return Pack(
        input_ids=tensor(tokens, np.int64),
        position_ids=tensor(np.concatenate(positions), np.int64),
        segments=Segments(
            key_index=tensor(np.concatenate(keys), np.int64),
            query_starts=tensor(np.cumsum([0, *map(len, positions)]), np.int32),
            key_starts=tensor(np.cumsum([0, *map(len, keys)]), np.int32),
            longest=max(map(len, keys)),
            previous=tensor(np.concatenate(previous), np.int64),
            prefix_of=tensor(prefix_of, np.int64),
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
        routing=routing,
    )
