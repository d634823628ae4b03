"""Starts `grpo` in a fork of a process that has already done the imports, which are most of a tiny run's time."""

import faulthandler
import functools
import multiprocessing
import os
import socket
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from grpo.local import fork_server

PRELOADED = (
    "bitsandbytes",
    "grpo.api.checks",
    "grpo.api.exporting",
    "grpo.models.adapter",
    "torch.distributed.fsdp",
    "grpo.trainer.learning.learner",
    *(
        f"transformers.models.{each}.modeling_{each}"
        for each in ("lfm2", "llama", "qwen2", "qwen3_5_moe", "qwen3_vl")
    ),
)
READ_AT_START = ("HF_", "PYTHON")
"""A variable that begins like this takes effect only in a new Python."""

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload([*fork_server.PRELOADED, *PRELOADED])


def _read_at_start(variables):
    return {name: value for name, value in variables.items() if name.startswith(READ_AT_START)}


_usual = _read_at_start(os.environ)


def can_start(variables):
    return not torch.cuda.is_available() and _read_at_start(variables) == _usual


class Process:
    """The part of `subprocess.Popen` that the tests use. The output is appended to the two files."""

    def __init__(self, arguments, variables, stdout, stderr):
        self._process = forks.Process(target=_main, args=([*map(str, arguments)], variables, stdout, stderr))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _main(arguments, variables, stdout, stderr):
    from grpo.cli.main import main

    for number, file in ((1, stdout), (2, stderr)):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), number)
    faulthandler.enable()
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[:] = ["grpo", *arguments]
    fork_server.ForkServer.__init__ = functools.partialmethod(_fork_the_server, _descriptors())
    main()


def _descriptors():
    return {number for number in range(1024) if Path(f"/proc/self/fd/{number}").is_symlink()}


def _fork_the_server(server, inherited, process_group):
    """The launcher's own fork server has nothing left to import either, if it is a fork too."""
    ours, theirs = (each.detach() for each in socket.socketpair())
    if not (pid := os.fork()):
        try:
            os.setpgid(0, process_group)
            # The launcher's pipes must close when it ends, and multiprocessing still writes to its own.
            for number in _descriptors() - inherited - {theirs}:
                os.close(number)
            sys.stdout.reconfigure(write_through=True, line_buffering=True)
            fork_server._serve(Connection(theirs))
        finally:
            os._exit(1)
    os.close(theirs)
    server._process, server._connection = fork_server.ForkedProcess(pid), Connection(ours)
