"""Runs one role as this process, and tells the launcher how it ended."""

import importlib
import logging
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from grpo.errors import FatalError, RunError
from grpo.limits import check_supported
from grpo.outputs import Outputs
from grpo.plan import Exit, Role, Variable
from grpo.serving import new_app, serve_in_background
from grpo.settings import read_settings, variable
from grpo.spec import SpecError
from grpo.waiting import Stopped

MODULES = {
    Role.ROLLOUT: "grpo.rollout.server",
    Role.ENV: "grpo.env.worker",
    Role.INFERENCE: "grpo.inference.replica",
    Role.TRAINER: "grpo.trainer.role",
}

log = logging.getLogger(__name__)


def run_role(role: Role) -> NoReturn:
    logging.basicConfig(format=f"%(asctime)s {role} %(levelname)s %(message)s")
    logging.getLogger("grpo").setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # A container's first process gets no default action for a signal.
    signal.signal(signal.SIGTERM, lambda *_: leave(Exit.STOPPED))
    try:
        if role == Role.TRAINER and Variable.HOST in os.environ:
            _keep_log(Outputs(Path(variable(Variable.OUTPUT))).logs / f"{role}.log")
        settings = read_settings()
        check_supported(settings.spec)
        if role in (Role.ENV, Role.TRAINER):
            serve_in_background(new_app(role), settings.listen(role))
        leave(Exit.DONE, importlib.import_module(MODULES[role]).main(settings) or "")
    except Stopped:
        leave(Exit.STOPPED)
    except (SpecError, RunError) as error:
        log.error("%s", error)
        leave(Exit.FATAL if isinstance(error, SpecError | FatalError) else Exit.CRASHED, str(error))
    except Exception as error:
        log.exception("crashed")
        leave(Exit.CRASHED, f"{type(error).__name__}: {error}")


def _keep_log(file: Path) -> None:
    """In a pod, where no launcher keeps the role's output."""
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.root.handlers[0].formatter)
    logging.root.addHandler(handler)


def leave(code: int, message: str = "") -> NoReturn:
    """At once: threads may be blocked in a transfer or a reward, and the launcher ends any children."""
    if message and (file := os.environ.get(Variable.ERROR_FILE)):
        Path(file).write_text("; ".join(message.splitlines())[:2000], encoding="utf-8", errors="replace")
    sys.stdout.flush()
    os._exit(code)
