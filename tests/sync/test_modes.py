"""Each sync mode has one row and one link, and no other code knows the modes by name."""

import ast
import re

import harness
import pytest

from grpo.spec.run import WeightSync
from grpo.spec.sync_modes import AUTO, SYNC_MODES, resolve
from grpo.sync.link import LinkOptions
from grpo.sync.registry import LINKS

ALLOWED = WeightSync.model_json_schema()["properties"]["mode"]["enum"]
HOMES = {"runtime/grpo/spec/sync_modes.py", "runtime/grpo/sync/registry.py"}


@pytest.mark.parametrize("shares_gpu", [False, True])
@pytest.mark.parametrize("name", ALLOWED)
def test_every_value_that_the_spec_allows_has_a_row_and_a_link(name, shares_gpu):
    mode = resolve(name, shares_gpu)
    assert SYNC_MODES[mode.name] is mode and callable(LINKS[mode.name])
    assert {AUTO, *SYNC_MODES} == set(ALLOWED) == {AUTO, *LINKS}


@pytest.mark.parametrize(
    ("weight_sync", "link"),
    [
        ({"mode": "checkpoint"}, "CheckpointLink"),
        ({"mode": "checkpoint", "restart": True}, "RestartLink"),
        ({"mode": "shared", "sleep": True}, "SleepingLink"),
        ({"mode": "lora"}, "LoraLink"),
    ],
)
def test_a_modes_options_choose_its_link(weight_sync, link):
    options = LinkOptions(harness.spec(weightSync=weight_sync), "vllm", 1)
    assert type(LINKS[weight_sync["mode"]](options)).__name__ == link


def comparisons_by_name(source):
    """Yield the lines that test or look up a mode by its name, in Python or in a CEL rule."""
    names = "|".join(SYNC_MODES)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            found = re.search(rf"'({names})'", ast.unparse(node))
        elif isinstance(node, ast.Subscript):
            found = re.search(r"(SYNC_MODES|LINKS)\['", ast.unparse(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found = re.search(rf"(==|!=| in) (\[.*)?'({names})'", node.value)
        else:
            continue
        if found:
            yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        'plan.sync_mode == "lora"',
        'mode in ("shared", "nccl")',
        'match mode:\n case "checkpoint": pass',
        'LINKS["lora"]',
        """f"{mode} == 'shared'" """,
    ],
)
def test_a_comparison_by_name_is_found(source):
    assert list(comparisons_by_name(source))


def test_no_other_module_compares_a_modes_name():
    files = [*harness.ROOT.glob("runtime/grpo/**/*.py"), *harness.ROOT.glob("operator/grpo_operator/**/*.py")]
    found = [
        f"{name}:{line}"
        for file in files
        if (name := file.relative_to(harness.ROOT).as_posix()) not in HOMES
        for line in comparisons_by_name(file.read_text())
    ]
    assert files and found == []
