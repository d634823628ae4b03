"""Warns early when a run cannot learn, or when its samplers do not compute what its trainer does."""

import statistics
from collections import deque
from typing import Any

from grpo.spec import RunSpec
from grpo.spec.status import Alarm

WINDOW = 3
"""A fault must show in this many steps in a row before it raises an alarm."""

MOSTLY_TRUNCATED = 0.95

PROBE_STEPS = 20
"""If no batch has had a sample from the trainer's current weights for this many steps, a probe measures the gap."""


class Alarms:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._recent: deque[dict[str, Any]] = deque(maxlen=WINDOW)
        self._gap, self._unmeasured = 0.0, 0

    def note_step(self, metrics: dict[str, Any]) -> None:
        self._recent.append(metrics)
        self._unmeasured += 1
        if metrics["fresh_logprob_diff"] is not None:
            self.note_gap(metrics["fresh_logprob_diff"])

    def note_gap(self, gap: float) -> None:
        self._gap, self._unmeasured = gap, 0

    @property
    def wants_probe(self) -> bool:
        return self._unmeasured >= PROBE_STEPS

    def raised(self) -> list[Alarm]:
        alarms = []
        if not self._gap <= (limit := self._spec.watchdog.logprob_gap):
            message = (
                f"on equal weights, a sampler's logprobs are {self._gap:.2g} from the trainer's, over "
                f"spec.watchdog.logprobGap of {limit:g}; run `grpo check-sync`"
            )
            alarms.append(Alarm(type="SamplerDrift", reason="LogprobGap", message=message))
        # A teacher has something to say about any sample, even one that was cut off.
        if len(self._recent) < WINDOW or any("teacher_kl" in each for each in self._recent):
            return alarms
        if statistics.fmean(each["truncated_fraction"] for each in self._recent) >= MOSTLY_TRUNCATED:
            message = (
                f"nearly every completion of the last {WINDOW} steps was cut off; raise "
                f"spec.sampling.maxTokens from {self._spec.sampling.max_tokens}, or ask for shorter answers"
            )
            alarms.append(Alarm(type="NotLearning", reason="Truncated", message=message))
        elif self._spec.sampling.group_size > 1 and all(
            each["no_spread_fraction"] == 1 for each in self._recent
        ):
            message = (
                f"in every group of the last {WINDOW} steps all rewards were equal, which teaches nothing; "
                "the task is too hard or too easy, or the reward does not see the answers"
            )
            alarms.append(Alarm(type="NotLearning", reason="NoSpread", message=message))
        return alarms
