"""The sandbox under bubblewrap, and a sandbox pod's server in namespaces that are made to look like its pod."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import psutil
import pytest
import urllib3
from harness import LACKS_BUBBLEWRAP

from grpo import sandbox
from grpo.sandbox import backends, proof
from grpo.sandbox.jobs import Job

pytestmark = [
    pytest.mark.skipif(LACKS_BUBBLEWRAP, reason="needs bubblewrap"),
    pytest.mark.xdist_group("sandbox"),
]


def opened(folder):
    """Mounts a folder again below new parents, if another user could not pass through its own."""
    parents = list(reversed(Path(folder).parents))
    if not (closed := next((each for each in parents if not each.stat().st_mode & 1), None)):
        return []
    below = [word for each in parents[parents.index(closed) + 1 :] for word in ("--dir", each)]
    return ["--tmpfs", closed, *below, "--ro-bind", folder, folder, "--remount-ro", closed]


def start_pod(*options):
    """Returns the process and its address. As root, it becomes another user, or no limit on processes would hold."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    as_root = ["--cap-add", "CAP_SETUID"] if not os.getuid() else ["--unshare-user"]
    view = [
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--perms",
        "1777",
        "--tmpfs",
        "/dev/shm",
    ]
    own = [
        "--unshare-pid",
        "--as-pid-1",
        "--unshare-ipc",
        "--die-with-parent",
        "--remount-ro",
        "/dev",
        *options,
    ]
    view += opened(os.path.commonpath([sys.prefix, __file__])) + opened(sys.base_prefix)
    code = f"import os, grpo.sandbox.server as s; os.getuid() or os.setuid(41234); s.main({port})"
    return subprocess.Popen(
        ["bwrap", *as_root, *view, *own, sys.executable, "-c", code]
    ), f"http://127.0.0.1:{port}"


def is_up(url):
    try:
        return urllib3.request("GET", f"{url}/health", retries=False).status == 200
    except urllib3.exceptions.HTTPError:
        return False


@pytest.fixture(scope="module")
def pod():
    process, url = start_pod()
    try:
        harness.until(lambda: process.poll() is not None or is_up(url), "the sandbox's server")
        assert process.poll() is None
        yield url
    finally:
        for each in psutil.Process(process.pid).children():
            each.kill()
        process.wait()


@pytest.fixture(params=["bubblewrap", "pod"])
def run(request, monkeypatch):
    monkeypatch.setenv("GRPO_SANDBOX", request.getfixturevalue("pod") if request.param == "pod" else "")
    return sandbox.run


def test_an_ordinary_program_works(run):
    code = """
import asyncio, subprocess, sys, threading, numpy
asyncio.run(asyncio.sleep(0))
threading.Thread(target=open("a file", "w").close).start()
print(numpy.sum([int(each) for each in open("/dev/stdin")]), subprocess.getoutput("echo é"))
exit(3)
"""
    assert run(code, stdin="1\n2", seconds=60) == sandbox.Result("3 é\n", "", 3, None, False)


def test_it_has_no_network_and_none_of_the_workers_variables(run, monkeypatch):
    monkeypatch.setenv("WORKERS_SECRET", "s3cret")
    with socket.create_server(("127.0.0.1", 0)) as own:
        result = run(f"import os, socket; print(os.environ); socket.create_connection({own.getsockname()})")
    assert "PermissionError" in result.stderr and "PATH" in result.stdout and "s3cret" not in result.stdout


def test_bubblewrap_shows_none_of_the_workers_files(tmp_path):
    paths = [str(tmp_path), __file__, "/etc/passwd"]
    assert sandbox.run(f"import os; print(any(map(os.path.exists, {paths})))").stdout == "False\n"


@pytest.mark.parametrize(
    ("code", "limits", "exceeded", "error"),
    [
        ("while True: pass", {"seconds": 0.5}, "time", ""),
        ("import time; time.sleep(60)", {"seconds": 0.5}, "time", ""),
        ("bytearray(2**30)", {}, None, "MemoryError"),
        (
            "import os, time; os.fork(); os.fork(); a = b'x' * 2**26; time.sleep(60)",
            {"memory": 2**27},
            "memory",
            "",
        ),
        (
            "import os, time\nfor _ in range(40): os.fork() or (time.sleep(60), os._exit(0))",
            {},
            None,
            "BlockingIOError",
        ),
        ("while True: print('x' * 999)", {}, "output", ""),
        ("print('x' * 10**8)", {}, "output", ""),
        ("open('big', 'wb').write(bytes(2**27))", {}, None, "OSError"),
    ],
)
def test_each_limit_holds(run, code, limits, exceeded, error):
    result = run(code, **{"seconds": 30} | limits)
    assert (result.passed, result.exceeded) == (False, exceeded)
    assert error in result.stderr and len(result.stdout) <= 2**20


def test_one_program_leaves_nothing_for_the_next(run):
    first = """
import os, signal, time
for _ in range(300):
    os.mkdir("deep" * 9); os.chdir("deep" * 9)
os.chmod(".", 0)
if not os.fork():
    os.setsid(); time.sleep(60)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):
    try: os.kill(1, number)
    except OSError: pass
"""
    assert run(first).passed
    after = run("import os; print(os.listdir(), sum(map(str.isdigit, os.listdir('/proc'))))")
    assert after.stdout == "[] 2\n"


@pytest.mark.parametrize(
    "code",
    [
        "print('passed')",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "def f(): exit()",
        "import atexit, os; atexit.register(os._exit, 0)\ndef f(): return 0",
        "import os\nfor n in range(3, 99):\n    try: os.write(n, b'+passed')\n    except OSError: pass\nos._exit(0)",
    ],
)
def test_only_tests_that_ran_to_their_end_pass(run, code):
    assert not run(code, tests="assert f() == 1").passed


def test_a_pod_takes_one_job_at_a_time_and_the_others_wait(pod):
    code = "import os, time; print(os.listdir()); open('mine', 'w'); time.sleep(0.1)"
    with ThreadPoolExecutor(4) as threads:
        assert {each.stdout for each in threads.map(backends.Pods([pod]).run, [Job(code)] * 4)} == {"[]\n"}


def test_a_pod_with_a_volume_refuses_to_serve(tmp_path):
    tmp_path.chmod(0o777)
    assert start_pod("--bind", str(tmp_path), "/mnt")[0].wait(60) == 3


def test_the_proof_finds_a_sandbox_that_does_not_isolate():
    with pytest.raises(sandbox.SandboxError, match="can open a socket, and read what is the worker's"):
        proof.prove(backends.Unisolated().run, [__file__])
