import json
import shutil

import pytest
from harness import LACKS_BUBBLEWRAP

from grpo.env.rewards.builtin import code
from grpo.env.rewards.code_tests import last_block, read_tests

needs_bubblewrap = pytest.mark.skipif(LACKS_BUBBLEWRAP, reason="needs bubblewrap")

FUNCTION = (
    "def double(n):\n    return 2 * n\n\nif __name__ == '__main__':\n    print(double(int(input())), ' ')"
)
CASES = [{"input": "2\r\n", "output": "4\r\n"}, {"input": 3, "output": 6}]
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(double(3), 6)\n"


def block(text):
    return f"Like this:\n```python\n{text}\n```\nDone."


@needs_bubblewrap
@pytest.mark.parametrize(
    "tests",
    [
        "assert double(2) == 4\nassert double(3) == 6",
        ["assert double(2) == 4", "assert double(3) == 6"],
        repr(["assert double(3) == 6"]),
        "    assert double(3) == 6\r\n",
        "def test_it():\n    assert double(3) == 6",
        "def check(f):\n    assert f(3) == 6\nif __name__ == '__main__':\n    check(double)",
        UNITTEST,
        UNITTEST + "unittest.main()",
        CASES,
        json.dumps(CASES),
        {"inputs": ["2", ["3"]], "outputs": ["4", "6"]},
    ],
)
def test_each_way_of_writing_tests_tells_right_from_wrong(tests):
    answers = [block("1 / 0") + block(FUNCTION), block(FUNCTION.replace("2 * n", "n * n")), FUNCTION, ""]
    assert code(testsField="checks")(answers, Checks=[tests]) == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("tests", "words"),
    [
        ("", "they check nothing"),
        ([], "they check nothing"),
        ("# assert f(1)\nimport math", "they check nothing"),
        ("double(2) == 4", "they check nothing"),
        ("def check(candidate):\n    assert candidate(1)", "they define check and never use it"),
        ("assert f(", "they are not Python"),
        (None, "they must be Python statements"),
        ([{"input": "1"}], "each needs an output"),
        ({"fn_name": "f", "inputs": [[1]], "outputs": [[1]]}, "they must be Python statements"),
        ([{"input": "1", "output": "1", "testtype": "functional"}], "they call a function"),
        ({"inputs": ["1"], "outputs": []}, "shorter"),
    ],
)
def test_tests_that_would_misjudge_are_refused(tests, words):
    with pytest.raises(ValueError, match=words):
        read_tests(tests)


@pytest.mark.parametrize(
    ("answer", "found"),
    [
        ("```\na\n```", "a\n"),
        ("1. Write:\n   ```py\n   if a:\n     b\n   ```", "if a:\n  b\n"),
        ("Here: ```python\na```", "a"),
        ("````python\nprint('```')\n````", "print('```')\n"),
        ("```python\na\n```\n```python\nb", "a\n"),
        ("`a`", None),
    ],
)
def test_the_last_whole_block_is_taken(answer, found):
    assert last_block(answer) == found


ENVIRONMENT = {"rewards": [{"builtin": "code"}]}
ROWS = [{"prompt": "Double it.", "tests": "assert double(2) == 4"}]


@needs_bubblewrap
def test_the_command_scores_the_answer_and_not_the_reasoning_and_names_a_bad_row(project):
    project.write("rows.jsonl", ROWS)
    lines = [
        {"row": 0, "completion": text} for text in (block(FUNCTION), f"<think>{block(FUNCTION)}</think>No.")
    ]
    assert [each["reward"] for each in project.rewards(lines, ENVIRONMENT)] == [1, 0]
    project.write("rows.jsonl", [*ROWS, {"prompt": "a", "tests": "pass"}])
    assert "the tests of rows.jsonl line 2 cannot be used: they check nothing" in project.refusal(ENVIRONMENT)


def test_without_bubblewrap_a_run_is_refused_unless_it_asks_for_no_isolation(project, tmp_path):
    project.write("rows.jsonl", ROWS)
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    project.variables["PATH"] = str(tmp_path)
    assert "bubblewrap is not installed. Install bubblewrap" in project.refusal(ENVIRONMENT)
    lines = [{"row": 0, "completion": block(FUNCTION)}]
    assert project.rewards(lines, ENVIRONMENT, sandbox={"isolation": "none"})[0]["reward"] == 1
