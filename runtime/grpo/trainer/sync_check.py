"""What the trainer does instead of training when the spec has `checkSync`.

Each round adds noise to one layer, syncs, and samples from every replica. The replica's logprobs must have
moved away from those of the unchanged model, and to the trainer's. So this also catches what checksums cannot:
weights that arrive but are not used.
"""

import json
import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import torch

from grpo.errors import FatalError
from grpo.inference.client import Generation
from grpo.outputs import SYNC_CHECK, Outputs
from grpo.rollout.messages import Progress, Version
from grpo.spec import RunSpec
from grpo.sync.fleet import Fleet
from grpo.trainer.learner import Learner
from grpo.trainer.packing import Episode, pack

PROMPT_TOKENS = 40
"""More than a block of vLLM's prefix cache, so that a block from old weights would show."""

MAX_TOKENS = 32

MARGIN = 3
"""A replica must be this many times nearer to the trainer's logprobs than to the unchanged ones."""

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
    """And from those of the unchanged model."""


class SyncCheck:
    def __init__(
        self, spec: RunSpec, learner: Learner, fleet: Fleet, attempt: int, max_model_len: int
    ) -> None:
        self._learner, self._fleet, self._attempt = learner, fleet, attempt
        self._replicas = spec.inference.replicas
        tokens = min(spec.sampling.max_tokens, MAX_TOKENS)
        prompt = list(range(min(PROMPT_TOKENS, max_model_len - tokens)))
        self._request = Generation(prompt, 8, tokens, spec.sampling.temperature, seed=0)
        self._layers: dict[str, list[torch.Tensor]] = defaultdict(list)
        for name, master in learner.optimizer.state()["weights"].items():
            numbered = re.match(r".*?\.\d+(?=\.)", name)
            self._layers[numbered[0] if numbered else name].append(master)
        torch.manual_seed(spec.seed)

    def rounds(self, count: int) -> Iterator[Round]:
        self._fleet.sync(Version(self._attempt, 0), at_least=self._replicas)
        probe = [episode for episodes in self._sample().values() for episode in episodes]
        wanted = max(5 * MARGIN * _distance(probe, self._logprobs(probe)), 0.01)  # well over rounding
        layers = list(self._layers)
        for number in range(1, count + 1):
            # In turn, or spread evenly from the first to the last if they outnumber the rounds.
            layer = layers[(number - 1) * max(len(layers) - 1, count - 1) // max(count - 1, 1) % len(layers)]
            with self._perturbed(layer, probe, wanted):
                seconds = self._fleet.sync(Version(self._attempt, number), at_least=self._replicas)
                samples = self._sample()
                gaps = {name: _distance(each, self._logprobs(each)) for name, each in samples.items()}
            for name, episodes in samples.items():
                yield Round(
                    number, layer, name, seconds, gaps[name], _distance(episodes, self._logprobs(episodes))
                )

    @contextmanager
    def _perturbed(self, layer: str, probe: list[Episode], wanted: float) -> Iterator[None]:
        masters, before = self._layers[layer], self._logprobs(probe)
        saved = [master.clone() for master in masters]
        for doubling in range(-7, 7):
            for master, original in zip(masters, saved, strict=True):
                size = original.square().mean().sqrt().clamp(min=0.01) * 2**doubling
                master.copy_(original + size * torch.randn_like(original))
            self._learner.optimizer.refresh()
            if (self._logprobs(probe) - before).abs().mean() >= wanted:
                break
        yield
        torch._foreach_copy_(masters, saved)
        self._learner.optimizer.refresh()

    def _sample(self) -> dict[str, list[Episode]]:
        return {
            name: [
                Episode(self._request.prompt_ids, each.token_ids, each.logprobs, 0, 0) for each in completions
            ]
            for name, completions in self._fleet.sample_each(self._request).items()
        }

    @torch.no_grad()
    def _logprobs(self, episodes: list[Episode]) -> torch.Tensor:
        return self._learner.policy.logprobs(pack(episodes, self._learner.policy.device)).cpu()


def _distance(episodes: list[Episode], logprobs: torch.Tensor) -> float:
    return (
        (torch.tensor([value for each in episodes for value in each.logprobs]) - logprobs).abs().mean().item()
    )


def run(check: SyncCheck, count: int, outputs: Outputs, report: Callable[[Progress], None]) -> str:
    """Returns the result in one line, or raises at the first round that fails."""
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
