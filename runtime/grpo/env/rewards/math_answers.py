"""The `math` reward: whether a completion's final answer equals the row's."""

import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from grpo.env.rewards.math_text import Passage, choices, passages, plain


class _Value(NamedTuple):
    latex: str
    unit: str = ""


class _Expected(NamedTuple):
    """The row's answer, as choice letters, as values or as a phrase."""

    letters: set[str]
    values: list[_Value]
    phrase: str = ""


_PLAIN_NUMBER = re.compile(r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9}|[0-9]{1,40})(?:\.[0-9]{1,40})?")


def score(answer: str, solution: object) -> float | None:
    """Returns 1 if `answer` ends in the row's answer, 0 if not, and None if the row's answer cannot be read."""
    expected = _expected(_text(solution))
    if expected is None:
        return None
    for passage in passages(answer):
        if expected.phrase:
            return float(_phrase(passage.text) == expected.phrase)
        if expected.letters and (letters := choices(passage, in_prose=True)):
            return float(letters == expected.letters)
        if expected.values and (values := _values(passage, several=len(expected.values) > 1)):
            return float(_same(expected.values, values))
    return 0.0


def scores_itself(solution: object) -> bool:
    """Whether the row's own answer gets 1 when it is written as a model would write it."""
    text = _text(solution)
    if _PLAIN_NUMBER.fullmatch(text.rpartition("####")[2].strip()) and "<answer>" not in text:
        return True
    expected = _expected(text)
    if expected is None:
        return False
    final = sorted(expected.letters) or [" ".join(value) for value in expected.values] or [expected.phrase]
    return score(text if "\\boxed" in text else f"\\boxed{{{', '.join(final)}}}", solution) == 1


def score_themselves(solutions: list[object]) -> list[bool]:
    return list(map(scores_itself, solutions))


def _text(solution: object) -> str:
    if isinstance(solution, list | tuple):
        items = [_text(item) for item in solution]
        return " , ".join(items) if all(items) else ""
    if solution is None or isinstance(solution, dict):
        return ""
    if isinstance(solution, float | Decimal) and not Decimal(solution).is_finite():
        return "" if Decimal(solution).is_nan() else "-\\infty" if solution < 0 else "\\infty"
    return str(solution).rpartition("</think>")[2].strip()


@lru_cache(maxsize=1024)
def _expected(text: str) -> _Expected | None:
    for passage in passages(text):
        if letters := choices(passage, in_prose=False):
            # A small letter may be a variable or a constant, and "(C) 12" has a value as well.
            rest = re.sub(r"^\W*[A-J]\b[).:]*", "", plain(passage.text)) if len(letters) == 1 else ""
            return _Expected(letters, _bare_values(rest))
        if values := _values(passage, several=True):
            return _Expected(set(), values) if _parse(_joined(values)) is not None else None
        if passage.place == "start" and len(passage.text.split()) <= 3:
            break
    phrase = _phrase(next(passages(text)).text)
    return _Expected(set(), [], phrase) if re.fullmatch(r"[^\W_][^\\{}]{0,100}", phrase) else None


def _phrase(text: str) -> str:
    return re.sub(_DELIMITER, "", plain(text)).casefold().strip(" .!$*\"'")


