"""Lays a micro-batch's sequences out as a tree, in which what their prompts have in common occurs once.

An episode's prefix is its prompt without the last token. Its own part is that last token and the completion without
its last, so each of those positions predicts one token of the completion:

    tokens    p0 p1 | p2 a0 a1 | p2 b0
    targets         | a0 a1 a2 | b0 b1

A prefix may also run along an earlier episode's own part, as a branch of a conversation does. The tokens are cut into
segments wherever two episodes part. A segment attends to itself and to the segments that lead to it.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grpo.clients.messages import Placed


class Shown(NamedTuple):
    placed: Placed
    content: bytes


def rotary_positions(length: int, images: Sequence[Placed]) -> np.ndarray:
    """Return each token's position in time, height and width. An image in a grid takes only as many as its side."""
    positions = np.tile(np.arange(length), (3, 1))
    for _, start, end, columns in images:
        if columns:
            first, (row, column) = positions[0, start], np.divmod(np.arange(end - start), columns)
            positions[:, start:end] = first + np.stack([0 * row, row, column])
            positions[:, end:] -= end - start - max(row[-1] + 1, columns)
    return positions


class Episode(NamedTuple):
    """One sample, or one branch of it, with everything that the loss needs to know about it."""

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
    group: int | None = None
    """Episodes with the same number share any beginning that they have in common. Others share only a whole prefix."""
    teacher_logprobs: list[float] | None = None
    teacher_weight: float = 0
    reward: float | None = None
    """The reward from which a critic makes the advantages. Without one, the episode keeps its `advantage`."""
    images: Sequence[Shown] = ()

    @property
    def length(self) -> int:
        """The number of tokens that the model reads."""
        return len(self.prompt_ids) + len(self.token_ids) - 1

    def shared_with(self, earlier: "Episode") -> int:
        """Count the first tokens of the prefix that need not be computed again after `earlier`."""
        # Two images of one size have the same tokens, so sharing also ends where the images differ.
        differing = {each.placed for each in self.images} ^ {each.placed for each in earlier.images}
        return min([self._same_tokens(earlier), *(each.start for each in differing)])

    def _same_tokens(self, earlier: "Episode") -> int:
        if self.prompt_ids == earlier.prompt_ids:
            return len(self.prompt_ids) - 1
        if self.group is None or self.group != earlier.group:
            return 0
        size = min(len(self.prompt_ids) - 1, earlier.length)
        differs = np.not_equal(self.prompt_ids[:size], (earlier.prompt_ids + earlier.token_ids)[:size])
        return int(differs.argmax()) if differs.any() else size


class Segment(NamedTuple):
    episode: int
    """The episode whose tokens these are, from its position `start` up to `end`."""
    start: int
    end: int


class Tree(NamedTuple):
    segments: list[Segment]
    """The segments lie end to end in this order, which is that of their depth."""
    depths: list[int]
    paths: list[np.ndarray]
    """For each episode, where each of its positions lies."""


def lay_out(episodes: Sequence[Episode]) -> Tree:
    owners: list[np.ndarray] = []  # For each episode and position, the episode that brought that token.
    cuts: list[set[int]] = []
    for index, episode in enumerate(episodes):
        shared, donor = _longest_share(episodes, index)
        owners.append(np.full(episode.length, index))
        cuts.append({shared, len(episode.prompt_ids) - 1, episode.length})
        if shared:
            owners[index][:shared] = owners[donor][:shared]
            cuts[owners[donor][shared - 1]].add(shared)

    depth_after: dict[tuple[int, int], int] = {}
    found: list[tuple[int, Segment]] = []
    for index, own in enumerate(cuts):
        for start, end in itertools.pairwise(sorted(own)):
            depth = depth_after[owners[index][start - 1], start] if start else 0
            depth_after[index, end] = depth + 1
            found.append((depth, Segment(index, start, end)))
    found.sort()

    paths, size = [np.empty(each.length, np.int64) for each in episodes], 0
    for _, (index, start, end) in found:
        paths[index][start:end] = range(size, size := size + end - start)
    for index, own in enumerate(cuts):
        if shared := min(own):
            paths[index][:shared] = paths[owners[index][shared - 1]][:shared]
    return Tree([segment for _, segment in found], [depth for depth, _ in found], paths)


def without_long_prefixes(
    keys: list[np.ndarray], lengths: list[int], least: int
) -> tuple[list[np.ndarray], list[list[int]]]:
    """Take from each segment's keys the earlier segments that have at least `least` tokens. One stays if its copies
    have no more tokens than the segments that attend to them, since those copies cost less than a block does.

    Returns the other keys, and the blocks that make up for the missing ones: a range of queries, then one of keys.
    A segment of twice that length that begins a sequence is left no keys at all. It gets a causal block, which has
    the same range twice.
    """
    bounds = list(itertools.pairwise([0, *itertools.accumulate(lengths)]))
    near, blocks = list(keys), list[list[int]]()
    for first, end in (each for each in bounds if each[1] - each[0] >= least):
        after = [number for number, own in enumerate(keys) if bounds[number][0] >= end and first in own]
        if len(after) * (end - first) <= sum(lengths[number] for number in after):
            continue
        for number in after:
            (start, stop), at = bounds[number], near[number].searchsorted(first)
            near[number] = np.delete(near[number], slice(at, at + end - first))
            if blocks and blocks[-1][1:] == [start, first, end]:
                blocks[-1][1] = stop
            else:
                blocks.append([start, stop, first, end])
    causal = []
    for number, (first, end) in enumerate(bounds):
        if keys[number][0] == first and end - first >= 2 * least:
            near[number] = keys[number][:0]
            causal.append([first, end, first, end])
    return near, causal + blocks


def _longest_share(episodes: Sequence[Episode], index: int) -> tuple[int, int]:
    """Return how much of an episode's prefix an earlier one has, and which one that is."""
    own, best = episodes[index], (0, 0)
    for earlier in reversed(range(index)):
        best = max(best, (own.shared_with(episodes[earlier]), earlier))
        if best[0] == len(own.prompt_ids) - 1 or own.group is None or own.group != episodes[earlier].group:
            break
    return best
