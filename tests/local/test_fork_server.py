import os
import signal
import subprocess
import sys

import psutil
from harness import all_end, until

from grpo.local.fork_server import ForkedProcess
from grpo.local.process import RoleProcess, forking
from grpo.spec.plan import Exit, Role, Variable


def start(folder, forks, variables):
    with (folder / "log").open("ab") as log:
        return RoleProcess(Role.TRAINER, variables, folder / "trainer", log, forks=forks)


def test_a_forked_role_is_a_child_like_any_other_and_starts_by_itself_without_the_server(tmp_path):
    os.mkfifo(tmp_path / "spec.json")  # The role waits for its spec, and so stays alive.
    before = set(psutil.Process().children())
    with forking() as forks:
        failing = start(tmp_path, forks, {})
        assert isinstance(failing._process, ForkedProcess)
        assert until(failing.exit_code, "the role to end") == Exit.FATAL
        assert (
            "GRPO_SPEC is not set" in failing.error_message()
            and "is not set" in (tmp_path / "log").read_text()
        )
        failing.kill()

        waiting = start(tmp_path, forks, {Variable.SPEC: str(tmp_path / "spec.json")})
        [role] = until(
            lambda: [
                each for each in psutil.Process().children() if each.cmdline()[-2:] == ["role", "trainer"]
            ],
            "the role to show its command",
        )
        role.kill()
        assert until(waiting.exit_code, "the role to end") == -signal.SIGKILL
        waiting.kill()
        started = set(psutil.Process().children()) - before
    all_end(started)
    alone = start(tmp_path, forks, os.environ)
    assert isinstance(alone._process, subprocess.Popen)
    alone.kill()


def test_a_pool_process_starts_without_the_specs_models():
    code = (
        "import sys, grpo.env.rewards.scores, grpo.env.episodes.agents; sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
