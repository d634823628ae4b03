"""Starts a plan's pods as processes, restarts what crashes, and sees the run to its end."""

import os
import secrets
import signal
import time
from collections.abc import Callable
from pathlib import Path

from grpo.errors import RunError
from grpo.local.machine import gpu_variables
from grpo.local.process import RoleProcess
from grpo.local.supervisor import PodProcesses, count_signals
from grpo.outputs import Outputs
from grpo.plan import Exit, Plan, Pod, Role, Variable
from grpo.rollout.client import RolloutClient
from grpo.rollout.messages import Progress
from grpo.settings import LOOPBACK, listen
from grpo.spec import GRPORun


class Launcher:
    def __init__(
        self, run: GRPORun, layout: Plan, base: Path, revision: str | None, outputs: Outputs, gpus: list[str]
    ) -> None:
        self._layout, self._outputs = layout, outputs
        self._restarts_left = run.spec.backoff_limit
        self._state = outputs.folder / ".state"
        self._state.mkdir(exist_ok=True)
        outputs.logs.mkdir(exist_ok=True)
        (self._state / "spec.json").write_text(run.model_dump_json(), encoding="utf-8")

        # The launcher holds the socket, so the port is the run's own and outlasts a restart of the API.
        self._listener = listen(LOOPBACK)
        url, token = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}", secrets.token_urlsafe()
        self._rollout = RolloutClient(url, token)
        self._gpu_variables = gpu_variables(layout, gpus)
        self._variables = {
            **{name: value for name, value in os.environ.items() if name not in list(Variable)},
            Variable.SPEC: str(self._state / "spec.json"),
            Variable.BASE: str(base),
            Variable.REVISION: revision or "",
            Variable.OUTPUT: str(outputs.folder),
            Variable.ROLLOUT_URL: url,
            Variable.TOKEN: token,
            "NCCL_SOCKET_IFNAME": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        self._pods: dict[Pod, PodProcesses] = {}

    def run(self, show: Callable[[Progress], None], tell: Callable[[str], None]) -> None:
        """Returns when the run is complete; otherwise records why not, and raises it."""
        signals = count_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        self._outputs.summary.unlink(missing_ok=True)
        try:
            try:
                for pod in self._layout.pods:
                    self._start(pod)
                while not self._complete(tell):
                    if signals:
                        tell("Stopping after a checkpoint; press Ctrl-C again to stop without one.")
                        raise RunError("interrupted; the same command resumes the run")
                    if progress := self._rollout.status():
                        show(progress)
                    time.sleep(0.2)
            finally:
                for processes in reversed(
                    [self._pods[pod] for pod in self._layout.pods if pod in self._pods]
                ):
                    processes.stop(asked=bool(signals), impatient=lambda: len(signals) > 1)
                self._listener.close()
        except RunError as error:
            self._outputs.write_summary("Failed", str(error))
            raise

    def _complete(self, tell: Callable[[str], None]) -> bool:
        for pod, processes in list(self._pods.items()):
            if not (ended := processes.ended()):
                continue
            if ended.role == Role.TRAINER and ended.exit_code() == Exit.DONE:
                return True
            failure = f"{ended.role} failed: {ended.last_words()}"
            if ended.exit_code() == Exit.FATAL or not self._restarts_left:
                raise RunError(f"{failure}\nIts log is {self._log(pod, ended.role)}")
            tell(f"{failure}; restarting it")
            self._restarts_left -= 1
            processes.stop()
            self._start(pod)
        return False

    def _start(self, pod: Pod) -> None:
        state = self._state / pod.name
        state.mkdir(exist_ok=True)
        variables = {**self._variables, **self._gpu_variables[pod.name], Variable.STATE: str(state)}
        inherit = []
        if Role.ROLLOUT in pod.roles:
            inherit.append(self._listener.fileno())
            variables[Variable.SOCKET] = str(self._listener.fileno())

        def start(role: Role) -> RoleProcess:
            with self._log(pod, role).open("ab") as log:
                return RoleProcess(role, variables, state / f"{role}.error", log, inherit)

        self._pods[pod] = PodProcesses(map(start, pod.roles))

    def _log(self, pod: Pod, role: Role) -> Path:
        """`ROLE.log` for a role's first replica, and `ROLE-1.log` and so on for the others."""
        return self._outputs.logs / f"{pod.name.removesuffix('-0') if len(pod.roles) == 1 else role}.log"
