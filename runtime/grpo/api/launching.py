"""Checks a run and sees it through on this machine, whether it trains, evaluates or tests the sync."""

import contextlib
import json
from concurrent.futures import Future
from pathlib import Path
from typing import IO, TYPE_CHECKING

from grpo.api.answers import Result
from grpo.local import machine
from grpo.local.process import forking
from grpo.outputs.folder import METRICS, Outputs
from grpo.plumbing.waiting import in_thread
from grpo.spec import GRPORun, SpecError

if TYPE_CHECKING:
    from grpo.local.fork_server import ForkServer


def train(resource: GRPORun, base: Path, output: Path, gpus: str | None) -> Result:
    from grpo.api import display

    outputs, spec = launch(resource, base, output, gpus), resource.spec
    if spec.evaluate_only:
        display.show_evaluation(outputs)
    else:
        (display.show_message if spec.check_sync else display.show_result)(outputs)
    summary = json.loads(outputs.summary.read_bytes())
    model, adapter = (
        each if each.exists() else None for each in (outputs.final_model, outputs.final_adapter)
    )
    figures = {name: summary[name] for name in ("steps", "eval_before", "eval_after", "warnings")}
    return Result(
        outputs.folder, model=model, adapter=adapter, metrics=list(outputs.rows(METRICS)), **figures
    )


def launch(resource: GRPORun, base: Path, output: Path, gpus: str | None) -> Outputs:
    # Counting the GPUs takes an import of PyTorch, so it goes on while the data is checked.
    devices, outputs = in_thread(lambda: machine.choose_gpus(gpus)), Outputs(output.absolute())
    may_use_gpu = machine.has_nvidia_driver() if gpus is None else devices.result()
    with contextlib.nullcontext() if may_use_gpu and resource.spec.training.gpus != 0 else forking() as forks:
        _check_and_run(resource, base.absolute(), outputs, devices, forks)
    return outputs


def lock_output(output: Path, name: str) -> IO[str]:
    try:
        return Outputs(output.absolute()).lock(name, seconds=0.5)  # `grpo status` may hold it for a moment.
    except OSError as error:
        raise SpecError(f"--output: cannot write to {output}: {error.strerror}") from None


def _check_and_run(
    resource: GRPORun, base: Path, outputs: Outputs, counted: Future[list[str]], forks: "ForkServer | None"
) -> None:
    # These imports come after the fork server's start, so that both go on at once.
    from grpo.api import display
    from grpo.api.checks import checked
    from grpo.evaluator.serving import stamp_of
    from grpo.local.launcher import Launcher

    spec = resource.spec
    resumed = outputs.check_resumable(spec)
    starts = not resumed or bool(spec.evaluate_only)
    with checked(spec, base, resumed.revisions_for(spec) if resumed else {}, starts) as workload:
        inputs = workload.inputs
        if spec.evaluate_only:
            inputs.hashes |= stamp_of(spec, base, inputs.revisions)
        outputs.check_resumable(spec, inputs)
    layout, total = machine.fit(spec, devices := counted.result()), spec.training.steps
    forks = None if layout.trainer_gpus else forks
    with lock_output(outputs.folder, "run"):
        doing = "Training"
        if spec.check_sync:
            doing, total = f"Checking the {layout.sync_mode} sync of", spec.check_sync.rounds
        elif spec.evaluate_only:
            weights = f" {spec.training.start_from} over" if spec.training.start_from else ""
            doing, total = f"Evaluating{weights}", inputs.eval_rows
        elif resumed:
            doing = f"Resuming after step {outputs.checkpoint_steps()[-1]}: training"
            if changed := resumed.differences(spec, inputs):
                display.tell(f"Accepting the change to {', '.join(changed)}")
        where = "the GPU" if layout.trainer_gpus else "the CPU"
        display.tell(f"{doing} {spec.model.name} on {where}. Logs are in {outputs.logs}")
        with display.progress_bar(total) as show:
            Launcher(resource, layout, base, inputs.revisions, outputs, devices, forks).run(
                show, display.tell
            )
