"""Runs Python code that a model wrote, with no network and none of the worker's files or variables.

    from grpo import sandbox

    result = sandbox.run("print(int(input()) + 1)", stdin="41")

The first call in a process proves the isolation, and raises `SandboxError` where there is none to be had.
"""

from grpo.sandbox.backends import backend
from grpo.sandbox.jobs import Job, Result, SandboxError

__all__ = ["Result", "SandboxError", "run"]


def run(
    code: str,
    *,
    stdin: str = "",
    tests: str | None = None,
    seconds: float = Job.seconds,
    memory: int = Job.memory,
    processes: int = Job.processes,
    output: int = Job.output,
) -> Result:
    """Runs `code`, and then any `tests`, which are Python statements that see its names.

    `memory` and `output` are in bytes, and `processes` counts threads too. Whatever the code does, this returns.
    """
    return backend().run(Job(code, stdin, tests, seconds, memory, processes, output))
