"""Episodes of an environment class that was written for TRL's `environment_factory`.

As in TRL, an instance is made once and reset for each episode, and its public methods are the model's tools. It lives
in a pool process, with a thread of its own, since what it holds may be tied to the thread that made it.
"""

import asyncio
import contextlib
import functools
import inspect
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from grpo.agent import Prompt
from grpo.data.conversations import as_prompt
from grpo.env.rewards.scores import one_number
from grpo.env.user_code.code import Code, as_reply, error_reply, schema_of, with_arguments
from grpo.env.user_code.pool import Fault, Process

BLANK_ROWS = 1024


class Described(NamedTuple):
    schemas: list[dict[str, Any]]
    has_reward: bool
    required: list[str]
    """The arguments that `reset` cannot do without."""


class _Held(NamedTuple):
    instance: Any
    thread: ThreadPoolExecutor


_idle: dict[Code, list[_Held]] = defaultdict(list)
_in_use: dict[str, _Held] = {}


class Instance:
    """The env worker's proxy for the instance of one episode."""

    def __init__(self, code: Code, process: Process, seconds: float) -> None:
        self._code, self._process, self._seconds, self.key = code, process, seconds, uuid.uuid4().hex

    def reset(self, prompt: Prompt, columns: dict[str, Any], seed: int) -> Prompt:
        """Returns the prompt, with any text that `reset` gives appended to its last message."""
        self._process.prepare(self._code.warm)
        if not (text := self._call(_reset, columns | ({"prompt": prompt} if prompt else {}), seed)):
            if not (prompt if isinstance(prompt, str) else any(each["content"] for each in prompt)):
                raise Fault("gave no prompt from reset, and there is no dataset with one")
            return prompt
        if isinstance(prompt, str):
            return prompt + str(text)
        return [*prompt[:-1], prompt[-1] | {"content": prompt[-1]["content"] + text}]

    def use(self, name: str, arguments: dict[str, Any]) -> str:
        return str(self._call(_use, name, arguments))

    def reward(self) -> float | None:
        value: float | None = self._call(_reward)
        return value

    def release(self, reusable: bool) -> None:
        with contextlib.suppress(Fault):
            self._call(_release, reusable)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._process.call(self._seconds, function, self._code, self.key, *arguments)


def blank_rows() -> Iterator[dict[str, Any]]:
    """These stand in for a dataset where the class makes its own prompts."""
    return ({"prompt": ""} for _ in range(BLANK_ROWS))


def describe(factory: Any) -> Described:
    if isinstance(factory, dict):
        raise TypeError("it is a dict; give each of its classes an environment of its own")
    if not callable(getattr(instance := factory(), "reset", None)):
        raise TypeError("what it makes has no reset method")
    methods = [name for name, _ in inspect.getmembers(type(instance), inspect.isfunction) if name[0] != "_"]
    schemas = [schema_of(getattr(instance, name)) for name in methods if name not in ("reset", "get_reward")]
    parameters = inspect.signature(instance.reset).parameters.values()
    named = (each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return Described(
        schemas, "get_reward" in methods, [each.name for each in named if each.default is each.empty]
    )


def instances(keys: list[str]) -> dict[str, Any]:
    """Returns the argument by which a reward gets a group's instances. It is called in their process."""
    return {"environments": [_in_use[key].instance for key in keys]}


async def _run(code: Code, thread: ThreadPoolExecutor, work: Callable[[], Any]) -> Any:
    with code.errors_as_faults():
        result = await asyncio.wrap_future(thread.submit(work))
        return await result if inspect.isawaitable(result) else result


async def _reset(code: Code, key: str, row: dict[str, Any], seed: int) -> str | None:
    if _idle[code]:
        held = _idle[code].pop()
    else:
        held = _Held(await _run(code, thread := ThreadPoolExecutor(1), code.load()), thread)
    _in_use[key] = held
    # TRL passes no seed, so only a method that names it gets one.
    own = {"seed": seed} if "seed" in inspect.signature(held.instance.reset).parameters else {}
    if (observation := await _run(code, held.thread, with_arguments(held.instance.reset, own | row))) is None:
        return None
    try:
        messages: Any = as_prompt([{"role": "user", "content": observation}])
    except ValueError as error:
        raise Fault(f"returned from reset what cannot be used: {error}") from None
    return as_reply(messages[0]["content"])


async def _use(code: Code, key: str, name: str, arguments: dict[str, Any]) -> str:
    instance, thread = _in_use[key]
    try:  # Such classes raise to tell the model something, as in "Game over", so no traceback is printed.
        quiet = code.quietly()
        return as_reply(await _run(quiet, thread, functools.partial(getattr(instance, name), **arguments)))
    except Fault as fault:
        return error_reply(name, fault)


async def _reward(code: Code, key: str) -> float | None:
    instance, thread = _in_use[key]
    return one_number(await _run(code, thread, instance.get_reward))


async def _release(code: Code, key: str, reusable: bool) -> None:
    if (held := _in_use.pop(key, None)) and reusable:
        _idle[code].append(held)
