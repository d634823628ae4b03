"""Cuts a batch into micro-batches, and packs each one's samples end to end, with no padding."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from grpo.models.experts import Experts
from grpo.models.forward.prefix_tree import Episode, lay_out, rotary_positions, without_long_prefixes

__all__ = [
    "FILLER",
    "LONG_PREFIX",
    "Episode",
    "Level",
    "Pack",
    "Segments",
    "micro_batches",
    "micro_batches_by_rank",
    "pack",
]


LONG_PREFIX = 1024
"""A prefix of fewer tokens is copied for each segment that follows it, which spares it a kernel of its own."""

FILLER = Episode([0], [0], None, 0, 0)
"""A rank that has run out of work trains on this episode, because all ranks must make the same number of passes."""


@dataclass(frozen=True)
class Level:
    """The segments to which equally many segments lead. They lie together, and a recurrence takes them at once."""

    lengths: list[int]
    starts: torch.Tensor
    """Where each segment starts within the level, and then where the last one ends."""
    parents: torch.Tensor
    """For each segment, the one in the level before that leads to it."""


class Levels:
    """This is no list or dataclass, since older PyTorch would look into those, and compile for one pack's lengths."""

    def __init__(self, levels: Iterable[Level]) -> None:
        self.each = list(levels)


@dataclass(frozen=True)
class Keys:
    index: torch.Tensor
    """The pack's positions that make up each segment's keys, one segment after another."""
    starts: torch.Tensor
    blocks: torch.Tensor
    """Each four numbers are a range of queries and a range of keys that they all attend to as well. It stays on the
    host, and begins with an empty block, so that compiled code need not tell a pack without any apart."""

    @classmethod
    def of(cls, own: list[np.ndarray], blocks: list[list[int]], device: torch.device) -> "Keys":
        return cls(
            _tensor(np.concatenate(own), np.int64, device),
            _tensor(np.cumsum([0, *map(len, own)]), np.int32, device),
            torch.tensor([0] * 4 + [*itertools.chain(*blocks)]),
        )


@dataclass(frozen=True)
class Segments:
    """Says which tokens attend to which. A segment's queries are the last of its keys."""

    query_starts: torch.Tensor
    all: Keys
    near: Keys
    """These leave out the long prefixes, whose copies would take memory for each sample."""
    longest: int
    previous: torch.Tensor
    """For each position, the one before it in its sequence, or -1."""
    levels: Levels
    last_of: torch.Tensor
    """For each episode, the segment in which it ends."""
    window: int | None = None
    windowed: Keys | None = None
    """These leave out the keys that no query of a segment reaches through a sliding window of that size."""


