"""The commands for a cluster. `submit` and `download` go through kubectl, and so use its credentials."""

from pathlib import Path
from typing import Annotated

import typer

import grpo
from grpo.cli.options import AcceptChanges, Base, Context, File, Namespace, Overrides
from grpo.plumbing.imports import hide_torch


def render(file: File, overrides: Overrides = None, base: Base = None, namespace: Namespace = None) -> None:
    """Print, as YAML, the objects that the operator would create."""
    hide_torch()
    typer.echo(grpo.load(file, overrides or (), base=base).render(namespace=namespace), nl=False)


def submit(
    file: File,
    overrides: Overrides = None,
    base: Base = None,
    namespace: Namespace = None,
    context: Context = None,
    accept_changes: AcceptChanges = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the packed run and stop.")] = False,
) -> None:
    """Apply a run to the cluster, with its local files and with its memory and disk estimated."""
    from grpo_operator.manifests.text import to_yaml

    hide_torch()
    run = grpo.load(file, overrides or (), base=base)
    document = run.submit(
        namespace=namespace, context=context, accept_changes=accept_changes, dry_run=dry_run
    )
    if dry_run:
        typer.echo(to_yaml(document), nl=False)


def download(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run's name.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="New, empty, or an earlier download of it.")],
    checkpoints: Annotated[bool, typer.Option("--checkpoints", help="Fetch the checkpoints too.")] = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Fetch the outputs of a running, suspended or finished run."""
    from grpo.cluster.download import fetch
    from grpo.cluster.kubectl import Kubectl

    state = fetch(Kubectl(namespace, context), run, folder, checkpoints)
    typer.echo(f"The outputs of {run} ({state}) are in {folder}")
