"""The commands for a cluster. `submit` and `download` go through kubectl, and so use its credentials."""

from pathlib import Path
from typing import Annotated

import typer

from grpo.cli.options import File, Overrides
from grpo.plumbing.imports import hide_torch
from grpo.spec import load_run

Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Unset, kubectl's own.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context.")]


def render(file: File, overrides: Overrides = None, namespace: Namespace = None) -> None:
    """Print, as YAML, the objects that the operator would create."""
    from grpo.cluster.submit import rendered, sized

    hide_torch()
    typer.echo(rendered(sized(load_run(file, overrides or ()), file.parent, _warn), namespace), nl=False)


def submit(
    file: File,
    overrides: Overrides = None,
    namespace: Namespace = None,
    context: Context = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the packed run and stop.")] = False,
) -> None:
    """Apply a run to the cluster, with its local files packed in and its memory and disk estimated."""
    from grpo.cluster.kubectl import Kubectl
    from grpo.cluster.submit import apply, sized
    from grpo_operator.manifests.text import to_yaml

    hide_torch()
    kubectl = Kubectl(namespace, context)
    document = sized(load_run(file, overrides or ()), file.parent, _warn, None if dry_run else kubectl)
    typer.echo(to_yaml(document) if dry_run else apply(kubectl, document), nl=False)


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


def _warn(message: str) -> None:
    from grpo.cli.display import plain

    typer.echo(f"warning: {plain(message)}", err=True)
