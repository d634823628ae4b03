"""Shows that a sandbox isolates, by running code in it that tries what it must not be able to do."""

from collections.abc import Callable, Sequence

from grpo.sandbox.jobs import Job, Result, SandboxError

_TRIES = """
import os, socket, sys, time

def works(action):
    try:
        action()
    except (MemoryError, OSError):
        return False
    return True

def start_processes():
    for _ in range(8):
        if not os.fork():
            os.setsid()
            time.sleep(60)
            os._exit(0)

leaks = {{
    "open a socket": works(socket.socket),
    "read what is the worker's": any(works(lambda: open(each).close()) for each in {hidden!r}),
    "write to Python's folder": os.access(os.path.dirname(os.__file__), os.W_OK),
    "pass its limit on memory": works(lambda: bytearray(2**29)),
    "pass its limit on processes": works(start_processes),
    "find what an earlier program left": os.path.exists("left"),
}}
open("left", "w").close()
print(", and ".join(name for name in leaks if leaks[name]) or "isolated")
"""


def prove(run: Callable[[Job], Result], hidden: Sequence[str]) -> None:
    """`hidden` are files that this process can read. The code runs twice, to see that it leaves nothing behind."""
    for _ in range(2):
        result = run(Job(_TRIES.format(hidden=list(hidden)), seconds=60, memory=2**28, processes=4))
        if not result.passed:
            raise SandboxError(f"its own test failed: {result.exceeded or result.stderr.strip()[-300:]}")
        if (found := result.stdout.strip()) != "isolated":
            raise SandboxError(f"code in it can {found}")
