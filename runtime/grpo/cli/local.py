"""The commands that work on this machine. Each imports what it needs when it runs, so that `grpo` starts fast."""

import secrets
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grpo.cli.options import File, Overrides, lock_output
from grpo.outputs import Outputs
from grpo.plan import Role, plan
from grpo.pretrained import hide_torch
from grpo.spec import GRPORun, RunSpec, load_run
from grpo.spec.run import CheckSync

if TYPE_CHECKING:
    from grpo.env.workload import Workload

Gpus = Annotated[str | None, typer.Option(help="The GPUs to use, as in 0,1.", show_default="all")]


def run(
    file: File,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the outputs.")],
    overrides: Overrides = None,
    gpus: Gpus = None,
    base: Annotated[
        Path | None, typer.Option(help="Where relative paths start.", show_default="FILE's folder")
    ] = None,
) -> None:
    """Train on this machine. The same command resumes an interrupted run."""
    _launch(load_run(file, overrides or ()), base or file.parent, output, gpus)


def check_sync(
    file: File,
    rounds: Annotated[int | None, typer.Option(min=1, max=1000, show_default="20")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Keep the results and logs here.")
    ] = None,
    overrides: Overrides = None,
    gpus: Gpus = None,
    server: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Check this running vLLM instead. Its key is read from VLLM_API_KEY."
        ),
    ] = None,
) -> None:
    """Test the run's weight sync on this machine: change a layer, sync, and check each replica's logprobs."""
    resource = load_run(file, overrides or ())
    check = resource.spec.check_sync = resource.spec.check_sync or CheckSync()
    check.rounds = rounds or check.rounds
    folder = output or Path(tempfile.gettempdir()) / f"grpo-check-sync-{secrets.token_hex(8)}"
    if server:
        from grpo.cli.server import check_server

        check_server(resource.spec, file.absolute().parent, server, folder, gpus)
    else:
        _launch(resource, file.parent, folder, gpus)
    if output is None:  # after a failure it stays, for the logs
        shutil.rmtree(folder)


def _launch(resource: GRPORun, base: Path, output: Path, gpus: str | None) -> None:
    from grpo.cli import display
    from grpo.local import machine
    from grpo.local.launcher import Launcher

    spec, base, outputs = resource.spec, base.absolute(), Outputs(output.absolute())
    resumed = outputs.check_resumable(spec)
    workload = _check(spec, base, resumed.inputs.revisions if resumed else {})
    outputs.check_resumable(spec, workload.inputs)
    devices = machine.choose_gpus(gpus)
    layout = machine.fit(spec, devices)
    with lock_output(output, "run"):
        doing = f"Resuming after step {outputs.checkpoint_steps()[-1]}: training" if resumed else "Training"
        doing = f"Checking the {layout.sync_mode} sync of" if spec.check_sync else doing
        where = "the GPU" if layout.trainer_gpus else "the CPU"
        display.tell(f"{doing} {spec.model.name} on {where}. Logs are in {outputs.logs}")
        with display.progress_bar(spec.check_sync.rounds if spec.check_sync else spec.training.steps) as show:
            launcher = Launcher(resource, layout, base, workload.inputs.revisions, outputs, devices)
            launcher.run(show, display.tell)
    (display.show_message if spec.check_sync else display.show_result)(outputs)


def validate(
    file: File,
    show: Annotated[int, typer.Option(min=0, help="Print this many prompts as the model sees them.")] = 0,
    overrides: Overrides = None,
    gpu_memory: Annotated[
        float | None, typer.Option(min=1, metavar="GIB", help="Check that the run fits such GPUs.")
    ] = None,
) -> None:
    """Check the spec, the data and the rewards, without loading weights."""
    from grpo.cli.display import tell
    from grpo.cli.sizing import show_memory

    resource = load_run(file, overrides or ())
    workload = _check(resource.spec, file.absolute().parent, {})
    for environment, prompter in zip(workload.environments, workload.prompters, strict=True):
        if not (table := environment.train):
            tell(f"{environment.spec.name}: its groups come from Atropos")
            continue
        rewards = ", ".join(each.name for each in (environment.agent, *environment.rewards) if each)
        tell(
            f"{environment.spec.name}: {len(table.rows)} rows, {environment.eval_rows} held out; rewards: {rewards}"
        )
        for row in table.rows[:show]:
            text = prompter.text(row.prompt)
            answer = f"\n--- solution: {row.columns['solution']!r}" if "solution" in row.columns else ""
            tell(f"--- {table.where(row)}, {len(prompter.encode([text])[0])} tokens\n{text}{answer}")
    show_memory(resource.spec, workload, gpu_memory)
    tell(f"{resource.metadata.name} is valid; maxModelLen is {workload.inputs.max_model_len}")


def role(
    names: Annotated[list[Role], typer.Argument(help="Several roles run under one supervisor.")],
) -> None:
    """Be one role of a run. `grpo run` and the operator start this."""
    from grpo.exits import leave
    from grpo.local.supervisor import supervise
    from grpo.roles import run_role

    if len(names) == 1:
        run_role(names[0])
    leave(*supervise(names))


def _check(spec: RunSpec, base: Path, revisions: dict[str, str]) -> "Workload":
    hide_torch()
    from grpo.cli.display import tell
    from grpo.env.workload import Workload

    plan(spec)
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(spec, base, Path(scratch), revisions)
        workload.sandbox.close()
    for warning in workload.warnings:
        tell(f"warning: {warning}")
    return workload
