"""This benchmark counts the short programs that the sandbox runs in a second, beside plain Python starts.

It needs bubblewrap. Each program is a small function with three tests, as the `code` reward runs it.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import print_result
from grpo import sandbox

CODE = "import math\n\ndef f(n):\n    return sum(math.isqrt(each) for each in range(n))\n"
TESTS = "assert f(0) == 0\nassert f(5) == 5\nassert f(1000) > 0"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--programs", type=int, default=200, help="how many to run in each of five rounds")


def run(args: argparse.Namespace) -> None:
    cores = len(os.sched_getaffinity(0))

    def rate(passes: Callable[[], bool]) -> float:
        started = time.perf_counter()
        with ThreadPoolExecutor(cores) as threads:
            assert all(threads.map(lambda _: passes(), range(args.programs)))
        return round(args.programs / (time.perf_counter() - started), 1)

    sandbox.run("")
    plain = [sys.executable, "-S", "-c", CODE + TESTS]
    rounds = [
        (rate(lambda: sandbox.run(CODE, tests=TESTS).passed), rate(lambda: not subprocess.call(plain)))
        for _ in range(5)
    ]
    print_result(
        {
            "cores": cores,
            **dict(zip(("sandbox", "plain"), map(sorted, zip(*rounds, strict=True)), strict=True)),
        }
    )
