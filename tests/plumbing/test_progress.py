import subprocess
import sys
import time

import pytest

from grpo.plumbing import progress, waiting
from grpo.plumbing.errors import RunError

STEPS = """
import mmap, sys
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


@pytest.mark.parametrize(
    ("statement", "counts"),
    [
        ("open(sys.argv[1], 'rb').readinto(buffer)", True),
        ("open(sys.argv[1], 'wb').write(buffer)", True),
        ("file = open(sys.argv[1], 'r+b'); mapped = mmap.mmap(file.fileno(), 0); mapped.find(b'x')", True),
        ("print('a line of the log', file=sys.stderr)", False),
        ("for _ in range(10**6): pass", False),
    ],
)
def test_reading_and_writing_are_progress_but_logging_and_spinning_are_not(tmp_path, statement, counts):
    (tmp_path / "weights").write_bytes(bytes(2**23))
    command = [sys.executable, "-c", STEPS, tmp_path / "weights"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        traffic, seen = progress.Traffic(process.pid), []
        for line in ("buffer = bytearray(b'y' * 2**23)", statement):
            print(line, file=process.stdin, flush=True)
            process.stdout.readline()
            seen.append(traffic.progress())
    assert (seen[0] != seen[1]) == counts


@pytest.mark.parametrize("advance", [lambda _: progress.note_progress(), progress.hear_progress])
def test_a_deadline_lasts_as_long_as_any_role_makes_progress(monkeypatch, advance):
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    deadline = waiting.Deadline("a large model to load")
    for now in range(1000, 10_000, 1000):
        advance(now)
        deadline.check()
    now += waiting.PATIENCE_SECONDS + 1
    with pytest.raises(RunError, match="waited 1800 s for a large model to load"):
        deadline.check()
