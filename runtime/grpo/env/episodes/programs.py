"""Runs a user's program for one episode: a function in a pool process, or a command."""

import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from grpo.env.episodes.agents import in_own_thread
from grpo.env.rewards.scores import one_number
from grpo.env.user_code.code import Code, with_arguments
from grpo.env.user_code.pool import Fault, ProcessPool, TimedOut
from grpo.plumbing.processes import guarded_group, kill_descendants

ARGUMENTS = ("base_url", "api_key", "prompt", "seed")

TAIL_BYTES = 4096
MAX_OUTPUT_BYTES = 2**26


class Clock(NamedTuple):
    seconds: float
    idle: Callable[[], float]
    """A program times out once this, the time since its last answer from the model, is over `seconds`."""


def call_function(code: Code, arguments: dict[str, Any]) -> Any:
    """This runs in a pool process."""

    async def call() -> float | None:
        return one_number(await in_own_thread(code, with_arguments(code.load(), arguments)))

    return call()


class Command(NamedTuple):
    words: list[str]
    folder: Path
    pool: ProcessPool
    """The command gets the variables of this pool's processes, and so the same Python."""

    def run(self, row: dict[str, Any], base_url: str, api_key: str, clock: Clock) -> float | None:
        variables = self.pool.variables | {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": api_key}
        variables |= {"ANTHROPIC_BASE_URL": base_url.removesuffix("/v1"), "ANTHROPIC_API_KEY": api_key}
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
            guarded_group("KILL") as guard,
        ):
            os.pwrite(stdin.fileno(), json.dumps(row, default=str).encode() + b"\n", 0)
            streams: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            try:
                process = subprocess.Popen(
                    self.words, cwd=self.folder, env=variables, process_group=guard.pid, **streams
                )
            except OSError as error:
                raise Fault(f"could not be started: {error}") from None
            try:
                _wait(process, clock, (stdout, stderr))
            finally:
                if process.poll() is None:
                    kill_descendants(process.pid)
                    process.kill()
                    process.wait()
            if process.returncode:
                os.write(2, (errors := _tail(stderr)).encode() + b"\n")
                raise Fault(
                    f"ended with code {process.returncode}: {errors.rpartition(chr(10))[2]:.500}".rstrip(": ")
                )
            last = _tail(stdout).rpartition("\n")[2].strip()
        is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?inf(inity)?", last, re.I)
        return one_number(float(last) if is_number else math.nan)


def _wait(process: subprocess.Popen[bytes], clock: Clock, outputs: tuple[IO[bytes], ...]) -> None:
    while True:
        try:
            process.wait(min(clock.seconds, 1))
            return
        except subprocess.TimeoutExpired:
            if clock.idle() > clock.seconds:
                raise TimedOut(clock.seconds) from None
            if any(os.fstat(each.fileno()).st_size > MAX_OUTPUT_BYTES for each in outputs):
                raise Fault(f"printed more than {MAX_OUTPUT_BYTES:,} bytes") from None


def _tail(file: IO[bytes]) -> str:
    start = max(os.fstat(file.fileno()).st_size - TAIL_BYTES, 0)
    return os.pread(file.fileno(), TAIL_BYTES, start).decode(errors="replace").strip()
