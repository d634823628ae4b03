"""Runs vLLM's own command line in a child process, which imports vLLM before it is given its arguments.

Those imports take many seconds, and so go on while the role still waits for the run's inputs. They are also made
only once: vLLM's other processes are forks of that child.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Self

from grpo.inference.server import Server
from grpo.inference.vllm import packed_logprobs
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


def in_a_fork(function: Callable[[], Any], otherwise: Callable[[Callable[[], Any]], Any]) -> Any:
    """Return what `function` returns in a fork of this process. If that fails, it is passed to `otherwise`."""
    receiving, sending = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sending.send(function()))
    with sending:
        child.start()
    try:
        return receiving.recv()
    except EOFError:
        return otherwise(function)
    finally:
        child.join()


if __name__ == "__main__":
    with uncollected():
        import vllm.entrypoints.cli.serve  # noqa: F401
        from vllm.model_executor.models import registry
    # vLLM inspects a model's class in a new process, to keep CUDA out of this one.
    if own := getattr(registry, "_run_in_subprocess", None):
        registry._run_in_subprocess = functools.partial(in_a_fork, otherwise=own)
    sys.argv = ["vllm", "serve", *json.load(sys.stdin)]
    # Our scheduler is named only for a release whose insides are known.
    if any(each.startswith("--scheduler-cls=grpo.") for each in sys.argv):
        packed_logprobs.install()
    runpy.run_module("vllm.entrypoints.cli.main", run_name="__main__")
