"""Points a stock Atropos environment at a run, and keeps its script running."""

import hashlib
import hmac
import logging
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import yaml

from grpo.errors import FatalError
from grpo.spec import RunSpec
from grpo.spec.environment import Environment

PREFIX = "/atropos"

QUICK_SECONDS, QUICK_ENDS = 120, 3
"""A script that fails this soon, so many times in a row, fails the run."""

log = logging.getLogger(__name__)


def key_of(token: str, environment: str) -> str:
    """A stock environment cannot send a token, so its address holds a secret, which opens nothing else."""
    return hmac.new(token.encode(), f"atropos {environment}".encode(), hashlib.sha256).hexdigest()[:32]


def configuration(spec: RunSpec, environment: Environment, model: str, rollout_url: str, token: str) -> str:
    assert environment.atropos
    url = f"{rollout_url.rstrip('/')}{PREFIX}/{key_of(token, environment.name)}"
    batches = spec.training.max_staleness + 1
    defaults = {
        "tokenizer_name": model,
        "use_wandb": False,
        "wandb_name": environment.name,
        "max_token_length": spec.sampling.max_tokens,
        "max_num_workers": min(batches * spec.training.prompts_per_step, 256),
        "total_steps": -1,
        "steps_per_eval": 0,
    }
    ours = {
        "rollout_server_url": url,
        "group_size": spec.sampling.group_size,
        "max_batches_offpolicy": batches,
    }
    server = {"base_url": f"{url}/v1", "model_name": model, "api_key": "none", "server_type": "vllm"}
    # With one server listed, an environment whose defaults are not a list would go to localhost instead.
    document: dict[str, Any] = {
        "env": defaults | environment.atropos.config | ours,
        "openai": [server, dict(server)],
    }
    return str(yaml.safe_dump(document | {"slurm": False}))


def keep_running(script: Path, field: str, config: str, file: Path, variables: Mapping[str, str]) -> NoReturn:
    """It also ends by itself, when the rollout API is away for three seconds."""
    file.touch(mode=0o600)
    file.write_text(config, encoding="utf-8")
    secret, failures = config.partition(f"{PREFIX}/")[2][:32], 0
    while True:
        started, command = time.monotonic(), [sys.executable, str(script), "serve", "--config", str(file)]
        last: deque[str] = deque(["it gave no reason"], maxlen=1)
        with subprocess.Popen(
            command,
            env=variables,
            cwd=file.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                sys.stderr.write(line := line.replace(secret, "KEY"))
                last.extend(filter(None, [line.strip()]))
        quick = process.returncode > 0 and time.monotonic() - started < QUICK_SECONDS
        message = f"{field}: {script.name} ended with code {process.returncode}: {last[0]:.500}"
        if (failures := failures + 1 if quick else 0) >= QUICK_ENDS:
            raise FatalError(message)
        log.warning("%s; starting it again", message)
        time.sleep(1)
