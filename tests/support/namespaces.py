"""Pods made of Linux namespaces. They have only IPv6 addresses, and a bridge that leads nowhere else joins them."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess

import pytest


def can_be_made():
    has_tools = all(map(shutil.which, ("ip", "nft", "nsenter", "unshare")))
    return (
        has_tools
        and subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
    )


needs_namespaces = pytest.mark.skipif(not can_be_made(), reason="needs root, iproute2 and nftables")


class Host:
    """Its namespaces have no names, so they end with their last process, and leave nothing behind."""

    def __init__(self, address=None):
        self.address, self._started = address, []
        holder = ["unshare", "--net", "--uts", "--mount", "cat"]
        self._holder = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        # The echo proves that the namespaces exist, so that no later command can act on the machine's own.
        self._holder.stdin.write(b"x")
        assert self._holder.stdout.read(1) == b"x"
        self.pid = self._holder.pid

    def run(self, *command, text=None):
        done = subprocess.run(self._inside(command), input=text, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *command, variables, log):
        with log.open("a") as output:
            process = subprocess.Popen(
                self._inside(command),
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        self._started.append(process)
        return process

    def vanish(self):
        """Drops every packet to and from the other hosts, so that they get neither a FIN nor a reset."""
        rules = """table inet vanished {
            chain input { type filter hook input priority 0; iif eth0 drop; }
            chain output { type filter hook output priority 0; oif eth0 drop; }
        }"""
        self.run("nft", "--file", "-", text=rules + "\n")

    def close(self):
        for process in self._started:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self._holder.communicate()

    def _inside(self, command):
        return ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", *map(str, command)]


class Network(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._numbers = folder, itertools.count(1)
        self._switch = self.enter_context(contextlib.closing(Host()))
        self._switch.run(
            "ip", "link", "add", "name", "bridge0", "up", "type", "bridge", "mcast_snooping", "0"
        )

    def add(self, name):
        """Adds a host whose name resolves to its new address, as a pod's does."""
        number = next(self._numbers)
        host = self.enter_context(contextlib.closing(Host(f"fd00::{number}")))
        port = f"link add name port{number} up master bridge0 type veth peer name eth0 netns {host.pid}"
        self._switch.run("ip", *port.split())
        setup = f"link set lo up\nlink set eth0 up\naddress add {host.address}/64 dev eth0 nodad\n"
        host.run("ip", "-batch", "-", text=setup)
        hosts = self._folder / f"hosts-{number}"
        hosts.write_text(f"127.0.0.1 localhost\n::1 localhost\n{host.address} {name}\n")
        host.run("mount", "--bind", hosts, "/etc/hosts")
        host.run("hostname", name)
        return host
