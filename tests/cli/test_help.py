import collections

import pytest
import typer
from typer.testing import CliRunner

from grpo.cli.main import COMMANDS, app

EXAMPLES = [example for commands in COMMANDS.values() for example in commands]
PARSED = typer.main.get_command(app).commands


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_command_shows_an_example_that_it_accepts(example):
    name, *arguments = example.split()
    result = CliRunner().invoke(app, [name, "-h"], env={"COLUMNS": "200"})
    assert result.exit_code == 0 and f"Example: grpo {example}" in result.output
    PARSED[name].make_context(name, arguments)


def test_only_role_is_hidden():
    assert [name for name, command in PARSED.items() if command.hidden] == ["role"]
    assert " role " not in CliRunner().invoke(app, ["-h"]).output.replace("a run's roles", "")


def test_an_option_has_one_spelling_and_says_what_it_does():
    spellings = collections.defaultdict(set)
    for command in PARSED.values():
        for option in (each for each in command.params if each.param_type_name == "option"):
            spellings[option.name].add(tuple(option.opts))
            assert option.help, option.opts
    assert all(len(each) == 1 for each in spellings.values())
