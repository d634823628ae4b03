"""The entry point."""

import gc
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from grpo.cli import atropos, checks, cluster, files, local, results, watching
from grpo.plumbing.errors import RunError, describe
from grpo.spec import SpecError

app = typer.Typer(
    help="Train a language model with GRPO from one file, here or on Kubernetes.",
    epilog="To begin: grpo init math first && grpo run first/run.yaml --output first/out",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Before a run": {
        "init math first": files.init,
        "validate run.yaml --show 2": checks.validate,
        "score run.yaml out/samples.jsonl": checks.score,
        "check-sync run.yaml --rounds 5": local.check_sync,
    },
    "Train and evaluate": {
        "run run.yaml --output out": local.run,
        "eval run.yaml --output scores --model out/final_model": local.evaluate,
        "compare losses.yaml --output losses": results.compare,
    },
    "On a cluster": {
        "submit run.yaml --namespace team": cluster.submit,
        "render run.yaml": cluster.render,
        "download gsm8k out": cluster.download,
    },
    "During and after a run": {
        "status out": watching.status,
        "logs out --role trainer --follow": watching.logs,
        "report out --output report.html": results.report,
        "export out/checkpoints/step_50 model": files.export,
    },
    "Atropos": {
        "atropos-config out": atropos.atropos_config,
        "atropos-api --state queue": atropos.atropos_api,
    },
}
"""For each heading of the help, this has its commands by their examples."""

for heading, commands in COMMANDS.items():
    for example, command in commands.items():
        app.command(example.split()[0], epilog=f"Example: grpo {example}", rich_help_panel=heading)(command)
app.command(hidden=True)(local.role)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"grpo-operator {version('grpo-operator')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exits with 2 for input that cannot be used, and with 1 for a run that failed or was interrupted."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Most of a command's objects come from imports, and the default would walk them again and again.
    if sys.argv[1:2] != ["role"]:
        gc.set_threshold(100_000)
    try:
        app(prog_name="grpo")
    except (SpecError, RunError, OSError) as error:
        from grpo.api.display import plain

        message = describe(error) if isinstance(error, OSError) else str(error)
        print(f"error: {plain(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SpecError) else 1)
