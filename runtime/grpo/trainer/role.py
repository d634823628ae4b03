"""Starts the trainer role, which trains, or tests the weight sync if the spec has `checkSync`."""

import contextlib
import functools
from pathlib import Path

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import AttemptRequest, Progress, Schedule
from grpo.clients.rollout import RolloutClient
from grpo.models.pretrained import locate_policy
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import FatalError
from grpo.plumbing.exits import leave
from grpo.plumbing.settings import Settings, own_rank, variable
from grpo.plumbing.telemetry import idleness
from grpo.plumbing.waiting import Stopped
from grpo.spec.plan import Exit, Variable
from grpo.trainer.checks import sync_check
from grpo.trainer.learning import rank_group
from grpo.trainer.loop import Trainer
from grpo.trainer.saving.upload import check_destination, upload
from grpo.trainer.start import start_ranks

LOCK_SECONDS = 120
"""How long to wait for the outputs' lock. The previous trainer may still be writing its last checkpoint."""


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> str:
    """Run the role to its end, and return the final progress as JSON."""
    if own_rank():
        rank_group.follow_first_rank(settings, own_rank(), rollout)
    outputs, check = Outputs(Path(variable(Variable.OUTPUT))), settings.spec.check_sync
    check_destination(settings.spec)
    with outputs.lock("trainer", LOCK_SECONDS):
        try:
            progress, message = (_check_sync if check else _train)(settings, outputs, rollout, heartbeat)
        except FatalError as error:
            with contextlib.suppress(OSError):  # If the disk is full, this write fails too.
                outputs.write_summary("Failed", str(error))
            raise
        outputs.write_summary("Complete", message, progress.alarms)
        # A sync check uploads nothing, because `output.url` may hold the results of the training run.
        if not check:
            upload(settings.spec, outputs.folder)
    return progress.model_dump_json()


def _train(
    settings: Settings, outputs: Outputs, rollout: RolloutClient, heartbeat: Heartbeat
) -> tuple[Progress, str]:
    try:
        trainer = Trainer(settings, outputs, rollout, heartbeat)
        # Before this point there was nothing to save, so SIGTERM simply ended the process.
        rank_group.stop_on_sigterm()
        with idleness.working(), contextlib.closing(trainer.trackers):
            progress = trainer.run()
    except Stopped:
        if not rank_group.signalled.is_set():
            leave(Exit.REGROUP, "another of the trainer's ranks was told to stop")
        raise
    return progress, f"trained for {progress.step} steps"


def _check_sync(
    settings: Settings, outputs: Outputs, rollout: RolloutClient, heartbeat: Heartbeat
) -> tuple[Progress, str]:
    spec = settings.spec
    assert spec.check_sync
    outputs.check_resumable(spec)
    inputs = rollout.wait_for_inputs(spec)
    # A sync check publishes no version, so the env workers get no tasks.
    attempt = rollout.start_attempt(AttemptRequest(step=0, after=0, schedule=Schedule.of(spec)))
    ranks, replicas = start_ranks(
        settings, locate_policy(spec, settings.base, inputs), rollout, heartbeat, attempt
    )
    check = sync_check.SyncCheck(spec, ranks, replicas, attempt, inputs.max_model_len)
    message = sync_check.run(
        check, spec.check_sync.rounds, outputs, functools.partial(rollout.report, attempt)
    )
    ranks.finish()
    return Progress(phase="complete", step=spec.check_sync.rounds), message
