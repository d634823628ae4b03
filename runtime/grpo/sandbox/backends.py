"""Chooses where a process's jobs run: under bubblewrap, in the run's sandbox pods, or with no isolation."""

import dataclasses
import json
import os
import random
import tempfile
import threading
import time
from typing import Protocol

import urllib3

from grpo.sandbox.bubblewrap import Bubblewrap
from grpo.sandbox.execution import execute
from grpo.sandbox.jobs import Job, Result, SandboxError
from grpo.spec.plan import UNISOLATED, Variable

LOST_PODS = 3
"""A job that is under way in this many pods as they end is taken to have exhausted their memory."""

_ADVICE = (
    "Install bubblewrap 0.7 or later and libseccomp (`apt install bubblewrap`), and run where user namespaces are "
    "allowed, such as in a container with --privileged. On a cluster, `sandbox: {}` in the spec starts sandbox pods. "
    "To run the code with no isolation, set spec.sandbox.isolation to none"
)


class Backend(Protocol):
    slots: int
    """How many jobs one process should run at once."""

    def run(self, job: Job) -> Result: ...


class Unisolated:
    slots = 1

    def run(self, job: Job) -> Result:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return execute(job, folder, isolated=False)


class Pods:
    """Each pod takes one job at a time, and serves only once it has proved its isolation."""

    def __init__(self, urls: list[str]) -> None:
        self._urls, self.slots = urls, len(urls)
        self._pool = urllib3.PoolManager(len(urls), retries=False)

    def run(self, job: Job) -> Result:
        """Waits for a free pod for as long as it takes, since the reward or the tool that asks has a timeout."""
        body, timeout = json.dumps(dataclasses.asdict(job)), urllib3.Timeout(connect=2, read=job.seconds + 30)
        lost = 0
        while lost < LOST_PODS:
            for url in random.sample(self._urls, len(self._urls)):
                try:
                    answer = self._pool.request("POST", f"{url}/jobs", body=body, timeout=timeout)
                except urllib3.exceptions.HTTPError as error:
                    lost += not isinstance(error, urllib3.exceptions.ConnectTimeoutError)
                    continue
                if answer.status == 200:
                    return Result(**answer.json())
                if answer.status != 503:
                    raise SandboxError(
                        f"the sandbox at {url} failed: {answer.data.decode(errors='replace'):.300}"
                    )
            time.sleep(0.02)
        return Result("", "the sandbox's pod ended", -9, "memory", False)


_chosen: dict[str, Backend] = {}
_lock = threading.Lock()


def backend() -> Backend:
    setting = os.environ.get(Variable.SANDBOX, "")
    with _lock:
        if setting not in _chosen:
            _chosen[setting] = (
                Unisolated() if setting == UNISOLATED else Pods(setting.split()) if setting else _local()
            )
        return _chosen[setting]


def _local() -> Backend:
    try:
        return Bubblewrap()
    except SandboxError as error:
        raise SandboxError(f"no sandbox can isolate code here: {error}. {_ADVICE}") from None