# Each entry is the spellings of one unit.
_UNITS = [
    *(
        f"{short}m|{long}met(?:er|re)s?"
        for short, long in [("", ""), ("m", "milli"), ("c", "centi"), ("k", "kilo")]
    ),
    *(f"{short}g|{long}grams?" for short, long in [("", ""), ("m", "milli"), ("k", "kilo")]),
    *("l|lit(?:er|re)s?", "ml|millilit(?:er|re)s?", "lbs?|pounds?", "oz|ounces?", "dollars?|usd", "cents?"),
    *("in|inch(?:es)?", "ft|feet|foot", "yds?|yards?", "mi|miles?|mph", r"a\.?m", r"p\.?m"),
    *("s|secs?|seconds?", "mins?|minutes?", "h|hrs?|hours?", "days?", "weeks?", "months?", "yrs?|years?"),
]
_UNIT = rf"(?i:{'|'.join(_UNITS)}|sq|cu|cc|ms|kph|kmh|k?hz|k?pa|k[jwn]|ev|[kmgt]b|st|nd|rd|th)(?![A-Za-z])"
# Letters such as xy, mn and abc are a product of variables, and not a word.
_WORD = (
    r"(?<![\\A-Za-z])(?<!\\begin\{)(?<!\\end\{)(?<!_\{)(?!(?:abcd?|[a-d]?xyz?)\b)"
    r"(?:(?=[A-Za-z]*[aeiouyAEIOUY])[A-Za-z]{3,}|(?i:is|of|to|so|it|we|he|no|if|ok)\b|[^\W\d_A-Za-z\u0370-\u03ff]+)"
)
_VARIABLES = r"[a-z](?:\^\d)?(?: ?[-(] ?[a-z]\b| [a-z]\b|/(?![sh])[a-z]\b)"
# A unit starts with a word or a known abbreviation, and has no digits after that but in its powers.
_UNIT_AT_END = re.compile(
    rf"(?<=[\d}})\]%a-z])(?! {_VARIABLES})(?: \(?(?:{_WORD}|{_UNIT}|[NJWVK]\b)"
    rf"|(?<=[\d}}])(?=[A-Za-z]{{2}})(?!mg){_UNIT}|(?<=\d)/(?=[a-z]{{3}}))"
    r"(?:[A-Za-z ./'()-]|[^\x00-\x7f]|\\cdot|\^\d|\^\{-?\d\})*$"
)
# These words change the value before them, so they are no units.
_QUALIFIER = re.compile(
    r"\b(?:not|plus|minus|root|power of|\w+illions?|(?:six|seven|eigh|nin|thousand)ths?|thirds)\b"
)
_DELIMITER = r"\$|(?<!\\)\\[()\[\]]"


def _bare_values(text: str) -> list[_Value]:
    """Returns the values of a text that holds only values and their units, and an empty list for prose."""
    text = re.sub(_DELIMITER, "", text).replace("≈", r"\approx ").strip(" .*:_")
    text = text.removeprefix("A: ")
    values = []
    for part in filter(None, _split(text)):
        unit = ""
        if (found := _UNIT_AT_END.search(part)) and not _QUALIFIER.search(found[0]):
            number = part[: found.start()]
            # After a variable, a lone letter is one more variable.
            after_variable = re.search(r"(?<![\\A-Za-z])[A-Za-z]", number.rpartition("=")[2])
            if not after_variable or (re.match(_WORD, found[0][1:]) and " is " not in found[0]):
                part, unit = number, found[0].strip()
        if re.search(_WORD, part) or not re.search(r"\w", part):
            return []
        left, _, right = part.rpartition("=")
        if not re.search(r"[A-Za-z<>!]", re.sub(r"\\(?:times|cdot|div|d?frac)", "", left)):
            part = right
        part = re.sub(r"^([A-Za-z]? ?)\\approx", lambda found: found[1] and f"{found[1]}=", part.strip())
        values.append(
            _Value(re.sub(r"(?<![\d^_])(?<!frac)(?<!frac )(\d+) (?=\d)", r"\1, ", part.strip()), unit)
        )
    return values


