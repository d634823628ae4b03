"""A run's outputs, summed up for a comparison or a report."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo.outputs.folder import EVAL, METRICS, Outputs, phase_seconds
from grpo.outputs.record import Change
from grpo.spec import RunSpec, SpecError

COLD_STEPS = 2
"""The number of first steps that are left out of steady figures, since they also compile and fill caches."""
TRAINED_NOTHING = "changed no weight, or its gradient was zero or not finite"


def trained_nothing(step: dict[str, Any]) -> bool:
    """Whether a step changed no weight, skipped an update or had no gradient.

    The gradient is checked too, since the optimizer's momentum moves the weights even in a step without one.
    """
    return 0 in (step["changed_tensors"], step.get("grad_norm")) or bool(step["skipped_updates"])


def paces(steps: list[dict[str, Any]], staleness: int) -> list[dict[str, float]]:
    """Returns the seconds per step and the tokens per second over each window of `staleness + 1` steps.

    A window's batches may be sampled together, so that only one of its steps waits. Single steps would mislead.
    """
    size = max(min(staleness + 1, len(steps)), 1)
    found = []
    for end in range(size, len(steps) + 1):
        seconds, tokens = (
            sum(step[name] for step in steps[end - size : end])
            for name in ("step_seconds", "completion_tokens")
        )
        found.append({"step_seconds": seconds / size, "tokens_per_second": tokens / seconds})
    return found


@dataclass(frozen=True)
class Results:
    outputs: Outputs
    spec: RunSpec
    summary: dict[str, Any]
    """The contents of `summary.json`, which are empty while the run goes on."""
    steps: list[dict[str, Any]]
    evaluations: list[dict[str, Any]]
    changes: Sequence[Change] = ()
    longest_prompt: int = 0

    @property
    def steady(self) -> list[dict[str, Any]]:
        return self.steps[COLD_STEPS:] or self.steps[-1:]

    def phases(self) -> dict[str, float]:
        """Returns the mean seconds that a steady step spends in each phase."""
        steps = [phase_seconds(step) for step in self.steady]
        return {phase: statistics.fmean(step[phase] for step in steps) for phase in steps[0]}

    def figures(self) -> dict[str, Any]:
        steps, ends = self.steps, max(min(len(self.steps) // 4, 10), 1)

        def over(rows: list[dict[str, Any]], name: str, combine: Any = statistics.median) -> Any:
            return (
                combine(values) if (values := [row[name] for row in rows if row[name] is not None]) else None
            )

        steady_paces = paces(self.steady, self.spec.training.max_staleness)
        return {
            "steps": len(steps),
            "cold_step_seconds": over(steps[:1], "step_seconds"),
            "steady_step_seconds": over(steady_paces, "step_seconds"),
            "tokens_per_second": over(steady_paces, "tokens_per_second"),
            "sync_seconds": over(self.steady, "sync_seconds"),
            "peak_gpu_memory_bytes": over(steps, "gpu_memory_bytes", max),
            "logprob_diff": over(steps, "logprob_diff", max),
            "reward_before": over(steps[:ends], "reward", statistics.fmean),
            "reward_after": over(steps[-ends:], "reward", statistics.fmean),
            "eval_before": self.summary.get("eval_before"),
            "eval_after": self.summary.get("eval_after"),
            "weights_changed": any(step["changed_tensors"] for step in steps),
            "untrained_steps": [step["step"] for step in steps if trained_nothing(step)],
        }


def read_results(folder: Path) -> Results:
    outputs = Outputs(folder)
    if not (record := outputs.read_record()):
        raise SpecError(f"{folder}: is not the output folder of a run that has started; it has no run.json")
    try:
        summary = json.loads(outputs.summary.read_bytes()) if outputs.summary.exists() else {}
        steps, evaluations = list(outputs.rows(METRICS)), list(outputs.rows(EVAL))
        return Results(
            outputs, record.spec, summary, steps, evaluations, record.changes, record.inputs.longest_prompt
        )
    except ValueError as error:
        raise SpecError(f"{folder}: one of its JSON files is damaged: {error}") from None


def described(figures: dict[str, Any]) -> dict[str, str]:
    """Formats the figures for display, keyed by their titles."""

    def shown(name: str, form: str, scale: float = 1) -> str:
        return "-" if figures.get(name) is None else format(figures[name] * scale, form)

    return {
        "Status": figures["status"],
        **({"Duration, s": shown("seconds", ",.0f")} if "seconds" in figures else {}),
        "Steps": shown("steps", ","),
        "Cold step, s": shown("cold_step_seconds", ".2f"),
        "Steady step, s": shown("steady_step_seconds", ".2f"),
        "Tokens a second": shown("tokens_per_second", ",.0f"),
        "Sync, ms": shown("sync_seconds", ",.0f", 1000),
        "Peak GPU memory, GiB": shown("peak_gpu_memory_bytes", ".1f", 2**-30),
        "Largest logprob_diff": shown("logprob_diff", ".2g"),
        "Reward": f"{shown('reward_before', '.3f')} → {shown('reward_after', '.3f')}",
        "Evaluation": f"{shown('eval_before', '.3f')} → {shown('eval_after', '.3f')}",
        "Weights changed": "yes" if figures.get("weights_changed") else "no",
    }
