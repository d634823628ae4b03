"""The built-in rewards. Each takes the reward's `args`, and returns a function like users' own."""

import importlib
import itertools
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, validate_call
from pydantic.alias_generators import to_camel

from grpo.env.rewards import math_answers

Function = Callable[..., list[float | None]]

_checked = validate_call(config=ConfigDict(alias_generator=to_camel))


@_checked
def math() -> Function:
    """Gives 1 for a final answer that equals the row's, and None if the row's own answer cannot be read."""
    # It is imported now, so that the import does not count against the first call's timeout.
    importlib.import_module("math_verify")
    return lambda completion_answers, solution: [
        math_answers.score(text, solution[0]) for text in completion_answers
    ]


@_checked
def exact_match(*, pattern: re.Pattern[str] | None = None, ignore_case: bool = False) -> Function:
    """Gives 1 if the answer, or its last match of `pattern`, equals the row's answer or one in its list of answers."""

    def plain(text: str) -> str:
        return " ".join((text.casefold() if ignore_case else text).split())

    def given(text: str) -> str | None:
        if pattern is None:
            return plain(text)
        matches = [found[min(pattern.groups, 1)] or "" for found in pattern.finditer(text)]
        return plain(matches[-1]) if matches else None

    def reward(completion_answers: list[str], solution: list[Any]) -> list[float | None]:
        answers = solution[0] if isinstance(solution[0], list) else [solution[0]]
        accepted = {plain(_final(answer)) for answer in answers if answer is not None}
        return [
            float(bool(text) and given(text) in accepted) if accepted else None for text in completion_answers
        ]

    return reward


@_checked
def regex(*, pattern: re.Pattern[str], match: Literal["anywhere", "whole"] = "anywhere") -> Function:
    find = pattern.search if match == "anywhere" else pattern.fullmatch
    return lambda completions: [float(bool(find(text.strip()))) for text in completions]


@_checked
def json_schema(**given: Any) -> Function:
    """Gives 1 if the answer, or its last code block, is JSON that fits `schema`."""
    import jsonschema
    from referencing import Registry

    if set(given) != {"schema"}:
        raise TypeError("args must have `schema`, and nothing else")
    kind = jsonschema.validators.validator_for(given["schema"])
    kind.check_schema(given["schema"])
    # The empty registry keeps it from fetching any remote `$ref`.
    validator = kind(given["schema"], registry=Registry())

    def fits(text: str) -> bool:
        try:
            blocks = re.findall(r"```(?:json)?(.*?)```", text, re.DOTALL)
            document = json.loads(blocks[-1] if blocks else text, parse_constant=_refuse)
        except (RecursionError, ValueError):
            return False
        return bool(validator.is_valid(document))

    return lambda completion_answers: [float(fits(text)) for text in completion_answers]


@_checked
def length(*, free_tokens: NonNegativeInt = 0, max_tokens: PositiveInt) -> Function:
    """Gives 0 up to `freeTokens`, and falls linearly from there to -1 at `maxTokens`."""
    if free_tokens >= max_tokens:
        raise ValueError(f"freeTokens must be under maxTokens, {max_tokens}")
    return lambda completion_ids: [
        -min(max(len(ids) - free_tokens, 0) / (max_tokens - free_tokens), 1) + 0.0 for ids in completion_ids
    ]


@_checked
def code(
    *,
    tests_field: str = "tests",
    seconds: Annotated[float, Field(ge=0.01, le=3600)] = 10,
    memory_mib: Annotated[int, Field(ge=64, le=2**20)] = 1024,
) -> Function:
    """Gives 1 if the answer's last code block passes the row's tests in the sandbox."""
    from grpo.data.rows import key_named
    from grpo.env.rewards.code_tests import last_block, passes, read_tests
    from grpo.sandbox.backends import backend

    def reward(completion_answers: list[str], **columns: Any) -> list[float | None]:
        blocks, tests = (
            list(map(last_block, completion_answers)),
            read_tests(columns[key_named(tests_field, columns) or ""][0]),
        )
        distinct = list(filter(None, set(blocks)))
        with ThreadPoolExecutor(backend().slots) as threads:
            verdicts = threads.map(lambda each: passes(each, tests, seconds, memory_mib * 2**20), distinct)
            passed = set(itertools.compress(distinct, verdicts))
        return [float(each in passed) for each in blocks]

    return reward


def _final(solution: object) -> str:
    # GSM8K puts the result after the working, behind ####.
    return str(solution).rpartition("####")[2].strip()


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