def _split(text: str) -> list[str]:
    """Splits a list at the separators that are outside all brackets."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(r"\\begin|\\end|[(\[{]|[)\]}]|([,;]|\b(?:and|or)\b)", text):
        if not found[1]:
            depth += 1 if found[0] in ("\\begin", "(", "[", "{") else -1
        elif not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


# A formula in prose is either between delimiters, or a run of numbers, operators, commands and lone letters.
_TERM = (
    r"\\(?:[A-Za-z]+|[%{}])|[(\[][^A-Za-z()\[\]]*(?:\\[a-z]+[^A-Za-z()\[\]]*)*[)\]]|\.?\d+|(?<=\d)[:,](?=\d)"
    r"|[-+*/^=<>{}_()÷±]|(?<=[\d}])[A-Za-z]+|\$(?=\d)|(?<![\w'])(?![aAI] \w)[A-Za-z](?![\w']|\.\w)"
)
_FORMULA = re.compile(
    r"(?:\$\$[^$]+\$\$|\\\(.+?\\\)|\\\[.+?\\\]|\$(?![^$]*? [a-z]{3,} |\d[^$]* \$)[^$]+\$(?!\d))(?:\\%)?"
    rf"|(?:{_TERM})(?:(?:{_TERM})|(?<=[-+*/=<>a-z]) | (?![($])|(?<=\d)!(?= ?[=/*)]))*"
)


def _values(passage: Passage, *, several: bool) -> list[_Value]:
    """Returns the values that a passage gives as the answer. With `several`, a list may have words in it."""
    text = plain(passage.text)
    if passage.place != "box":
        text = re.sub(r"(?<=\d) \([^A-Za-z(),]*\)(?=\.?$)", "", text)  # This is working, as in "18 (9 * 2)".
    if values := _bare_values(text):
        return values
    lists: list[list[re.Match[str]]] = []
    for formula in filter(_is_candidate, _FORMULA.finditer(text)):
        if lists and formula[0].startswith(("=", "*", "+", "/", "- ", "\\times")):
            lists[-1] = [formula]  # This continues a sum that has words in it.
        elif lists and (passage.place == "box" or _is_listed(lists[-1][-1], formula, several)):
            lists[-1].append(formula)
        else:
            lists.append([formula])
    # After "the answer is", a calculation with words in it has its result at the end.
    calculates = re.match(r"(?![^=]*\b(?:because|since|as|from)\b)\W?\d[^=,;]* [-+*/] [^=,;]*=", text)
    chosen = lists[0 if passage.place == "start" and not calculates else -1] if lists else []
    return [value for formula in chosen for value in _formula_values(formula)]


def _is_candidate(formula: re.Match[str]) -> bool:
    before, after = formula.string[: formula.start()][-20:], formula.string[formula.end() :]
    if not re.search(r"\d|\\[a-z]", formula[0]):
        # This skips a variable that is only mentioned, as in "18 values of $x$".
        mentioned = re.search(r"\b(?:of|for|in|where|when) $", before)
        return bool(re.match(_DELIMITER, formula[0])) and not mentioned
    return not (
        re.search(r"(?:\bnot|n't|(?:more|less|greater|fewer) than)(?: be)? $", before)
        or re.match(r" ?(?:or (?:more|less|fewer)|is (?:not|wrong|incorrect))\b", after)
        or _QUALIFIER.match(after.lstrip())
    )


def _is_listed(first: re.Match[str], second: re.Match[str], several: bool) -> bool:
    """Whether the words between two formulas make them items of one list."""
    text = first.string
    gap = text[first.end() : second.start()].strip()
    if re.search(r"(?i)\b(?:or|maybe|perhaps|possibly)\b(?:,? \S+){0,4}$", gap):
        return True
    if several:
        return bool(re.fullmatch(rf"(?:\w+ ?){{0,3}}(?:[,;]|,? ?\band)(?: \w+){{0,4}}|{_UNIT}", gap[:60]))
    if re.match(r"[$\d][^=]*\d ?=", second[0]):
        return False  # A calculation starts a new clause.
    if gap == ",":
        return not re.search(r"(?i)\b(?:in|on|of|after|by|for|from)(?: day| week)? $", text[: first.start()])
    listed = re.fullmatch(r"(\w*?) ?(?:[,;]|,? ?\band)", gap)
    return bool(listed and text[second.end() :].lstrip().startswith(listed[1]))


def _formula_values(formula: re.Match[str]) -> list[_Value]:
    text = re.sub(r"(?<=\d)(?=(?:[mgL]|mg|[KMGT][Bb])$)", " ", formula[0].strip())
    text = re.sub(r"^[^=]*=(?=.*\d)" if text[0] in "*+/" else r"^- ", "", text).rstrip("-+*/=( ")
    if text.count("(") != text.count(")") and not re.search(r"[\[\]]", text):
        text = text.strip("()")
    unit = re.match(rf" ?(?!in\b)({_UNIT})", formula.string[formula.end() :])
    values = _bare_values(text) or _bare_values(re.sub(_WORD, "", text.rpartition("=")[2]))
    return [_Value(value.latex, value.unit or (unit[1] if unit else "")) for value in values]


_OPERAND = r"[( ]*+-?\d[\d,]*+(?:\.\d+)?[) ]*+"
_CALCULATION = re.compile(rf"{_OPERAND}(?:(?:[-+*x]|\\times|\\cdot|\\div|(?<= )/(?= )){_OPERAND})+")


def _same(expected: list[_Value], given: list[_Value]) -> bool:
    # A model would otherwise learn to repeat "What is 49 + 33?", and leave the sum to the reward.
    if all(_PLAIN_NUMBER.fullmatch(each.latex) for each in expected) and any(
        _CALCULATION.fullmatch(each.latex) for each in given
    ):
        return False
    wanted_units, given_units = _known_units(expected), _known_units(given)
    if wanted_units and given_units and not wanted_units & given_units:
        return False
    wanted, got = _joined(expected), _joined(given)
    names = re.findall(r"(?:^|, )([a-z]) ?=", wanted)
    if len(set(names)) == len(expected) > 1 and "=" not in got:
        # The values of different variables have an order.
        wanted = f"({', '.join(value.latex.partition('=')[2] for value in expected)})"
    if _equal(wanted, got):
        return True
    if ("%" in wanted) != ("%" in got) and _equal(wanted.replace("\\%", ""), got.replace("\\%", "")):
        return True
    if len(expected) != 1:
        return False
    if len(given) > 1:
        # The answer may give one value in several forms, as in "1/2, or 0.5".
        return all(_same(expected, [value]) for value in set(given))
    # The m of "3 m" may be a variable after all.
    letters = [unit if re.fullmatch(r"(?:\w|mg)(?:\^.+)?", unit) else "" for _, unit in (*expected, *given)]
    return any(letters) and _equal(f"{wanted} {letters[0]}", f"{got} {letters[1]}")


def _known_units(values: list[_Value]) -> set[str]:
    return {unit for unit in _UNITS for value in values if re.match(rf"(?i)(?:{unit})\b", value.unit)}


def _joined(values: list[_Value]) -> str:
    return ", ".join(value.latex for value in values)


def _equal(wanted: str, got: str) -> bool:
    if wanted == got or (wanted.isdecimal() and got.isdecimal()):
        return wanted.lstrip("0") == got.lstrip("0")
    from math_verify import verify
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    expected, given = _parse(wanted), _parse(got)
    if expected is None or given is None:
        return False
    try:
        smallest = min(timeout(2)(_magnitudes)([expected, given]), default=0)
    except TimeoutException:
        return False
    # math-verify rounds to decimal places, so tiny numbers get more places and huge decimals are scaled down.
    places = 6 if smallest >= -3 else 5 - max(smallest, -1000)
    scalars = all(getattr(side, "is_number", False) for side in (expected, given))
    if scalars and 15 <= smallest < 1000 and "." in wanted + got:
        expected, given = expected / 10**smallest, given / 10**smallest
    return bool(verify(expected, given, float_rounding=places, numeric_precision=max(15, places + 9)))


def _magnitudes(expressions: Any) -> list[int]:
    """Returns the powers of ten of the non-zero numbers in SymPy expressions."""
    powers = []
    for expression in expressions:
        with suppress(Exception):  # SymPy raises errors of many kinds for what it cannot evaluate.
            if not getattr(expression, "is_number", False):
                powers += _magnitudes(expression if expression.is_Matrix else expression.args)
            elif size := Decimal(str(abs(expression.doit().evalf()))):
                powers.append(size.adjusted())
    return powers


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
    """Returns the SymPy expression of `latex`, or None if it cannot be parsed."""
    from math_verify import LatexExtractionConfig, parse

    # math-verify's own removal of units would also drop variables and words such as "million".
    config = LatexExtractionConfig()
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    parsed = parse(f"$${latex}$$", [config], fallback_mode="no_fallback", extraction_mode="first_match")
    return parsed[0] if parsed else None
