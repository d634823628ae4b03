"""What a sandbox is asked to run, and what it answers."""

from dataclasses import dataclass
from typing import Literal

MAX_INPUT_CHARACTERS = 2**24
LARGEST = {"seconds": 3600, "memory": 2**40, "processes": 1024, "output": 2**24}
LEAST_MEMORY = 2**26
"""Python itself needs nearly this much."""

Limit = Literal["time", "memory", "output"]


class SandboxError(Exception):
    """The sandbox itself failed, or cannot isolate. Nothing that the code in it does raises this."""


@dataclass(frozen=True)
class Job:
    code: str
    stdin: str = ""
    tests: str | None = None
    seconds: float = 10
    memory: int = 2**30
    processes: int = 32
    output: int = 2**20

    def __post_init__(self) -> None:
        for name, largest in LARGEST.items():
            least = LEAST_MEMORY if name == "memory" else 0.01
            if not least <= getattr(self, name) <= largest:
                raise ValueError(f"{name} must be from {least:,} to {largest:,}")
        if len(self.code) + len(self.stdin) + len(self.tests or "") > MAX_INPUT_CHARACTERS:
            raise ValueError(
                f"the code, its input and its tests have over {MAX_INPUT_CHARACTERS:,} characters"
            )


@dataclass(frozen=True)
class Result:
    stdout: str
    stderr: str
    exit_code: int
    exceeded: Limit | None
    """The limit for which the code was killed. An allocation that is too large only raises `MemoryError` in it."""
    passed: bool
    """Whether the code ended with 0 within its limits, and its tests, if it has any, ran to their end."""
