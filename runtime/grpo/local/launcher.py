"""Starts a plan's pods as processes, restarts what crashes, and sees the run to its end."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from grpo.clients.messages import Progress
from grpo.clients.rollout import RolloutClient
from grpo.local.fork_server import ForkServer
from grpo.local.machine import gpu_variables
from grpo.local.process import RoleProcess
from grpo.local.supervisor import PodProcesses, counting_signals
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import RunError, describe
from grpo.plumbing.settings import LOOPBACK, listen
from grpo.spec import GRPORun
from grpo.spec.plan import LEADING_ROLES, Exit, Plan, Pod, Role, Variable


class Launcher:
    def __init__(
        self,
        run: GRPORun,
        layout: Plan,
        base: Path,
        revisions: dict[str, str],
        outputs: Outputs,
        gpus: list[str],
        forks: ForkServer | None,
    ) -> None:
        self._layout, self._outputs, self._forks = layout, outputs, forks
        self._backoff_limit = run.spec.backoff_limit
        self._committed, self._restarts_since_checkpoint = 0, 0
        self._frozen_seconds = run.spec.watchdog.frozen_seconds
        self._state = outputs.state
        if not outputs.checkpoint_steps():  # Without a checkpoint, old state may be another experiment's.
            shutil.rmtree(self._state, ignore_errors=True)
        for unpacked in self._state.glob("env-*/files*"):  # They may hold files that the spec no longer has.
            shutil.rmtree(unpacked)
        self._state.mkdir(mode=0o700, exist_ok=True)
        (self._state / "spec.json").write_text(run.model_dump_json(), encoding="utf-8")

        # The launcher holds the socket, so the port is the run's own and outlasts a restart of the API.
        self._listener = listen(LOOPBACK)
        url, token = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}", secrets.token_urlsafe()
        self._rollout = RolloutClient(url, token)
        outputs.access.write_text(json.dumps({"url": url, "token": token, "base": str(base)}))
        self._gpu_variables = gpu_variables(layout, gpus)
        self._variables = {
            **{name: value for name, value in os.environ.items() if name not in list(Variable)},
            Variable.SPEC: str(self._state / "spec.json"),
            Variable.BASE: str(base),
            Variable.REVISIONS: json.dumps(revisions),
            Variable.OUTPUT: str(outputs.folder),
            Variable.ROLLOUT_URL: url,
            Variable.TOKEN: token,
            "NCCL_SOCKET_IFNAME": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        self._pods: dict[Pod, PodProcesses] = {}

    def run(self, show: Callable[[Progress], None], tell: Callable[[str], None]) -> None:
        """Returns when the run is complete. If it fails, the reason is written to the summary and raised."""
        with counting_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            self._run(signals, show, tell)

    def _run(self, signals: list[int], show: Callable[[Progress], None], tell: Callable[[str], None]) -> None:
        self._outputs.summary.unlink(missing_ok=True)
        try:
            try:
                for pod in self._layout.pods:
                    self._start(pod)
                while not self._complete(tell):
                    if signals:
                        if self._layout.pods[-1].roles[0] == Role.TRAINER:
                            tell("Stopping after a checkpoint; press Ctrl-C again to stop without one.")
                        raise RunError("interrupted; the same command resumes the run")
                    if progress := self._rollout.status():
                        show(progress)
                        if progress.committed > self._committed:
                            self._committed, self._restarts_since_checkpoint = progress.committed, 0
                    time.sleep(0.1)
                if progress := self._rollout.status():  # The last step may have come after the last look.
                    show(progress)
            finally:
                # The first rank goes first, since it needs all the others for its checkpoint.
                for pod in sorted(self._pods, key=lambda pod: pod.name != "trainer"):
                    self._pods[pod].stop(asked=bool(signals), impatient=lambda: _is_impatient(signals))
                self._listener.close()
                self._outputs.access.unlink(missing_ok=True)
        except (OSError, RunError) as error:
            self._outputs.require_writable("run")  # If this fails, it is the cause of the error.
            message = describe(error) if isinstance(error, OSError) else str(error)
            with contextlib.suppress(OSError):  # The error may be that the disk is full.
                self._outputs.write_summary("Failed", message)
            raise RunError(message) from None

    def _complete(self, tell: Callable[[str], None]) -> bool:
        self._outputs.require_writable("run")
        for pod, processes in list(self._pods.items()):
            if not (ended := processes.ended(self._frozen_seconds)):
                continue
            if ended.role in LEADING_ROLES and ended.exit_code() == Exit.DONE:
                return True
            failure = f"{ended.role} failed: {ended.error_message()}"
            counts = ended.exit_code() not in (Exit.STOPPED, Exit.REGROUP)
            spent = self._restarts_since_checkpoint >= self._backoff_limit
            if ended.exit_code() == Exit.FATAL or (counts and spent):
                raise RunError(f"{failure}\nIts log is {self._log(pod, ended.role)}")
            tell(f"{failure if counts else f'{pod.name} stopped'}; restarting it")
            self._restarts_since_checkpoint += counts
            processes.stop()
            self._start(pod)
        return False

    def _start(self, pod: Pod) -> None:
        state = self._state / pod.name
        state.mkdir(exist_ok=True)
        self._outputs.logs.mkdir(exist_ok=True)
        variables = {**self._variables, **self._gpu_variables[pod.name], Variable.STATE: str(state)}
        variables[Variable.RANK] = str(pod.first_rank)
        inherit = []
        if Role.ROLLOUT in pod.roles:
            inherit.append(self._listener.fileno())
            variables[Variable.SOCKET] = str(self._listener.fileno())

        def start(role: Role, own: Mapping[str, str], files: Path) -> RoleProcess:
            with self._log(pod, role).open("ab") as log:
                return RoleProcess(role, own, files, log, inherit, self._forks)

        self._pods[pod] = PodProcesses(pod.roles, variables, start)

    def _log(self, pod: Pod, role: Role) -> Path:
        """Returns `ROLE.log` for a role's first replica, and `ROLE-1.log` and so on for the others."""
        return self._outputs.logs / f"{pod.name.removesuffix('-0') if role == pod.roles[0] else role}.log"


def _is_impatient(signals: list[int]) -> bool:
    """Whether the user has asked twice. A closing terminal may send SIGHUP more than once, so that does not count."""
    return any(number != signal.SIGHUP for number in signals[1:])
