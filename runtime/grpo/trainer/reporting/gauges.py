"""Publishes the trainer's steps and evaluations as Prometheus metrics."""

import math
from typing import Any, get_args

import torch
from prometheus_client import Counter, Gauge

from grpo.outputs.folder import phase_seconds
from grpo.plumbing.telemetry import OURS
from grpo.spec.status import AlarmType

PEAK_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
}
"""These are the peak rates for dense bf16. The first key that occurs in the GPU's name applies."""

_BY_METRIC = {
    "step": ("step", "The last step trained"),
    "reward": ("reward", "The last batch's mean reward"),
    "loss": ("loss", "Its loss"),
    "kl": ("kl", "Its mean KL estimate against the reference"),
    "teacher_kl": ("teacher_kl", "Its mean logprob under the student less that under the teacher"),
    "value_loss": ("value_loss", "The critic's loss on it"),
    "explained_variance": (
        "explained_variance_ratio",
        "The share of its returns' variance that the critic foresaw",
    ),
    "entropy": ("entropy", "Its mean negative sampler logprob"),
    "grad_norm": ("gradient_norm", "Its gradient's norm before clipping"),
    "logprob_diff": ("logprob_diff", "Its mean gap between trainer and sampler"),
    "routing_diff": ("routing_diff_ratio", "The share of its choices of experts that the replay changed"),
    "staleness": ("staleness_steps", "How far its oldest token lagged"),
    "completion_length": ("completion_length_tokens", "Its mean completion length"),
    "clipped_fraction": ("clipped_ratio", "The share of its tokens that were clipped"),
    "truncated_fraction": ("truncated_ratio", "The share of its samples that hit maxTokens"),
    "no_spread_fraction": ("no_spread_ratio", "The share of its groups with equal rewards"),
    "length_bias": ("length_bias_ratio", "How much longer its samples were than all, late ones included"),
}
_LATEST = {key: Gauge(f"grpo_{name}", meaning, registry=OURS) for key, (name, meaning) in _BY_METRIC.items()}
for _each in _LATEST.values():
    _each.set(math.nan)  # A gauge starts at NaN, because 0 would make a restart look like a collapse.

_environment_reward = Gauge("grpo_environment_reward", "Mean reward", ["environment"], registry=OURS)
_function_reward = Gauge(
    "grpo_function_reward", "Unweighted mean reward", ["environment", "function"], registry=OURS
)
_evaluation = Gauge(
    "grpo_evaluation_reward", "Mean reward on the held-out rows", ["environment"], registry=OURS
)
_phases = Counter("grpo_step_seconds", "Time in steps", ["phase"], registry=OURS)
_steps = Counter("grpo_steps", "Steps trained", registry=OURS)
_tokens = Counter("grpo_trained_tokens", "Completion tokens in trained batches", registry=OURS)
_skipped = Counter("grpo_skipped_updates", "Updates with a gradient that was not finite", registry=OURS)
_late = Counter("grpo_late_groups", "Groups that came too late to be trained", registry=OURS)
_flops = Counter(
    "grpo_trainer_flops", "Arithmetic of the updates, at 6 for each parameter and token", registry=OURS
)
_peak = Gauge(
    "grpo_trainer_peak_flops", "What the trainer's GPUs could do in a second; 0 if unknown", registry=OURS
)
_alarms = Gauge("grpo_alarm", "1 while the condition holds", ["type"], registry=OURS)


def note_step(metrics: dict[str, Any], ranks: int, alarms: set[str]) -> None:
    for key, gauge in _LATEST.items():
        gauge.set(_number(metrics.get(key)))
    for environment, own in metrics["environments"].items():
        _environment_reward.labels(environment).set(_number(own["reward"]))
        for function, value in own["rewards"].items():
            _function_reward.labels(environment, function).set(_number(value))
    for phase, seconds in phase_seconds(metrics).items():
        _phases.labels(phase).inc(seconds)
    for counter, key in ((_tokens, "completion_tokens"), (_skipped, "skipped_updates"), (_flops, "flops")):
        counter.inc(metrics[key])
    _steps.inc()
    _late.inc(metrics.get("late_groups", 0))
    for kind in get_args(AlarmType):
        _alarms.labels(kind).set(kind in alarms)
    if torch.cuda.is_initialized():
        _peak.set(
            ranks
            * next((peak for name, peak in PEAK_FLOPS.items() if name in torch.cuda.get_device_name()), 0)
        )


def note_evaluation(row: dict[str, Any]) -> None:
    _evaluation.labels(row["environment"]).set(_number(row["reward"]))


def _number(value: float | None) -> float:
    return math.nan if value is None else value
