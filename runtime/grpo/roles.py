"""Runs one role as this process, and tells the launcher how it ended."""

import dataclasses
import errno
import importlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from grpo.clients.archives import Archives
from grpo.clients.heartbeat import Heartbeat
from grpo.clients.rollout import RolloutClient
from grpo.data import cache
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import FatalError, RunError, describe
from grpo.plumbing.exits import leave
from grpo.plumbing.http.serving import new_app, serve_in_background
from grpo.plumbing.imports import hide_torch, uncollected
from grpo.plumbing.logs import JsonLines
from grpo.plumbing.progress import follow_traffic
from grpo.plumbing.settings import Settings, own_rank, read_settings, variable
from grpo.plumbing.telemetry import identify, idleness
from grpo.plumbing.waiting import Deadline, Stopped
from grpo.spec import SpecError
from grpo.spec.plan import LEADING_ROLES, PORTS, Exit, Role, Variable

MODULES = {
    Role.ROLLOUT: "grpo.rollout_role",
    Role.ENV: "grpo.env.worker",
    Role.INFERENCE: "grpo.inference.replica",
    Role.TRAINER: "grpo.trainer.role",
    Role.SCORER: "grpo.scorer.server",
    Role.EVALUATOR: "grpo.evaluator.role",
}
DISK_FAULTS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "the disk is full; make room"),
    **dict.fromkeys((errno.EROFS, errno.EACCES), "a file cannot be used; change its permissions"),
}
"""The errors that a restart would only meet again, each with its remedy."""

log = logging.getLogger(__name__)


def run_role(role: Role) -> NoReturn:
    if role == Role.SANDBOX:  # It has no spec and no token, and tells no one of itself.
        importlib.import_module("grpo.sandbox.server").main(PORTS[role])
    rank = own_rank() if role == Role.TRAINER else 0
    name = f"{role}-{rank}" if rank else role
    logging.basicConfig(format=f"%(asctime)s {name} %(levelname)s %(message)s")
    logging.getLogger("grpo").setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # A container's first process gets no default action for a signal.
    signal.signal(signal.SIGTERM, lambda *_: leave(Exit.STOPPED))
    try:
        if role in LEADING_ROLES and Variable.HOST in os.environ:
            _keep_log(Outputs(Path(variable(Variable.OUTPUT))).logs / f"{name}.log")
        settings = read_settings()
        if settings.spec.tracking.logs == "json":
            for handler in logging.root.handlers:
                handler.setFormatter(JsonLines(settings.run.metadata.name, name))
        identify(settings.run.metadata.name, role)
        idleness.reset()
        leave(Exit.DONE, _run(role, rank, settings) or "")
    except Stopped:
        leave(Exit.STOPPED)
    except (SpecError, RunError) as error:
        log.error("%s", error)
        leave(Exit.FATAL if isinstance(error, SpecError | FatalError) else Exit.CRASHED, str(error))
    except Exception as error:
        log.exception("crashed")
        if isinstance(error, OSError) and (remedy := DISK_FAULTS.get(error.errno or 0)):
            leave(Exit.FATAL, f"{remedy} and resume the run ({describe(error)})")
        leave(Exit.CRASHED, f"{type(error).__name__}: {error}")


def _run(role: Role, rank: int, settings: Settings) -> str | None:
    if pulse := os.environ.get(Variable.PULSE):
        threading.Thread(target=_pulse, args=(Path(pulse),), daemon=True).start()
    if role in (Role.ROLLOUT, Role.ENV):
        hide_torch()
    if role == Role.TRAINER or (role == Role.SCORER and settings.spec.scorer.gpus <= 1):
        # Micro-batches differ in size, and would otherwise leave the GPU's memory full of holes. A scorer with more
        # GPUs would pass the setting on to its vLLM, whose workers could then not map each other's memory.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if role == Role.ROLLOUT:
        return _main_of(role)(settings)
    if role == Role.ENV or (role in LEADING_ROLES and rank % max(settings.plan.trainer_gpus, 1) == 0):
        listener = settings.listen(role)
        log.info("metrics are at %s/metrics", settings.url(listener.getsockname()[1]))
        serve_in_background(new_app(role), listener)
    rollout = RolloutClient(settings.rollout_url, settings.token)
    heartbeat = Heartbeat(rollout, role, settings.spec.watchdog.silence_seconds, rank)
    heartbeat.start()
    follow_traffic(with_children=role in (Role.INFERENCE, Role.SCORER))
    return _main_of(role)(_with_bundle(settings, role), rollout, heartbeat)


def _with_bundle(settings: Settings, role: Role) -> Settings:
    """In a pod, fetches the files that `grpo submit` uploads, and makes relative paths start from them."""
    spec = settings.spec
    models = [
        spec.model.name,
        spec.training.start_from,
        spec.critic and spec.critic.model,
        *spec.reward_models,
    ]
    models += [each.name for each in spec.teachers.values()]
    needs_it = role == Role.ENV or any(name and name.startswith("./") for name in models)
    if not (spec.bundle and needs_it and Variable.HOST in os.environ):
        return settings
    name, archives = f"files-{spec.bundle.sha256}", Archives(settings.rollout_url, settings.token)

    def fetch(folder: Path) -> None:
        log.info("fetching the run's files, once `grpo submit` has uploaded them")
        deadline = Deadline("the run's files; submit the run again to upload them")
        while not archives.fetch(name, folder):
            deadline.check(pause=1)

    return dataclasses.replace(settings, base=cache.entry(settings.state, "bundle", fetch))


def _main_of(role: Role) -> Callable[..., str | None]:
    with uncollected():
        main: Callable[..., str | None] = importlib.import_module(MODULES[role]).main
    return main


def _pulse(file: Path) -> NoReturn:
    while True:
        file.touch()
        time.sleep(1)


def _keep_log(file: Path) -> None:
    """Writes the log to a file too, because in a pod no launcher keeps the role's output."""
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.root.handlers[0].formatter)
    logging.root.addHandler(handler)
