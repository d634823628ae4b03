"""Finds an environment's code, gives it processes to run in, and checks it against the rows."""

import os
import shutil
import threading
from pathlib import Path

from grpo.data.files import Files
from grpo.data.table import Table
from grpo.env.environment import Factory, Program
from grpo.env.episodes import agents, classes, programs
from grpo.env.user_code import virtual_envs
from grpo.env.user_code.code import Code
from grpo.env.user_code.lookup import examine, find_code, find_script, require_columns
from grpo.env.user_code.pool import LOAD_SECONDS, Fault, ProcessPool
from grpo.env.user_code.rows import write_rows
from grpo.spec import SpecError
from grpo.spec.environment import VERIFIERS, Dataset, Environment, VirtualEnv

CONCURRENCY = {"function": 512, "command": 16}


class Loader:
    def __init__(
        self,
        spec: Environment,
        field: str,
        files: Files,
        usual: ProcessPool,
        scratch: Path,
        needs_rewards: bool,
    ) -> None:
        self._spec, self._field, self._files, self._scratch = spec, field, files, scratch
        self.pool, self._needs_rewards = usual, needs_rewards
        if settings := spec.virtual_env or (VirtualEnv(packages=["verifiers"]) if spec.verifiers else None):
            needed = (
                ["transformers"] if spec.tools or spec.environment_factory else []
            )  # It makes the schemas.
            needed += (
                ["verifiers", "uv"] if spec.verifiers else []
            )  # Without uv, the library would download it.
            python = virtual_envs.python_of(settings, needed, f"{field}.virtualEnv")
            self.pool = usual.with_python(python, virtual_envs.only_grpo(scratch / "only-grpo"))

    def rows(self, dataset: Dataset, field: str, seed: int) -> Path:
        """Calls a dataset's function, and returns a file with its rows."""
        assert dataset.function
        at = f"{self._field}.verifiers" if self._spec.verifiers else f"{field}.function"
        code = self._find(dataset.function, at)
        (file := self._scratch.absolute() / "rows" / f"{field}.jsonl").parent.mkdir(
            parents=True, exist_ok=True
        )
        # Sets of strings have the same order in each process only with a fixed seed for their hashes.
        process = self.pool.start_process(PYTHONHASHSEED="0")
        try:
            process.call(
                LOAD_SECONDS, write_rows, code.quietly(), dataset.args or {}, dataset.limit, seed, file
            )
        except Fault as fault:
            raise SpecError(
                f"{at}: {self._spec.verifiers.id if self._spec.verifiers else code.name} {fault}"
            ) from None
        finally:
            process.kill()
        return file

    def agent(self, tables: list[Table]) -> Code | None:
        if not self._spec.agent:
            return None
        code = self._find(self._spec.agent, f"{self._field}.agent")
        _require(code, examine(code, self.pool, agents.required_columns), agents.ARGUMENTS, tables)
        return code

    def factory(self, tables: list[Table]) -> Factory | None:
        if not self._spec.environment_factory:
            return None
        code = self._find(self._spec.environment_factory, f"{self._field}.environmentFactory")
        described: classes.Described = examine(code, self.pool, classes.describe)
        if self._needs_rewards and not (described.has_reward or self._spec.rewards):
            raise SpecError(f"{self._field}.rewards: is required, since {code.name} has no get_reward method")
        _require(code, described.required, agents.ARGUMENTS, tables)
        return Factory(code, described)

    def program(self, tables: list[Table]) -> Program | None:
        own, verifiers = self._spec.program, self._spec.verifiers
        if verifiers:
            code = self._find(f"{VERIFIERS}:player", f"{self._field}.verifiers", verifiers.settings)
            examine(code, self.pool)
            return Program(code.field, verifiers.id, code, threading.Semaphore(verifiers.concurrency))
        if not own:
            return None
        slots = threading.Semaphore(own.concurrency or CONCURRENCY["command" if own.command else "function"])
        if own.command:
            return Program(f"{self._field}.program.command", "program", self._command(own.command), slots)
        code = self._find(own.function or "", f"{self._field}.program.function")
        _require(code, examine(code, self.pool).required, programs.ARGUMENTS, tables)
        return Program(code.field, code.name, code, slots)

    def _command(self, words: list[str]) -> programs.Command:
        field, folder = f"{self._field}.program.command", self._files.folders[-1]
        for index, word in enumerate(words):
            if os.path.isfile(folder / word) and not word.startswith("/"):  # noqa: PTH113
                (find_script if word.endswith(".py") else _find_file)(word, f"{field}[{index}]", self._files)
            elif word.endswith(".py") and " " not in word and not word.startswith(("/", "-")):
                raise SpecError(
                    f"{field}: {word} is not a key of spec.files, and there is no file {folder / word}"
                )
        if not shutil.which(
            folder / words[0] if "/" in words[0] else words[0], path=self.pool.variables["PATH"]
        ):
            raise SpecError(f"{field}: there is no program {words[0]} that can be run")
        return programs.Command(words, folder, self.pool)

    def _find(self, reference: str, field: str, args: dict[str, object] | None = None) -> Code:
        if self._spec.verifiers:  # The environment may be a local module, which is then pinned like any code.
            find_code(f"{self._spec.verifiers.module}:_", field, self._files, self.pool)
        return find_code(reference, field, self._files, self.pool, args)


def _find_file(name: str, field: str, files: Files) -> Path:
    return files.find(name, field)


def _require(code: Code, required: list[str], given: tuple[str, ...], tables: list[Table]) -> None:
    for table in tables:
        require_columns(code, required, given, table.columns, table.field)
