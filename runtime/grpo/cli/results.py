"""The commands that set runs side by side."""

from pathlib import Path
from typing import Annotated, Any

import typer

from grpo.cli.options import Cluster, Context, Gpus, Namespace, Output, Overrides
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError


def compare(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A GRPOComparison file.", show_default=False)],
    output: Output,
    overrides: Overrides = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="VARIANT", help="Run just this one; may be repeated.")
    ] = None,
    gpus: Gpus = None,
    cluster: Cluster = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Run variants of a spec and tabulate them. The same command resumes. Exits with 0 only if all pass."""
    from grpo.api.display import outlast_the_terminal, tell
    from grpo.api.launching import lock_output
    from grpo.cluster.kubectl import Kubectl
    from grpo.cluster.variants import ClusterVariants
    from grpo.local.machine import choose_gpus
    from grpo.local.variants import LocalVariants
    from grpo.results.compare import runner, suite

    outlast_the_terminal()
    comparison, base, runs = suite.load_comparison(file, overrides or (), only or ())
    variants = (
        ClusterVariants(base, Kubectl(namespace, context))
        if cluster
        else LocalVariants(base, choose_gpus(gpus))
    )
    with lock_output(output, "comparison"):
        rows = runner.run_all(comparison, runs, output.absolute(), variants.run, tell)
    _show_table(rows)
    if failed := [f"{name}: {row['message']}" for name, row in rows.items() if row["status"] != "Complete"]:
        raise RunError("\n".join(failed))


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Outputs of runs, or of comparisons.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path(
        "report.html"
    ),
) -> None:
    """Write one HTML page: curves, where a step's time goes, what to change, and the samples."""
    from grpo.results.report.page import render

    page = render(folders)
    try:
        output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise SpecError(f"--output: cannot write to {output}: {error.strerror}") from None
    typer.echo(f"The report is {output}")


def _show_table(rows: dict[str, dict[str, Any]]) -> None:
    from rich.table import Table

    from grpo.api.display import console
    from grpo.results.figures import described

    cells = [described(row) for row in rows.values()]
    table = Table("", *rows)
    for title in cells[0]:
        table.add_row(title, *(each[title] for each in cells))
    console.print(table)
