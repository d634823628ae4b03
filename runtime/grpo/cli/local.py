"""The commands that start a run's roles."""

import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import grpo
from grpo.cli.options import AcceptChanges, Base, Cluster, Context, File, Gpus, Namespace, Output, Overrides
from grpo.plumbing.imports import hide_torch
from grpo.spec import SpecError
from grpo.spec.plan import Role
from grpo.spec.run import CheckSync


def run(
    file: File,
    output: Output,
    overrides: Overrides = None,
    gpus: Gpus = None,
    base: Base = None,
    accept_changes: AcceptChanges = False,
) -> None:
    """Train on this machine. The same command resumes an interrupted run."""
    _launching(file, overrides, base).train(output, gpus=gpus, accept_changes=accept_changes)


def evaluate(
    file: File,
    output: Output,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="M",
            help="A name on the hub, a model's folder, an adapter or a checkpoint.",
            show_default="what the run starts from",
        ),
    ] = None,
    training_rows: Annotated[
        bool, typer.Option("--training-rows", help="Take the training rows, and not the held-out ones.")
    ] = False,
    overrides: Overrides = None,
    gpus: Gpus = None,
    base: Base = None,
    cluster: Cluster = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Evaluate a model without training. The same command resumes an interrupted evaluation."""
    if (namespace or context) and not cluster:
        raise SpecError("--namespace and --context have no effect without --cluster")
    _launching(file, overrides, base).evaluate(
        output,
        model=model,
        training_rows=training_rows,
        gpus=gpus,
        cluster=cluster,
        namespace=namespace,
        context=context,
    )


def check_sync(
    file: File,
    rounds: Annotated[
        int | None, typer.Option(min=1, max=1000, help="How often to change and sync.", show_default="20")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Keep the results and logs here.")
    ] = None,
    overrides: Overrides = None,
    gpus: Gpus = None,
    base: Base = None,
    server: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Check this running vLLM instead. Its key is read from VLLM_API_KEY."
        ),
    ] = None,
) -> None:
    """Test the run's weight sync on this machine: change a layer, sync, and check each replica's logprobs."""
    loaded = grpo.load(file, overrides or (), base=base) if server else _launching(file, overrides, base)
    check = loaded.spec.check_sync = loaded.spec.check_sync or CheckSync()
    check.rounds = rounds or check.rounds
    folder = output or Path(tempfile.gettempdir()) / f"grpo-check-sync-{secrets.token_hex(8)}"
    if server:
        from grpo.api.server import check_server

        check_server(loaded.spec, loaded.base, server, folder, gpus)
    else:
        loaded.train(folder, gpus=gpus)
    if output is None:  # After a failure the folder stays, because the logs are in it.
        shutil.rmtree(folder)


def _launching(file: Path, overrides: list[str] | None, base: Path | None) -> "grpo.Run":
    from grpo.api.display import outlast_the_terminal

    loaded = grpo.load(file, overrides or (), base=base)
    hide_torch()
    outlast_the_terminal()
    return loaded


def role(
    names: Annotated[list[Role], typer.Argument(help="Several roles run under one supervisor.")],
) -> None:
    """Be one role of a run. `grpo run` and the operator start this."""
    from grpo.local.supervisor import supervise
    from grpo.plumbing.exits import leave
    from grpo.roles import run_role

    if len(names) == 1:
        run_role(names[0])
    leave(*supervise(names))
