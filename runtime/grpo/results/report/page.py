"""Gathers what the page shows."""

import base64
import contextlib
import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from grpo.images import marks
from grpo.images.pictures import thumbnail
from grpo.outputs.folder import EVAL_SAMPLES, IMAGES, SAMPLES
from grpo.results.figures import Results, described, read_results
from grpo.results.report import charts
from grpo.results.report.verdict import bottleneck
from grpo.spec import SpecError

MAX_RUNS = 12
SAMPLE_BYTES = 2**24
"""The size limit for the samples of all runs together. Beyond it, rows are left out evenly."""
MAX_CHARACTERS = 20_000
IMAGE_BYTES, IMAGE_SIDE = 2**24, 256
"""The size limit for all thumbnails together, and the longest side of each."""

CURVES: dict[str, Callable[[dict[str, Any]], float | None]] = {
    "Reward": lambda step: step["reward"],
    "Tokens a second": lambda step: step["completion_tokens"] / step["step_seconds"],
    "Completion length": lambda step: step["completion_length"],
    "Entropy": lambda step: step["entropy"],
    "Gradient norm": lambda step: step["grad_norm"],
    "KL": lambda step: step["kl"],
    "KL from the teacher": lambda step: step.get("teacher_kl"),
    "Value loss": lambda step: step.get("value_loss"),
    "Explained variance": lambda step: step.get("explained_variance"),
    "logprob_diff": lambda step: step["logprob_diff"],
    "Share truncated": lambda step: step["truncated_fraction"],
    "Share of groups without spread": lambda step: step["no_spread_fraction"],
}


def render(folders: list[Path]) -> str:
    found = list(dict.fromkeys(each.resolve() for folder in folders for each in _run_folders(folder)))
    if len(found) > MAX_RUNS:
        raise SpecError(f"a report takes {MAX_RUNS} runs at most, and these are {len(found)}")
    root = os.path.commonpath([folder.parent for folder in found])
    runs = {str(folder.relative_to(root)): read_results(folder) for folder in found}
    script, style = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css")
    )
    engine = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    samples = {name: _samples(results, SAMPLE_BYTES // len(runs)) for name, results in runs.items()}
    return engine.get_template("page.html").render(
        runs=[_overview(name, results) for name, results in runs.items()],
        charts=_charts(runs),
        frame=charts,
        samples=samples,
        images={
            image: url
            for name, results in runs.items()
            for image, url in _thumbnails(results, samples[name], IMAGE_BYTES // len(runs))
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
    )


def _run_folders(folder: Path) -> list[Path]:
    """Returns the variants' folders if this is a comparison's folder, and otherwise the folder itself."""
    inside = sorted(file.parent for file in folder.glob("*/run.json"))
    return inside if inside and not (folder / "run.json").exists() else [folder]


def _overview(name: str, results: Results) -> dict[str, Any]:
    status = results.summary.get("status", "Unfinished")
    return {
        "name": name,
        "model": Path(results.spec.model.name).name,
        "figures": described(results.figures() | {"status": status}),
        "phases": results.phases() if results.steps else {},
        "verdict": bottleneck(results),
        "changes": [each.described() for each in results.changes],
        "warnings": [
            *results.summary.get("warnings", ()),
            *([results.summary["message"]] if status == "Failed" else ()),
        ],
    }


def _charts(runs: dict[str, Results]) -> list[charts.Chart]:
    by_title: dict[str, dict[str, list[charts.Point]]] = {"Reward": {}}
    for name, results in runs.items():
        points = [
            (f"Evaluation on {row['environment']}", row["step"], row["reward"]) for row in results.evaluations
        ]
        points += [
            (title, step["step"], value(step)) for title, value in CURVES.items() for step in results.steps
        ]
        for title, step, value in points:
            if value is not None:
                by_title.setdefault(title, {}).setdefault(name, []).append((step, value))
    changes = [each.step for results in runs.values() for each in results.changes]
    return [
        charts.draw(
            title,
            [charts.Line(name, list(runs).index(name), points) for name, points in lines.items()],
            changes,
        )
        for title, lines in by_title.items()
        if lines
    ]


def _samples(results: Results, budget: int) -> dict[int, list[dict[str, Any]]]:
    """Returns as many groups as fit in `budget` bytes: those of the first and last steps, and evenly from the rest.

    Within the rest, whole rows are kept or left out, so that a row which is shown can be followed through the run.
    """
    name = EVAL_SAMPLES if results.spec.evaluate_only else SAMPLES
    file = results.outputs.folder / name
    stride = math.ceil(file.stat().st_size / budget) or 1 if file.exists() else 1
    last, steps = len(results.steps), dict[int, list[dict[str, Any]]]()
    rows = (
        row
        for row in results.outputs.rows(name)
        if row["step"] in (1, last or 1) or (row["step"] if row["row"] is None else row["row"]) % stride == 0
    )
    for (step, _), members in itertools.groupby(rows, lambda row: (row["step"], row["group"])):
        first, *_ = samples = list(members)
        shown = [
            [each["reward"], _turns(each.get("messages") or each["completion"]), each["finish_reason"]]
            for each in samples
        ]
        steps.setdefault(step, []).append(
            {
                "environment": first["environment"],
                "row": first["row"],
                "prompt": _turns(first["prompt"]),
                "samples": shown,
            }
        )
    return steps


def _thumbnails(results: Results, steps: dict[int, Any], budget: int) -> Iterator[tuple[str, str]]:
    """Yields the name and a data URL of as many images as fit, starting with those of the first and last steps."""
    ordered = sorted(steps, key=lambda step: step not in (min(steps), max(steps)))
    for name in dict.fromkeys(
        name for step in ordered for name in marks.NAMED.findall(json.dumps(steps[step]))
    ):
        with contextlib.suppress(OSError):  # Someone may have deleted the images, or not downloaded them.
            url = thumbnail((results.outputs.folder / IMAGES / name).read_bytes(), IMAGE_SIDE)
            if (budget := budget - len(url)) < 0:
                return
            yield name, url


def _turns(said: str | list[dict[str, Any]]) -> str | list[list[str]]:
    """Returns a text as it is, and a conversation as pairs of who spoke and what they said."""
    if isinstance(said, str):
        return _cut(said)
    return [
        [" ".join(filter(None, (each["role"], each.get("name")))), _cut(str(each.get("content") or ""))]
        for each in said
    ]


def _cut(text: str) -> str:
    half = MAX_CHARACTERS // 2
    return (
        text
        if len(text) <= MAX_CHARACTERS
        else f"{text[:half]}\n[... {len(text) - 2 * half:,} characters ...]\n{text[-half:]}"
    )
