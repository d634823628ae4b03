"""The `code` reward: reads a row's tests, and runs an answer's last code block against them in the sandbox."""

import ast
import contextlib
import functools
import json
import re
import textwrap
import warnings
from typing import Any, NamedTuple

from grpo import sandbox

_BLOCK = re.compile(
    r"^[ \t]*(`{3,})[^`\n]*\n(.*?)^[ \t]*\1`*[ \t\r]*$|(`{3,})(?:python3?|py)?[ \t]*\n(.*?)\3", re.S | re.M
)
_DECLARATIONS = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.Pass,
)


class Case(NamedTuple):
    input: str
    output: str


Tests = str | list[Case]


def read_tests(value: Any) -> Tests:
    """Raises `ValueError` for tests that cannot be run, or that any code would pass."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        value = _saved_as_text(value)
    if isinstance(value, dict) and not value.get("fn_name"):  # APPS and CodeContests keep two lists.
        columns = [value.get(name, value.get(f"{name}s")) for name in Case._fields]
        if all(isinstance(each, list) for each in columns):
            value = [dict(zip(Case._fields, each, strict=True)) for each in zip(*columns, strict=True)]
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        return list(map(_case, value))
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = "\n".join(value)
    if not isinstance(value, str):
        raise ValueError(
            f"they must be Python statements, or a list of {{input, output}} (got {value!r:.80})"
        )
    return _runnable(textwrap.dedent(value))


def last_block(answer: str) -> str | None:
    blocks = _BLOCK.findall(answer)
    return textwrap.dedent(blocks[-1][1] or blocks[-1][3]) if blocks else None


def passes(code: str, tests: Tests, seconds: float, memory: int) -> bool:
    run = functools.partial(sandbox.run, code, seconds=seconds, memory=memory)
    if isinstance(tests, str):
        return run(tests=tests).passed
    results = ((run(stdin=each.input, output=2**20 + 4 * len(each.output)), each) for each in tests)
    return all(result.passed and _lines(result.stdout) == _lines(each.output) for result, each in results)


def _saved_as_text(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return parse(text.strip())
    return text


def _case(given: dict[str, Any]) -> Case:
    if given.get("fn_name") or given.get("testtype") == "functional" or given.get("type") == "function_call":
        raise ValueError("they call a function; write them as assert statements")
    texts = []
    for name in Case._fields:
        lines = given.get(name) if isinstance(given.get(name), list) else [given.get(name)]
        if not all(type(each) in (str, int) for each in lines or ()):
            raise ValueError(f"each needs an {name} that is text (got {given!r:.80})")
        texts.append("\n".join(map(str, lines or ())))
    return Case(*texts)


def _runnable(source: str) -> str:
    """Returns the statements, followed by what runs the tests that they only define."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"they are not Python: {error}") from None
    used = {each.id for statement in body for each in ast.walk(statement) if isinstance(each, ast.Name)}
    added = []
    for each in body:
        if isinstance(each, ast.ClassDef) and any("TestCase" in ast.unparse(base) for base in each.bases):
            added.append("\n__import__('unittest').main()")
        elif (
            isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and each.name not in used
        ):
            if not re.match(r"test|check$", each.name, re.I):
                continue
            if not isinstance(each, ast.FunctionDef) or each.args.args or not each.name.startswith("test"):
                raise ValueError(f"they define {each.name} and never use it; add a statement that does")
            added.insert(0, f"\n{each.name}()")
    acts = any(
        not isinstance(each, (*_DECLARATIONS, ast.Expr))
        or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Call))
        for each in body
    )
    if not (acts or added):
        raise ValueError("they check nothing, so any code would pass")
    return source + "".join(added)


def _lines(text: str) -> list[str]:
    return [each.rstrip() for each in text.rstrip().splitlines()]
