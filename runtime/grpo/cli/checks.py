"""The commands that try a run's data and rewards without its weights."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import grpo
from grpo.api.answers import Score
from grpo.cli.options import AsJson, Base, File, Overrides
from grpo.plumbing.errors import RunError
from grpo.plumbing.imports import hide_torch


def validate(
    file: File,
    show: Annotated[int, typer.Option(min=0, help="Print this many prompts as the model sees them.")] = 0,
    overrides: Overrides = None,
    base: Base = None,
    gpu_memory: Annotated[
        float | None, typer.Option(min=1, metavar="GIB", help="Check that the run fits such GPUs.")
    ] = None,
) -> None:
    """Check the spec, the data and the rewards, without loading weights."""
    run = grpo.load(file, overrides or (), base=base)
    hide_torch()
    run.validate(show=show, gpu_memory=gpu_memory)


def score(
    file: File,
    completions: Annotated[
        Path,
        typer.Argument(
            metavar="COMPLETIONS",
            help='Lines like {"row": 0, "completion": "..."}, such as those of samples.jsonl.',
            show_default=False,
        ),
    ],
    as_json: AsJson = False,
    held_out: Annotated[bool, typer.Option("--held-out", help="The rows are those of evalDataset.")] = False,
    overrides: Overrides = None,
    base: Base = None,
) -> None:
    """Try the rewards on given completions, without loading the policy's weights."""
    from grpo.api.display import plain

    run = grpo.load(file, overrides or (), base=base)
    if not run.spec.reward_models:
        hide_torch()
    scores = run.score(completions, held_out=held_out, on_score=_print_json if as_json else _print_words)
    errors = list(dict.fromkeys(error for each in scores for error in each.errors))
    for message in errors[:-1]:
        print(f"error: {plain(message)}", file=sys.stderr)
    if errors:
        raise RunError(errors[-1])


def _print_json(scored: Score) -> None:
    line = {"row": scored.row, "reward": scored.reward, "rewards": scored.rewards}
    print(json.dumps(line | ({"errors": scored.errors} if scored.errors else {})), flush=True)


def _print_words(scored: Score) -> None:
    from grpo.api.display import tell

    parts = ", ".join(f"{name} {_shown(value)}" for name, value in scored.rewards.items())
    note = "; it has no answer after its reasoning" if scored.answer == "" else ""
    tell(f"{scored.place}: row {scored.row}, reward {_shown(scored.reward)} ({parts}){note}")


def _shown(reward: float | None) -> str:
    return "none" if reward is None else f"{reward:g}"
