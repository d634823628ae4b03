"""The built-in rewards. Each takes the reward's `args`, and returns a function like users' own."""

import json
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, validate_call
from pydantic.alias_generators import to_camel

Function = Callable[..., list[float | None]]

_checked = validate_call(config=ConfigDict(alias_generator=to_camel))


@_checked
def math() -> Function:
    """1 for a final answer that equals the row's; None where the row's own answer cannot be read."""
    from math_verify import parse, verify

    def read(solution: str) -> list[Any]:
        solution = _plain_number(solution)
        # Bare LaTeX needs delimiters to be read whole; a sentence is searched for its answer instead.
        words = sum(word.isalpha() and len(word) > 1 for word in solution.split())
        searched = words or "\\boxed" in solution or solution.count("$") > 1
        return list(
            parse(solution if searched else f"${solution.removeprefix('$')}$", fallback_mode="no_fallback")
        )

    def reward(completions: list[str], solution: list[Any]) -> list[float | None]:
        expected = [] if solution[0] is None else read(_final(solution[0]))
        return [float(verify(expected, parse(text))) if expected else None for text in completions]

    return reward


@_checked
def exact_match(*, pattern: re.Pattern[str] | None = None, ignore_case: bool = False) -> Function:
    """1 if the completion, or its last match of `pattern`, is the row's answer or one of its list of answers."""

    def plain(text: str) -> str:
        return " ".join((text.casefold() if ignore_case else text).split())

    def given(text: str) -> str | None:
        if pattern is None:
            return plain(text)
        matches = [found[min(pattern.groups, 1)] or "" for found in pattern.finditer(text)]
        return plain(matches[-1]) if matches else None

    def reward(completions: list[str], solution: list[Any]) -> list[float | None]:
        answers = solution[0] if isinstance(solution[0], list) else [solution[0]]
        accepted = {plain(_final(answer)) for answer in answers if answer is not None}
        return [float(given(text) in accepted) if accepted else None for text in completions]

    return reward


@_checked
def regex(*, pattern: re.Pattern[str], match: Literal["anywhere", "whole"] = "anywhere") -> Function:
    find = pattern.search if match == "anywhere" else pattern.fullmatch
    return lambda completions: [float(bool(find(text.strip()))) for text in completions]


@_checked
def json_schema(**given: Any) -> Function:
    """1 if the completion, or its last code block, is JSON that fits `schema`."""
    import jsonschema
    from referencing import Registry

    if set(given) != {"schema"}:
        raise TypeError("args must have `schema`, and nothing else")
    kind = jsonschema.validators.validator_for(given["schema"])
    kind.check_schema(given["schema"])
    validator = kind(given["schema"], registry=Registry())  # which fetches no `$ref`

    def fits(text: str) -> bool:
        try:
            blocks = re.findall(r"```(?:json)?(.*?)```", text, re.DOTALL)
            document = json.loads(blocks[-1] if blocks else text, parse_constant=_refuse)
        except (RecursionError, ValueError):
            return False
        return bool(validator.is_valid(document))

    return lambda completions: [float(fits(text)) for text in completions]


@_checked
def length(*, free_tokens: NonNegativeInt = 0, max_tokens: PositiveInt) -> Function:
    """0 up to `freeTokens`, and from there down to -1 at `maxTokens`."""
    if free_tokens >= max_tokens:
        raise ValueError(f"freeTokens must be under maxTokens, {max_tokens}")
    return lambda completion_ids: [
        -min(max(len(ids) - free_tokens, 0) / (max_tokens - free_tokens), 1) + 0.0 for ids in completion_ids
    ]


def _final(solution: object) -> str:
    return str(solution).rpartition("####")[2].strip()  # GSM8K puts the result after the working


def _plain_number(text: str) -> str:
    """math-verify would take the e of 1e-05 for Euler's number, and the space in 1 000 for a product."""
    plain = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"-?\d+(\.\d+)?([eE][+-]?\d{1,2})?|-?\d{1,3}( \d{3})+(\.\d+)?", plain):
        return format(Decimal(plain.replace(" ", "")), "f")
    return text


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
