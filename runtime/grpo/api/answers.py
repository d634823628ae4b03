"""What the API's calls return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Validation:
    rows: dict[str, int]
    """The number of training rows of each environment that has a dataset."""
    held_out_rows: dict[str, int]
    max_model_len: int
    warnings: list[str]


@dataclass(frozen=True)
class Score:
    place: str
    """Where the completion came from, such as a file's line."""
    row: int
    reward: float | None
    """The weighted sum. It is None if no reward applied, or if one failed."""
    rewards: dict[str, float | None]
    answer: str | None
    """What follows the reasoning, if the model's format is known."""
    errors: list[str]


@dataclass(frozen=True)
class Result:
    output: Path
    steps: int
    model: Path | None
    adapter: Path | None
    eval_before: float | None
    eval_after: float | None
    """The mean reward on the held-out rows, before and after training."""
    warnings: list[str]
    metrics: list[dict[str, Any]] = field(repr=False)
    """The lines of `metrics.jsonl`."""


@dataclass(frozen=True)
class Evaluation:
    output: Path
    reward: float | None
    """The mean over all samples."""
    environments: dict[str, dict[str, Any]]
    """The lines of `eval.jsonl`, with figures such as `reward_interval` and `pass@1`."""


@dataclass(frozen=True)
class Status:
    state: str
    """For a folder, `Running`, `Complete`, `Failed` or `Stopped`. For a cluster, the state of the `GRPORun`."""
    message: str = ""
    model: str = ""
    unit: str = "step"
    """What `step` and `total` count. For an evaluation, it is `row`."""
    step: int = 0
    total: int | None = None
    checkpoint: int | None = None
    """The newest step that is saved."""
    reward: float | None = None
    tokens_per_second: float | None = None
    completion_length: float | None = None
    truncated_fraction: float | None = None
    logprob_diff: float | None = None
    seconds_left: float | None = None
    eval_before: float | None = None
    eval_after: float | None = None
    timeouts: int | None = None
    restarts: int | None = None
    warnings: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
