"""Runs vLLM's own command line in a child process, which imports vLLM before it is given its arguments.

Those imports take many seconds, and so go on while the role still waits for the run's inputs.
"""

import contextlib
import json
import os
import runpy
import subprocess
import sys
from typing import Self

from grpo.inference.server import Server
from grpo.plumbing.http.serving import KEEP_ALIVE_SECONDS
from grpo.plumbing.imports import uncollected
from grpo.plumbing.settings import LOOPBACK, Settings


class VllmProcess(Server):
    def __init__(self, settings: Settings) -> None:
        variables = {
            "VLLM_SERVER_DEV_MODE": "1",  # This enables the weight-sync routes, which `Gate` guards.
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": str(int(settings.plan.sync.sends_adapter)),
            "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": str(KEEP_ALIVE_SECONDS),
            "VLLM_HOST_IP": LOOPBACK,  # A replica's processes are all on one machine.
            "VLLM_NO_USAGE_STATS": "1",
        }
        # Without forking, vLLM's three processes would each import it again, one after another. vLLM still spawns
        # where a fork is unsafe.
        defaults = {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}
        command = [sys.executable, "-m", __name__]
        super().__init__(command, {**defaults, **os.environ, **variables}, stdin=subprocess.PIPE)

    def serve(self, arguments: list[str]) -> Self:
        """Go on as `vllm serve` with these arguments. If the imports have failed, `cause` says why."""
        assert self.stdin
        with contextlib.suppress(BrokenPipeError), self.stdin:
            json.dump(arguments, self.stdin)
        return self


if __name__ == "__main__":
    with uncollected():
        import vllm.entrypoints.cli.serve  # noqa: F401
    sys.argv = ["vllm", "serve", *json.load(sys.stdin)]
    runpy.run_module("vllm.entrypoints.cli.main", run_name="__main__")
