"""The inference role: start an engine, and tell the rollout API where it is for as long as it is up."""

import logging

from grpo.connection import Connection, Unreachable
from grpo.errors import RunError
from grpo.inference import vllm_engine
from grpo.plan import Role
from grpo.pretrained import Pretrained, locate_model
from grpo.rollout.client import RolloutClient
from grpo.rollout.heartbeat import Heartbeat
from grpo.serving import serve_in_background
from grpo.settings import Settings
from grpo.waiting import Deadline

log = logging.getLogger(__name__)


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    (_run_vllm if settings.plan.engine == "vllm" else _run_transformers)(settings, rollout, heartbeat)


def _run_transformers(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    from grpo.inference.transformers_engine import Engine, create_app

    model, _ = _wait_for_model(settings, rollout)
    engine = Engine(model, settings.plan.dtype, on_gpu=settings.plan.trainer_gpus > 0)
    listener = settings.listen(Role.INFERENCE)
    serve_in_background(create_app(engine), listener)
    _announce(settings.url(listener.getsockname()[1]), heartbeat)
    engine.run()


def _run_vllm(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    with settings.reserve(Role.INFERENCE) as address:
        server = vllm_engine.start(settings, *_wait_for_model(settings, rollout), address)
        url = settings.url(address.getsockname()[1])
        connection, deadline = Connection("vLLM", url, settings.token), Deadline("vLLM to start")
        while server.poll() is None:
            try:
                connection.call("GET", "/health", timeout=2)
            except Unreachable:
                deadline.check(pause=0.5)
            else:
                _announce(url, heartbeat)
                server.wait()
    raise RunError(f"vLLM ended with code {server.returncode}: {server.cause()}")


def _wait_for_model(settings: Settings, rollout: RolloutClient) -> tuple[Pretrained, int]:
    inputs = rollout.wait_for_inputs()
    return locate_model(settings.spec, settings.base, inputs.revisions), inputs.max_model_len


def _announce(url: str, heartbeat: Heartbeat) -> None:
    log.info("serving at %s; waiting for the trainer's weights", url)
    heartbeat.announce(url)
