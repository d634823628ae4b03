"""What a run shows on the console. Prompts and completions are printed as plain text, whatever they hold."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TextIO

from rich import progress as bars
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from grpo.api.answers import Status
from grpo.clients.messages import Progress
from grpo.images import marks
from grpo.outputs.folder import EVAL, EVAL_SAMPLES, Outputs

SHOWN_SAMPLES = 6
QUICK_ROWS = 1000
"""Work on fewer rows shows no progress."""
LINE_SECONDS = 10
"""A line that would repeat more often than this is left out."""

# A notebook can neither redraw a bar nor be relied on to have widgets, so there progress is plain lines.
_PLAIN: Any = {"force_jupyter": False, "force_terminal": False if "ipykernel" in sys.modules else None}
console, errors = (
    Console(stderr=each, markup=False, highlight=False, emoji=False, **_PLAIN) for each in (False, True)
)


class _Dispensable:
    """A stream whose text is dropped when it cannot be written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


def outlast_the_terminal() -> None:
    """Lets this process go on when its terminal or pipe closes. It is for commands whose results are files."""
    sys.stdout, sys.stderr = _Dispensable(sys.stdout), _Dispensable(sys.stderr)


def plain(text: str, keep: str = "\n") -> str:
    """Returns the text with the control characters that a terminal would obey spelled out."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def tell(message: str) -> None:
    console.print(plain(message), soft_wrap=True)


def warn(message: str) -> None:
    """It goes to stderr, for a command whose output may be read by a program."""
    errors.print(f"warning: {plain(message)}", soft_wrap=True)


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    before = console.quiet
    console.quiet = errors.quiet = quiet
    try:
        yield
    finally:
        console.quiet = errors.quiet = before


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[Progress], None]]:
    """Shows a run's progress as a bar, or as a line for each step if the output is not a terminal."""
    columns = (
        "{task.description:10}",
        bars.BarColumn(20),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    bar, warned = bars.Progress(*columns, console=console), set()
    task, timeouts, due = bar.add_task("starting", total=total), 0, dict.fromkeys(("timeout", "rows"), 0.0)

    def is_due(what: str) -> bool:
        if found := time.monotonic() >= due[what]:
            due[what] = time.monotonic() + LINE_SECONDS
        return found

    def show(progress: Progress) -> None:
        nonlocal timeouts
        for alarm in progress.alarms:
            if alarm.reason not in warned:
                warned.add(alarm.reason)
                tell(f"warning: {alarm.message}")
        if progress.timeouts not in (0, timeouts) and is_due("timeout"):
            timeouts = progress.timeouts
            tell(
                f"warning: timed out{f' ({timeouts} times so far)' * (timeouts > 1)}: {progress.last_timeout}"
            )
        figures = "  ".join(figures_of(progress))
        if figures and not console.is_terminal and progress.step != bar.tasks[0].completed:
            if progress.reward is not None:
                tell(f"step {progress.step}/{total}  {figures}")
            elif is_due("rows"):
                tell(f"{progress.step}/{total}  {figures}")
        if progress.phase != "starting" or progress.step:
            bar.update(task, description=progress.phase, completed=progress.step)
            live.update(Group(bar, Text(figures)) if console.is_terminal else bar)

    try:
        with Live(bar, console=console) as live:
            yield show
            bar.update(task, description="complete", completed=total)
    finally:
        if not console.is_terminal:
            console.line()


def figures_of(latest: Progress | Status) -> Iterator[str]:
    forms = {
        "reward": "reward {:.3f}",
        "tokens_per_second": "{:,.0f} tokens/s",
        "completion_length": "length {:,.0f}",
        "truncated_fraction": "truncated {:.0%}",
        "logprob_diff": "logprob gap {:.1g}",
    }
    yield from (
        form.format(value) for name, form in forms.items() if (value := getattr(latest, name)) is not None
    )
    if latest.seconds_left is not None:
        yield f"{timedelta(seconds=round(latest.seconds_left))} left"


def show_status(status: Status) -> None:
    total = "" if status.total is None else f" of {status.total}"
    saved = f", saved at step {status.checkpoint}" if status.checkpoint else ""
    evaluations = [f"{each:.3f}" for each in (status.eval_before, status.eval_after) if each is not None]
    lines = {
        "State": ": ".join(filter(None, (status.state, status.message))),
        "Model": status.model,
        "Progress": f"{status.unit} {status.step}{total}{saved}",
        "Latest": ", ".join(figures_of(status)),
        "Held-out": evaluations and f"reward {' -> '.join(evaluations)}",
        "Timeouts": status.timeouts,
        "Restarts": status.restarts,
    }
    for line in (*(f"{title:10}{text}" for title, text in lines.items() if text), *status.changes):
        tell(line)
    for warning in status.warnings:
        tell(f"warning: {warning}")


def show_evaluation(outputs: Outputs) -> None:
    for row in outputs.rows(EVAL):
        tell(f"{row['environment']}: {row['samples']:,} scored samples of {row['rows']:,} rows")
        for name in ("reward", *(key for key in row if re.fullmatch(r"pass@\d+", key))):
            if row[name] is not None:
                interval = row[f"{name}_interval"]
                within = "  (95% interval {:.3f} to {:.3f})".format(*interval) if interval else ""
                tell(f"  {name:9}{row[name]:.3f}{within}")
        tell(f"  {row['truncated_fraction']:.0%} of the completions were cut off")
    tell(f"The results are in {outputs.folder}")


@contextmanager
def row_progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Shows slow work on a dataset as a bar, or as a line now and then if the output is not a terminal."""
    name = bars.TextColumn("{task.description}", markup=False)
    columns = (name, bars.BarColumn(20), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    bar, due = bars.Progress(*columns, console=errors, transient=True), 0.0

    def show(what: str, done: int, total: int | None) -> None:
        nonlocal due
        what = plain(what, keep="")
        due = due or time.monotonic() + 1
        if time.monotonic() < due or done < QUICK_ROWS:
            return
        if not errors.is_terminal:
            share = f" of {total:,} rows ({done / total:.0%})" if total else " rows"
            errors.print(f"{what}: {done:,}{share}", soft_wrap=True)
            due = time.monotonic() + LINE_SECONDS
            return
        if not bar.tasks or bar.tasks[0].description != what:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(what, total=total, completed=done)
            bar.start()
        bar.update(bar.task_ids[0], completed=done)

    try:
        yield show
    finally:
        if bar.tasks:
            bar.stop()


def show_message(outputs: Outputs) -> None:
    tell(json.loads(outputs.summary.read_bytes())["message"])


def show_result(outputs: Outputs) -> None:
    summary = json.loads(outputs.summary.read_bytes())
    before, after = (
        {
            (row["environment"], row["row"]): row for row in outputs.rows(EVAL_SAMPLES) if row["step"] == step
        }.values()
        for step in (0, summary["steps"])
    )
    if before and not summary["changes"]:  # After a change, the rows and their rewards may not be comparable.
        table = Table("Held-out prompt", "Before", "Reward", "After", "Reward")
        for old, new in list(zip(before, after, strict=False))[:SHOWN_SAMPLES]:
            cells = [old["prompt"] if isinstance(old["prompt"], str) else old["prompt"][-1]["content"]]
            cells[0] = marks.NAMED.sub(marks.PLACE, cells[0])
            for row in (old, new):
                cells += [row["completion"], "-" if row["reward"] is None else f"{row['reward']:.2f}"]
            table.add_row(*(Text(_shortened(cell)) for cell in cells))
        console.print(table)
    if summary["eval_before"] is not None and summary["eval_after"] is not None:
        tell(f"Mean reward on held-out prompts: {summary['eval_before']:.3f} -> {summary['eval_after']:.3f}")
    for change in record.changes if (record := outputs.read_record()) else ():
        tell(change.described())
    for warning in summary["warnings"]:
        tell(f"warning: {warning}")
    merged = outputs.final_model.exists()
    kind, folder = ("model", outputs.final_model) if merged else ("adapter", outputs.final_adapter)
    tell(f"The trained {kind} is in {folder}")
    if summary["best_step"]:
        best = outputs.best_model if merged else outputs.best_adapter
        tell(f"That of step {summary['best_step']} had the best evaluation, and is in {best}")


def _shortened(text: str) -> str:
    return plain(text if len(text) <= 100 else f"{text[:50]} ... {text[-45:]}", keep="")
