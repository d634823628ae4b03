"""Refers to a function or class that a spec names, so that a pool process can load and call it."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from grpo.data.conversations import as_text
from grpo.env.user_code.pinning import PinnedLoader, loaded_local_files, use_copies
from grpo.env.user_code.pool import Fault, Process, ProcessPool
from grpo.images import marks

MAX_REPLY_CHARACTERS = 2**20


class Signature(NamedTuple):
    required: list[str]
    is_async: bool
    names: list[str]
    takes_any: bool
    """Whether it has `**kwargs`."""


@dataclasses.dataclass(frozen=True)
class Code:
    field: str
    name: str
    module: str | Path
    search_path: tuple[Path, ...] = ()
    args: str | None = None
    """The spec's `args` as JSON. If they are set, `name` is a factory that is called with them."""
    copies: Path | None = None
    """The folder with the pinned copies of local modules."""
    quiet: bool = dataclasses.field(default=False, compare=False)
    """Whether an exception's traceback is left unprinted, as in the checks before a run."""

    def run(
        self, pool: ProcessPool, shared: bool, seconds: float, use: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Calls `use(self, *arguments)` in a pool process, after loading the code there."""

        def work(process: Process) -> Any:
            process.prepare(self.warm)
            return process.call(seconds, use, self, *arguments)

        return pool.run(work, shared)

    def quietly(self) -> "Code":
        return dataclasses.replace(self, quiet=True)

    def warm(self) -> None:
        with self.errors_as_faults():
            self.load()

    def load(self) -> Any:
        return _load(self)

    @contextlib.contextmanager
    def errors_as_faults(self) -> Iterator[None]:
        """Turns an exception in the user's code into a `Fault` that names the line where it was raised."""
        try:
            yield
        except Fault:
            raise
        except (Exception, SystemExit) as error:
            if not self.quiet:
                traceback.print_exc()
            own = [
                each
                for each in traceback.extract_tb(error.__traceback__)
                if each.filename == str(self.module)
            ]
            place = f" ({Path(own[-1].filename).name} line {own[-1].lineno})" if own else ""
            raise Fault(
                f"raised {type(error).__name__}: {' '.join(str(error).split()):.500}{place}"
            ) from None

    def call(self, function: Callable[[], Any], then: Callable[[Any], Any]) -> Any:
        """Calls `function` and passes its result to `then`. If that result is awaitable, this returns a coroutine."""

        async def later(pending: Any) -> Any:
            with self.errors_as_faults():
                return then(await pending)

        with self.errors_as_faults():
            result = function()
            return later(result) if inspect.isawaitable(result) else then(result)

    def inspect_with(self, look: Callable[[Any], Any]) -> Any:
        with self.errors_as_faults():
            return look(self.load())


def signature_of(function: Callable[..., Any]) -> Signature:
    parameters = inspect.signature(function).parameters
    required = [
        each.name
        for each in parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return Signature(
        required,
        is_async,
        list(parameters),
        any(each.kind is each.VAR_KEYWORD for each in parameters.values()),
    )


def with_arguments(function: Callable[..., Any], offered: dict[str, Any]) -> Callable[[], Any]:
    """Binds the `offered` arguments to `function`. Unless it takes `**kwargs`, it gets only those that it names."""
    parameters = inspect.signature(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    return functools.partial(function, **offered)


def schema_of(function: Any) -> dict[str, Any]:
    from unittest.mock import patch

    from transformers.utils import chat_template_utils

    # transformers would take seconds to import PyTorch, only to see whether a parameter is a tensor.
    with patch.object(chat_template_utils, "is_torch_available", lambda: bool(sys.modules.get("torch"))):
        schema: dict[str, Any] = chat_template_utils.get_json_schema(function)
    return schema


def describe_tool(function: Any) -> tuple[dict[str, Any], Signature]:
    return schema_of(function), signature_of(function)


def use_tool(code: Code, arguments: dict[str, Any]) -> Any:
    return code.call(lambda: code.load()(**arguments), as_reply)


def as_reply(result: Any) -> str:
    """Returns what a tool gave as the text that the model gets, with a mark for each image."""
    if any(map(marks.is_image_part, result if isinstance(result, list) else [result])):
        result = as_text(result if isinstance(result, list) else [result])
    text = result if isinstance(result, str) else json.dumps(result, default=str, ensure_ascii=False)
    pieces, room = marks.INLINE.split(text), MAX_REPLY_CHARACTERS
    pieces[1::2] = map(marks.inline, pieces[1::2])
    for index in range(0, len(pieces), 2):
        pieces[index] = pieces[index][:room]
        room -= len(pieces[index])
    return "".join(pieces).encode(errors="replace").decode()


def error_reply(tool: str, fault: Fault) -> str:
    """The model chose the arguments, so a tool's failure is told to it, without the place in the user's code."""
    return f"error: {tool} {re.sub(r' [(](spec[.].*|.* line [0-9]+)[)]$', '', str(fault))}"


def import_module(code: Code) -> ModuleType:
    sys.path.extend(folder for folder in map(str, code.search_path) if folder not in sys.path)
    if code.copies:
        use_copies(code.copies)
    if isinstance(code.module, Path):
        return _import_file(code.module, code.copies)
    return importlib.import_module(code.module)


def imported_files(code: Code) -> list[Path]:
    """Imports the code's module, and returns the local modules that this process then has."""
    with code.errors_as_faults():
        import_module(code)
    return loaded_local_files()


@functools.cache
def _load(code: Code) -> Any:
    module = import_module(code)
    if not hasattr(module, code.name):
        raise ImportError(f"{getattr(code.module, 'name', code.module)} defines no {code.name}")
    found = getattr(module, code.name)
    return found if code.args is None else found(**json.loads(code.args))


@functools.cache
def _import_file(file: Path, copies: Path | None) -> ModuleType:
    # The module gets a unique name, so that a file called math.py shadows nothing.
    name = f"grpo_code_{len(sys.modules)}_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file, loader=PinnedLoader(name, file, copies))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
