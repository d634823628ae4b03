"""Starts an inference engine, and announces its address to the rollout API for as long as it is up."""

import contextlib
import logging
import socket
import time
from collections.abc import Callable

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Inputs
from grpo.clients.replica import ALIVE, ReplicaControl
from grpo.clients.rollout import RolloutClient
from grpo.inference.server import Server, restart_file
from grpo.inference.vllm.process import VllmProcess
from grpo.models.pretrained import Pretrained, locate_policy
from grpo.plumbing.child_server import comes_up
from grpo.plumbing.errors import RunError
from grpo.plumbing.http.connection import Connection
from grpo.plumbing.http.serving import serve_in_background
from grpo.plumbing.imports import uncollected
from grpo.plumbing.progress import own_progress
from grpo.plumbing.settings import Settings
from grpo.plumbing.waiting import Deadline, in_thread
from grpo.spec.plan import Role

Start = Callable[[Settings, Pretrained, Inputs, socket.socket, str | None], Server]

log = logging.getLogger(__name__)


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    if settings.plan.engine == "vllm":
        return _run_server("vLLM", _vllm_starter(settings), settings, rollout, heartbeat)
    with uncollected():
        from grpo.inference import transformers_engine

    if settings.spec.weight_sync.restart:
        return _run_server("the transformers engine", transformers_engine.start, settings, rollout, heartbeat)
    model, _ = _wait_for_model(settings, rollout)
    engine = transformers_engine.Engine(
        model, settings.plan.dtype, settings.plan.trainer_gpus > 0, settings.spec
    )
    listener = settings.listen(Role.INFERENCE)
    serve_in_background(transformers_engine.create_app(engine), listener)
    _announce(settings.url(listener.getsockname()[1]), heartbeat)
    engine.run()


def _vllm_starter(settings: Settings) -> Start:
    """The first process begins at once, and any later one when vLLM is restarted."""
    waiting = [VllmProcess(settings)]
    with uncollected():
        from grpo.inference.vllm.arguments import serve_arguments

    return lambda *given: (waiting.pop() if waiting else VllmProcess(settings)).serve(serve_arguments(*given))


def _run_server(
    name: str, start: Start, settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat
) -> None:
    with settings.reserve(Role.INFERENCE) as address:
        url, version = settings.url(address.getsockname()[1]), None
        model, inputs = _wait_for_model(settings, rollout)
        while True:
            restart_file().unlink(missing_ok=True)
            server = start(settings, model, inputs, address, version)
            if comes_up(server, connection := Connection(name, url, settings.token)):
                # The engine sleeps at once, because the trainer is waiting for that memory to load its model.
                if settings.spec.weight_sync.sleep:
                    ReplicaControl(url, settings.token, attempt=0).sleep()
                _announce(url, heartbeat)
            if not (version := watch(server, connection, settings.spec.watchdog.silence_seconds)):
                raise RunError(f"{name} ended with code {server.returncode}: {server.cause()}")
            log.info("restarting %s with version %s", name, version)
            server.end()


def watch(server: Server, connection: Connection, silence_seconds: float) -> str | None:
    """Wait as `Server.wait_for_restart` does, but end a server whose engine hangs.

    An engine that is compiling a kernel or reading files does not answer either, but it makes progress.
    """
    deadline = Deadline(f"{connection.name}'s engine to answer", 2 * silence_seconds, progress=own_progress)
    period = silence_seconds / 8

    def ask() -> None:
        while server.poll() is None:
            with contextlib.suppress(RunError):
                connection.call("GET", ALIVE, timeout=2 * silence_seconds)
                deadline.reset()
            time.sleep(period)

    in_thread(ask)
    try:
        return server.wait_for_restart(deadline.check)
    except RunError as error:
        server.end(seconds=0)
        raise RunError(f"{error}, twice spec.watchdog.silenceSeconds") from None


def _wait_for_model(settings: Settings, rollout: RolloutClient) -> tuple[Pretrained, Inputs]:
    inputs = rollout.wait_for_inputs(settings.spec)
    return locate_policy(settings.spec, settings.base, inputs), inputs


def _announce(url: str, heartbeat: Heartbeat) -> None:
    log.info("serving at %s; waiting for the trainer's weights", url)
    heartbeat.announce(url)
