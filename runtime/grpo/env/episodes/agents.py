"""Episodes of a user's `grpo.agent.Environment`. Their instances live in a pool process."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from typing import Any

from grpo.agent import Environment, Prompt, Step
from grpo.data.conversations import as_prompt, as_text
from grpo.env.rewards.scores import numbers
from grpo.env.user_code.code import Code, signature_of, with_arguments
from grpo.env.user_code.pool import Fault, Process

ARGUMENTS = ("prompt", "seed")

_instances: dict[str, Environment] = {}


class Agent:
    """The env worker's proxy for one instance of the user's class, which lives in a pool process."""

    def __init__(self, code: Code, process: Process, seconds: float) -> None:
        self._code, self._process, self._seconds, self._key = code, process, seconds, uuid.uuid4().hex

    def reset(self, arguments: dict[str, Any]) -> Prompt | None:
        self._process.prepare(self._code.warm)
        prompt: Prompt | None = self._process.call(self._seconds, _reset, self._code, self._key, arguments)
        return prompt

    def step(self, action: str) -> Step:
        step: Step = self._process.call(self._seconds, _step, self._code, self._key, action)
        return step

    def close(self) -> None:
        self._process.call(self._seconds, _close, self._code, self._key)


def required_columns(kind: Any) -> list[str]:
    if not (isinstance(kind, type) and issubclass(kind, Environment)):
        raise TypeError("it is not a subclass of grpo.agent.Environment")
    return signature_of(kind.reset).required[1:]


async def in_own_thread(code: Code, method: Callable[[], Any]) -> Any:
    """Calls the user's method in a thread, so that one that blocks holds up no other episode."""
    with code.errors_as_faults():
        result = await asyncio.to_thread(method)
        return await result if inspect.isawaitable(result) else result


async def _reset(code: Code, key: str, arguments: dict[str, Any]) -> Any:
    instance = _instances[key] = await in_own_thread(code, code.load())
    prompt = await in_own_thread(code, with_arguments(instance.reset, arguments))
    try:
        return None if prompt is None else as_prompt(prompt)
    except ValueError as error:
        raise Fault(f"returned from reset what cannot be used: {error}") from None


async def _step(code: Code, key: str, action: str) -> Step:
    step = await in_own_thread(code, lambda: _instances[key].step(action))
    try:
        observation = None if step.observation is None else as_text(step.observation)
        if not isinstance(step, Step):
            raise TypeError
    except (AttributeError, TypeError, ValueError):
        raise Fault(
            f"returned {step!r:.100} from step, not a grpo.agent.Step with text, images or None"
        ) from None
    [reward] = numbers([step.reward], 1)
    if reward is None:
        raise Fault("returned a step without a reward")
    return Step(observation and observation.encode(errors="replace").decode(), reward)


async def _close(code: Code, key: str) -> None:
    if instance := _instances.pop(key, None):
        await in_own_thread(code, instance.close)
