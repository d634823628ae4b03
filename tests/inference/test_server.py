import os
import signal
import sys

import psutil
import pytest
from harness import all_end, until

from grpo.inference import replica
from grpo.inference.server import Server, ask_for_restart
from grpo.plumbing.errors import RunError
from grpo.plumbing.http.connection import Connection
from grpo.plumbing.settings import LOOPBACK, free_port
from grpo.plumbing.waiting import in_thread


def test_a_server_that_stops_answering_is_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("GRPO_STATE", str(tmp_path))
    for route in ("health", "grpo/alive"):
        (tmp_path / route).mkdir(parents=True)
        (tmp_path / route / "index.html").touch()
    port = free_port(LOOPBACK)
    command = [
        sys.executable,
        "-m",
        "http.server",
        f"--bind={LOOPBACK}",
        f"--directory={tmp_path}",
        str(port),
    ]
    server = Server(command, dict(os.environ))
    connection, process = Connection("vLLM", f"http://{LOOPBACK}:{port}", ""), psutil.Process(server.pid)
    assert replica.comes_up(server, connection)

    answers, call = [], connection.call
    monkeypatch.setattr(connection, "call", lambda *given, **named: answers.append(call(*given, **named)))
    watching = in_thread(lambda: replica.watch(server, connection, silence_seconds=1))
    until(lambda: len(answers) > 20 or watching.done(), "more answers than one deadline has")
    ask_for_restart("1.2")
    assert watching.result() == "1.2"

    (tmp_path / "restart").unlink()
    server.send_signal(signal.SIGSTOP)
    with pytest.raises(RunError, match="waited 2 s for vLLM's engine to answer"):
        replica.watch(server, connection, silence_seconds=1)
    all_end([process])
