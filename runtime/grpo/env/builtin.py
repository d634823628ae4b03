"""The built-in rewards. They have the same signature as users' own."""

from typing import Any

from math_verify import parse, verify


def math(completions: list[str], solution: list[Any]) -> list[float | None]:
    """1 for a final answer that equals the row's; None where the row's own answer cannot be read."""
    expected = {text: _parse_solution(text) for text in set(map(str, solution))}
    return [
        float(verify(expected[str(answer)], parse(text)))
        if answer is not None and expected[str(answer)]
        else None
        for text, answer in zip(completions, solution, strict=True)
    ]


def _parse_solution(solution: str) -> list[Any]:
    final = solution.rpartition("####")[2].strip()  # GSM8K puts the result after the working
    # Bare LaTeX needs delimiters to be read whole; a sentence is searched for its answer instead.
    words = sum(word.isalpha() and len(word) > 1 for word in final.split())
    searched = words or "\\boxed" in final or final.count("$") > 1
    return list(parse(final if searched else f"${final.removeprefix('$')}$", fallback_mode="no_fallback"))