@dataclass
class Pack:
    input_ids: torch.Tensor
    position_ids: torch.Tensor
    segments: Segments
    keys: list[tuple[np.ndarray, int]]
    """For each segment, the positions of its keys and the number of its queries."""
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
    rewards: torch.Tensor
    """The reward that a critic takes for each token's episode, or NaN."""
    reference_logprobs: torch.Tensor | None
    trainer_logprobs: torch.Tensor | None = None
    """The trainer's logprobs from before the batch's first update. They are set only if it has several updates."""
    routing: torch.Tensor | None = None
    """The sampler's experts for every position of the pack, by layer. They are -1 if the sampler did not say."""
    teacher: tuple[torch.Tensor, torch.Tensor] | None = None
    """The teacher's logprobs and its weight, which is 0 for an episode that has none."""
    values: torch.Tensor | None = None
    returns: torch.Tensor | None = None
    """These two are the critic's values from before the batch's first update, and what it should have said."""
    images: Sequence[tuple[bytes, np.ndarray]] = ()
    """Each image, with the pack's positions of its tokens."""
    rotary_positions: torch.Tensor | None = None
    """If an image lies in a grid, this takes the place of `position_ids`, with a row for each of three axes."""

    def segments_within(self, window: int | None) -> Segments:
        if not window:
            return self.segments
        reached = [keys[1 - window - queries :] for keys, queries in self.keys]
        return replace(self.segments, window=window, windowed=Keys.of(reached, [], self.input_ids.device))

    def as_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each whole episode as a row of positions, and the places of `trained` in the flattened rows.

        A row is padded on the right, where a causal model needs no mask to ignore it.
        """
        keys, starts, last = self.segments.all.index, self.segments.all.starts.long(), self.segments.last_of
        columns = torch.arange(self.segments.longest, device=keys.device)
        places = torch.minimum(starts[last, None] + columns, starts[last + 1, None] - 1)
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
    costs = np.array([each.length for each in episodes]) - _shared(episodes)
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

    cut: Callable[..., Iterator[list[Episode]]] = _cut_into_rows
    if packed:
        cut = functools.partial(_cut, shared=_shared(episodes))

    def count(limit: int) -> int:
        return len(list(cut(episodes, limit)))

    if (fewest := count(max_tokens)) > 1:
        max_tokens = bisect.bisect_left(range(max_tokens), True, key=lambda limit: count(limit) <= fewest)
    return list(cut(episodes, max_tokens))


def _shared(episodes: list[Episode]) -> list[int]:
    """For each episode, count the tokens that it does not add to a pack that ends with the one before it."""
    return [later.shared_with(earlier) for earlier, later in itertools.pairwise([FILLER, *episodes])]


def _cut(episodes: list[Episode], max_tokens: int, shared: list[int]) -> Iterator[list[Episode]]:
    """Cut the episodes in order, so that groups stay together. An episode over `max_tokens` goes alone."""
    batch: list[Episode] = []
    tokens = 0
    for episode, saved in zip(episodes, shared, strict=True):
        added = episode.length - (saved if batch else 0)
        if batch and tokens + added > max_tokens:
            yield batch
            batch, tokens, added = [], 0, episode.length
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
    segments, depths, paths = lay_out(episodes)
    keys = [paths[index][:end] for index, _, end in segments]
    previous = [np.append(-1, paths[index])[start:end] for index, start, end in segments]
    queries = [end - start for _, start, end in segments]
    last = {index: number for number, (index, _, _) in enumerate(segments)}

    def in_pack_order(by_episode: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([by_episode[index][start:end] for index, start, end in segments])

    trained, targets = [], []
    for episode, path in zip(episodes, paths, strict=True):
        written = np.ones(len(episode.token_ids), bool)
        for start, end in episode.observed:
            written[start:end] = False
        trained.append(path[-len(written) :][written])
        targets.append(np.asarray(episode.token_ids)[written])

    tensor = functools.partial(_tensor, device=device)

    def by_token(values: Iterable[ArrayLike | None], dtype: type = np.float32) -> torch.Tensor:
        """Give each trained token a value. Each episode supplies either one value, or one for each such token."""
        pairs = zip(values, trained, strict=True)
        return tensor(
            np.concatenate([np.broadcast_to(np.asarray(each, dtype), len(own)) for each, own in pairs]), dtype
        )

    teacher = None
    if any(each.teacher_logprobs for each in episodes):
        teacher = (
            by_token(each.teacher_logprobs or 0 for each in episodes),
            by_token(each.teacher_weight for each in episodes),
        )
    placed = [[image.placed for image in each.images] for each in episodes]
    rotary = None
    if any(image.columns for own in placed for image in own):
        by_episode = [
            rotary_positions(each.length, own).T for each, own in zip(episodes, placed, strict=True)
        ]
        rotary = tensor(in_pack_order(by_episode).T.copy(), np.int64)
    images = {
        (content, path[start], path[end - 1]): path[start:end]
        for episode, path in zip(episodes, paths, strict=True)
        for (_, start, end, _), content in episode.images
    }
    references = [each.reference_logprobs for each in episodes]
    tokens = [np.array(each.prompt_ids + each.token_ids) for each in episodes]
    routing = experts and in_pack_order([_routing(each, experts) for each in episodes])
    return Pack(
        input_ids=tensor(in_pack_order(tokens), np.int64),
        position_ids=tensor(np.concatenate([np.arange(start, end) for _, start, end in segments]), np.int64),
        segments=Segments(
            all=Keys.of(keys, [], device),
            near=Keys.of(*without_long_prefixes(keys, queries, LONG_PREFIX), device),
            query_starts=tensor(np.cumsum([0, *queries]), np.int32),
            longest=max(map(len, keys)),
            previous=tensor(np.concatenate(previous), np.int64),
            levels=Levels(
                Level(lengths, tensor(np.cumsum([0, *lengths]), np.int64), tensor(parents, np.int64))
                for lengths, parents in _levels(previous, depths)
            ),
            last_of=tensor([last[index] for index in range(len(episodes))], np.int64),
        ),
        keys=list(zip(keys, queries, strict=True)),
        trained=by_token(trained, np.int64),
        targets=by_token(targets, np.int64),
        temperatures=by_token(each.temperature for each in episodes),
        sampler_logprobs=by_token(each.logprobs for each in episodes),
        advantages=by_token(each.advantage for each in episodes),
        weights=by_token(each.weight for each in episodes),
        versions=by_token((each.version for each in episodes), np.int32),
        sequences=by_token(range(len(episodes)), np.int64),
        reference_logprobs=by_token(references) if all(references) else None,
        routing=None if routing is None else tensor(routing, np.int32),
        teacher=teacher,
        images=[(content, places) for (content, *_), places in images.items()],
        rotary_positions=rotary,
        rewards=by_token(each.reward for each in episodes),
    )


def _tensor(values: ArrayLike, dtype: type, device: torch.device) -> torch.Tensor:
    host = torch.from_numpy(np.asarray(values, dtype=dtype))
    # A copy from pinned memory is queued on the GPU, so the host can go on to the next pack.
    return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host


def _levels(previous: list[np.ndarray], depths: list[int]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the lengths and parents of each level's segments, given what comes before each of their positions."""
    starts = np.zeros(1)
    for _, level in itertools.groupby(zip(previous, depths, strict=True), key=lambda pair: pair[1]):
        lengths, before = zip(*((len(own), own[0]) for own, _ in level), strict=True)
        yield list(lengths), np.searchsorted(starts[1:], np.array(before), side="right")
        starts = starts[-1] + np.cumsum([0, *lengths])


def _routing(episode: Episode, experts: Experts) -> np.ndarray:
    unknown = np.full((1, experts.layers, experts.chosen), -1, np.int16)
    parts = ((episode.prompt_routing, len(episode.prompt_ids) - 1), (episode.routing, len(episode.token_ids)))
    return np.concatenate([experts.decoded(own) if own else unknown.repeat(count, 0) for own, count in parts])
