"""What a launcher tells a role, read from the variables in `grpo.spec.plan.Variable`."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from grpo.plumbing.errors import FatalError
from grpo.spec import GRPORun, RunSpec, load_run
from grpo.spec.plan import PORTS, Plan, Role, Variable, plan

LOOPBACK = "127.0.0.1"
BACKLOG = 2048


def variable(name: Variable) -> str:
    if not os.environ.get(name):
        raise FatalError(f"{name} is not set; roles are started by `grpo run` or by the operator")
    return os.environ[name]


@dataclass(frozen=True)
class Settings:
    run: GRPORun
    plan: Plan
    base: Path
    rollout_url: str
    token: str
    host: str
    """The host name or address at which the other roles reach this one."""
    state: Path

    @property
    def spec(self) -> RunSpec:
        return self.run.spec

    def reserve(self, role: Role) -> socket.socket:
        """Returns a socket bound to the role's address. It does not listen, so a child process may bind there too."""
        if self.host == LOOPBACK:
            return bind(LOOPBACK)
        return bind("::" if ":" in self.host else "0.0.0.0", PORTS[role])

    def listen(self, role: Role) -> socket.socket:
        listener = self.reserve(role)
        listener.listen(BACKLOG)
        return listener

    def url(self, port: int) -> str:
        return f"http://[{self.host}]:{port}" if ":" in self.host else f"http://{self.host}:{port}"


def own_host() -> str:
    return os.environ.get(Variable.HOST, LOOPBACK)


def own_rank() -> int:
    return int(os.environ.get(Variable.RANK, 0))


def bind(host: str, port: int = 0) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Each connection inherits this option. Without it, a reply's body waits 40 ms behind its headers.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound.bind((host, port))
    return bound


def listen(host: str) -> socket.socket:
    """Returns a socket that listens on any free port."""
    listener = bind(host)
    listener.listen(BACKLOG)
    return listener


def break_if_silent(connection: socket.socket, seconds: float) -> None:
    """Makes the connection fail once the other machine has acknowledged nothing for `seconds`, even while idle."""
    probe_every = min(max(int(seconds / 8), 1), 60)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_every)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, probe_every)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(min(seconds, 86400) * 1000))


def free_port(host: str) -> int:
    """Returns a free port for a library that opens its own socket. Nothing reserves the port meanwhile."""
    with listen(host) as unused:
        return unused.getsockname()[1]


def read_settings() -> Settings:
    file = Path(variable(Variable.SPEC))
    run = load_run(file)
    return Settings(
        run=run,
        plan=plan(run.spec),
        base=Path(os.environ.get(Variable.BASE, file.parent)),
        rollout_url=variable(Variable.ROLLOUT_URL),
        token=variable(Variable.TOKEN),
        host=own_host(),
        state=Path(variable(Variable.STATE)),
    )
