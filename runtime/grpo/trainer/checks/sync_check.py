"""Tests the weight sync, which the trainer does instead of training when the spec has `checkSync`.

Each round adds noise to one layer, syncs, and samples from every replica. The replica's logprobs must have moved
away from those of the unchanged model and towards the trainer's. This also catches what checksums cannot: weights
that arrive but are not used.
"""

import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import torch

from grpo.clients.messages import Progress, Version
from grpo.models.forward.packing import Episode
from grpo.models.sizing.headers import is_in_another_tower
from grpo.models.tensors.names import layer_of
from grpo.outputs.folder import SYNC_CHECK, Outputs
from grpo.plumbing.errors import FatalError
from grpo.spec import RunSpec
from grpo.trainer.checks.probe import Probe, Samplers
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import RankGroup

MARGIN = 3
"""A replica must be this many times nearer to the trainer's logprobs than to the unchanged ones."""

_originals: dict[str, torch.Tensor] = {}
"""The original values of this rank's shards of the layer that currently has noise added."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Round:
    round: int
    layer: str
    replica: str
    sync_seconds: float
    gap: float
    """The mean distance of the replica's logprobs from the trainer's."""
    change: float
    """The mean distance of the replica's logprobs from those of the unchanged model."""


class SyncCheck:
    def __init__(
        self, spec: RunSpec, rank_group: RankGroup, replicas: Samplers, attempt: int, max_model_len: int
    ) -> None:
        self._rank_group, self._replicas, self._attempt = rank_group, replicas, attempt
        self._replica_count, self._gap_limit = spec.inference.replicas, spec.watchdog.logprob_gap
        self._probe = Probe(spec, rank_group, replicas, max_model_len)
        self._layers: dict[str, dict[str, float]] = defaultdict(dict)
        """For each layer, this holds the typical magnitude of the elements of each of its tensors."""
        for name, master in rank_group.learner.optimizer.masters.items():
            if not is_in_another_tower(
                name
            ):  # The probe has no image, so only the proof covers a vision tower.
                self._layers[layer_of(name)][name] = max(master.square().mean().sqrt().item(), 0.01)

    def rounds(self, count: int) -> Iterator[Round]:
        probe, layers = self._probe, list(self._layers)
        self._replicas.sync(Version(self._attempt, 0), at_least=self._replica_count)
        fixed = self._unchanged_samples()
        # The noise must move the logprobs far more than rounding does.
        wanted = max(5 * MARGIN * probe.gap(fixed), 0.01)
        for number in range(1, count + 1):
            # The layers are taken in turn. If there are more layers than rounds, they are picked evenly from first
            # to last.
            layer = layers[(number - 1) * max(len(layers) - 1, count - 1) // max(count - 1, 1) % len(layers)]
            self._replicas.make_way()
            with self._perturbed(layer, number, fixed, wanted):
                seconds = self._replicas.sync(Version(self._attempt, number), at_least=self._replica_count)
                samples = probe.sample()
                gaps = {name: probe.gap(each) for name, each in samples.items()}
            for name, episodes in samples.items():
                yield Round(number, layer, name, seconds, gaps[name], probe.gap(episodes))

    def _unchanged_samples(self) -> list[Episode]:
        """Sample before any change, and fail if a replica is already wrong: its error must not pass for rounding."""
        samples = self._probe.sample()
        for name, episodes in samples.items():
            if not (gap := self._probe.gap(episodes)) <= self._gap_limit:
                raise FatalError(
                    f"before any change, the logprobs of {name} are {gap:.2g} from the trainer's, over "
                    f"spec.watchdog.logprobGap of {self._gap_limit:g}: it computes another model with these weights"
                )
        return [episode for episodes in samples.values() for episode in episodes]

    @contextmanager
    def _perturbed(self, layer: str, seed: int, fixed: list[Episode], wanted: float) -> Iterator[None]:
        before = self._probe.logprobs(fixed)
        try:
            for doubling in range(-7, 7):
                self._rank_group.call(_set_noise, self._layers[layer], 2.0**doubling, seed)
                if (self._probe.logprobs(fixed) - before).abs().mean() >= wanted:
                    break
            # If the trainer shares the replica's tensors, the trials above have changed them without a sync. So the
            # noise is removed, and then added again in a way that only a sync can deliver.
            self._rank_group.call(_remove_noise)
            self._rank_group.call(
                _set_noise, self._layers[layer], 2.0**doubling, seed, including_shared=False
            )
            yield
        finally:
            self._rank_group.call(_remove_noise)


def _set_noise(
    learner: Learner, sizes: dict[str, float], scale: float, seed: int, including_shared: bool = True
) -> None:
    torch.manual_seed(seed * learner.ranks.count + learner.ranks.rank)
    for name, size in sizes.items():
        master = learner.optimizer.masters[name]
        if name not in _originals:
            _originals[name] = master.clone()
        torch.add(_originals[name], torch.randn_like(master), alpha=size * scale, out=master)
    learner.optimizer.refresh(including_shared)


def _remove_noise(learner: Learner) -> None:
    while _originals:
        name, original = _originals.popitem()
        learner.optimizer.masters[name].copy_(original)
    learner.optimizer.refresh()


def run(check: SyncCheck, count: int, outputs: Outputs, report: Callable[[Progress], None]) -> str:
    """Run the rounds and return a one-line result, or raise at the first round that fails."""
    rounds = []
    with (outputs.folder / SYNC_CHECK).open("w", buffering=1) as file:
        for result in check.rounds(count):
            print(json.dumps(asdict(result)), file=file)
            log.info("%s", result)
            if not MARGIN * result.gap < result.change:
                raise FatalError(
                    f"after a change to {result.layer}, the logprobs of {result.replica} are {result.gap:.2g} from "
                    f"the trainer's and {result.change:.2g} from the unchanged model's: "
                    "it does not use the synced weights"
                )
            rounds.append(result)
            report(Progress(phase="checking", step=result.round))
    seconds = [each.sync_seconds for each in rounds]
    return (
        f"{count} syncs passed in a median of {1000 * statistics.median(seconds):.0f} ms (at most "
        f"{1000 * max(seconds):.0f}); logprobs moved by at least {min(each.change for each in rounds):.2g} "
        f"and were at most {max(each.gap for each in rounds):.2g} from the trainer's"
    )
