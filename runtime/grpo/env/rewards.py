"""Loads a reward function, calls it the way TRL does, and checks what it returns."""

import asyncio
import functools
import importlib
import importlib.util
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from grpo.env.datasets import Row
from grpo.env.files import Files
from grpo.errors import FatalError
from grpo.spec import SpecError
from grpo.spec.environment import Reward

ARGUMENTS = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")


@dataclass(frozen=True)
class TrainerState:
    global_step: int
    """Steps finished before the one that the group is for."""
    max_steps: int


@dataclass(frozen=True)
class Call:
    """One group, as a reward sees it."""

    row: Row
    texts: list[str]
    token_ids: list[list[int]]
    state: TrainerState


@dataclass
class Scores:
    values: list[float | None] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    extra: dict[str, list[str]] = field(default_factory=dict)

    def log_metric(self, name: str, value: float) -> None:
        if math.isfinite(value):
            self.metrics[str(name)] = float(value)

    def log_extra(self, column: str, values: list[Any]) -> None:
        self.extra[str(column)] = [str(value) for value in values]


@dataclass(frozen=True)
class RewardFunction:
    """Says where a function is instead of holding it, so that another process can load and call it."""

    field: str
    name: str
    module: str | Path
    search_path: tuple[Path, ...]
    weight: float
    input: str

    def check(self, columns: Collection[str], dataset: str) -> None:
        """Import the function, and see that the dataset has the columns that it asks for."""
        try:
            parameters = inspect.signature(self._load()).parameters.values()
        except (Exception, SystemExit) as error:
            raise SpecError(f"{self.field}: cannot import {self.name}: {self._describe(error)}") from None
        for parameter in parameters:
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if (
                variadic
                or parameter.default is not parameter.empty
                or parameter.name in (*ARGUMENTS, *columns)
            ):
                continue
            if parameter.name == "solution":
                raise SpecError(
                    f"{dataset}.answerField: is required, since the reward {self.name} needs answers"
                )
            raise SpecError(
                f"{self.field}: {self.name} takes {parameter.name!r}, which is neither a column of "
                f"{dataset} ({', '.join(columns)}) nor one of {', '.join(ARGUMENTS)}"
            )

    def score(self, call: Call) -> Scores:
        scores = Scores()
        try:
            function = self._load()
            arguments = self._arguments(call, scores)
            parameters = inspect.signature(function).parameters
            if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
                arguments = {name: value for name, value in arguments.items() if name in parameters}
            result = function(**arguments)
            if inspect.iscoroutine(result):
                result = _runner().run(result)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            raise FatalError(f"raised {self._describe(error)}") from None
        scores.values = _numbers(result, len(call.texts))
        return scores

    def _arguments(self, call: Call, scores: Scores) -> dict[str, Any]:
        prompt, size = call.row.prompt, len(call.texts)
        completions: list[Any] = call.texts
        if self.input == "text" and not isinstance(prompt, str):
            prompt = "\n\n".join(message["content"] for message in prompt)
        elif self.input == "messages" and isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        if not isinstance(prompt, str):
            completions = [[{"role": "assistant", "content": text}] for text in call.texts]
        given = (
            [prompt] * size,
            completions,
            call.token_ids,
            call.state,
            scores.log_metric,
            scores.log_extra,
        )
        columns = {name: [value] * size for name, value in call.row.columns.items()}
        return columns | dict(zip(ARGUMENTS, given, strict=True))

    def _load(self) -> Callable[..., Any]:
        sys.path.extend(folder for folder in map(str, self.search_path) if folder not in sys.path)
        module = (
            _import_file(self.module)
            if isinstance(self.module, Path)
            else importlib.import_module(self.module)
        )
        if not hasattr(module, self.name):
            raise ImportError(f"{getattr(self.module, 'name', self.module)} defines no {self.name}")
        function: Callable[..., Any] = getattr(module, self.name)
        return function

    def _describe(self, error: BaseException) -> str:
        own = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self.module)
        ]
        place = f" ({Path(own[-1].filename).name} line {own[-1].lineno})" if own else ""
        return f"{type(error).__name__}: {' '.join(str(error).split()):.500}{place}"


def find_reward(reward: Reward, field: str, files: Files) -> RewardFunction:
    if reward.function is None:
        return RewardFunction(f"{field}.builtin", reward.name, "grpo.env.builtin", (), reward.weight, "text")
    field = f"{field}.function"
    source = reward.function.rpartition(":")[0]
    if source.endswith(".py"):
        file = files.find(source, field)
        return RewardFunction(
            field, reward.name, file, (file.parent, *files.folders), reward.weight, reward.input
        )
    return RewardFunction(field, reward.name, source, tuple(files.folders), reward.weight, reward.input)


@functools.cache
def _import_file(file: Path) -> ModuleType:
    # Under a name of its own, so that a file called math.py shadows nothing.
    name = f"grpo_reward_{len(sys.modules)}_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _runner() -> asyncio.Runner:
    """One event loop for the process, so that an async reward can keep a client between calls."""
    return asyncio.Runner()


def _numbers(result: Any, size: int) -> list[float | None]:
    try:
        items = list(result)
        if isinstance(result, dict) or any(isinstance(item, str) for item in items):
            raise TypeError
        values = [math.nan if item is None else float(item) for item in items]
    except (TypeError, ValueError):
        raise FatalError(f"returned {result!r:.100}, not a list of numbers") from None
    if len(values) != size:
        raise FatalError(f"returned {len(values)} values for {size} completions")
    if any(map(math.isinf, values)):
        raise FatalError("returned an infinite value")
    return [None if math.isnan(value) else value for value in values]  # TRL too takes NaN for None
