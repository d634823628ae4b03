"""The trainer role: it trains, or with `checkSync` in the spec it tests the weight sync."""

import signal
from pathlib import Path

from grpo.errors import FatalError
from grpo.outputs import Outputs
from grpo.plan import Variable
from grpo.pretrained import locate_model
from grpo.rollout.client import RolloutClient
from grpo.rollout.messages import AttemptRequest, Progress, Schedule
from grpo.settings import Settings, variable
from grpo.trainer import sync_check
from grpo.trainer.loop import Trainer
from grpo.trainer.start import load_learner
from grpo.trainer.upload import check_destination, upload
from grpo.waiting import stop_requested


def main(settings: Settings) -> str:
    """Returns the final progress as JSON."""
    outputs, check = Outputs(Path(variable(Variable.OUTPUT))), settings.spec.check_sync
    check_destination(settings.spec)
    with outputs.lock("trainer"):
        try:
            progress, message = (
                _check_sync(settings, outputs, check.rounds) if check else _train(settings, outputs)
            )
        except FatalError as error:
            outputs.write_summary("Failed", str(error))
            raise
        outputs.write_summary("Complete", message)
        if not check:  # `output.url` is the training run's, and may hold its results
            upload(settings.spec, outputs.folder)
    return progress.model_dump_json()


def _train(settings: Settings, outputs: Outputs) -> tuple[Progress, str]:
    trainer = Trainer(settings, outputs)
    # Until now there was nothing to save, and SIGTERM simply ended the process.
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    progress = trainer.run()
    return progress, f"trained for {progress.step} steps"


def _check_sync(settings: Settings, outputs: Outputs, rounds: int) -> tuple[Progress, str]:
    outputs.check_resumable(settings.spec)
    rollout = RolloutClient(settings.rollout_url, settings.token)
    inputs = rollout.wait_for_inputs()
    source = locate_model(settings.spec, settings.base, inputs.model_revision)
    unused = Schedule(
        steps=1, prompts_per_step=1, max_staleness=0
    )  # no version is published, so no task opens
    attempt = rollout.start_attempt(AttemptRequest(step=0, after=0, schedule=unused))
    check = sync_check.SyncCheck(
        settings.spec, *load_learner(settings, source, rollout), attempt, inputs.max_model_len
    )
    return Progress(phase="complete", step=rounds), sync_check.run(check, rounds, outputs, rollout.report)
