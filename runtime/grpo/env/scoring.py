"""Runs rewards in processes of their own: they use several cores, and a hung one can be told from a slow run."""

import multiprocessing
import os
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from grpo.env.rewards import Call, RewardFunction, Scores
from grpo.errors import FatalError

MAX_PROCESSES = 8


class Scorer:
    def __init__(self, timeout: float) -> None:
        processes = min(os.cpu_count() or 1, MAX_PROCESSES)
        self._timeout = timeout
        self._pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
        self._free = threading.Semaphore(processes)  # so that time spent queueing is not the reward's

    def score(self, function: RewardFunction, call: Call, where: str) -> Scores:
        try:
            with self._free:
                self._pool.submit(int).result()  # nor is the start of a process
                return self._pool.submit(function.score, call).result(self._timeout)
        except FatalError as error:
            fault = str(error)
        except TimeoutError:
            fault = f"took over {self._timeout:g} s (spec.env.rewardTimeoutSeconds)"
        except BrokenExecutor:
            fault = "lost its process, which crashed or ran out of memory"
        raise FatalError(f"{function.field}: on {where}, the reward {function.name} {fault}")
