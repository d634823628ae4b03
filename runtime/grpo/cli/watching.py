"""The commands that look at a run, and change nothing."""

import contextlib
import dataclasses
import json
from typing import Annotated

import typer

import grpo
from grpo.cli.options import AsJson, Context, Namespace, RunName


def status(
    run: RunName, as_json: AsJson = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Show a run's state and its latest figures."""
    from grpo.api.display import show_status

    found = grpo.status(run, namespace=namespace, context=context)
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(found)))
    else:
        show_status(found)


def logs(
    run: RunName,
    role: Annotated[
        str | None,
        typer.Option(help="rollout, env, inference, scorer, trainer or evaluator.", show_default="all"),
    ] = None,
    tail: Annotated[
        int | None, typer.Option(min=0, help="The last lines of each log.", show_default="all")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the logs of a run's roles."""
    from grpo.api.display import plain

    lines = grpo.logs(run, role=role, tail=tail, follow=follow, namespace=namespace, context=context)
    with contextlib.closing(lines):
        for line in lines:
            typer.echo(plain(line, keep="\t"))
