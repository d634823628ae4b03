"""The ways in which other trainers' datasets write a conversation."""

import json

import datasets
import pandas as pd
import pytest
from harness import jsonl

from grpo.data.files import Files
from grpo.data.table import Table
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]
ANSWERED = [*ASKED, {"role": "assistant", "content": "4"}]
SHAREGPT = [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "2 + 2?"}]


def tool(name, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "integer"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def history(name, arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        *ASKED,
        {"role": "assistant", "tool_calls": [call], "content": ""},
        {"role": "tool", "content": "4"},
    ]


@pytest.fixture(params=["jsonl", "parquet"])
def read(request, tmp_path):
    def read(*rows, template=None, **fields):
        file = tmp_path / f"rows.{request.param}"
        file.write_text(jsonl(rows)) if request.param == "jsonl" else pd.DataFrame(rows).to_parquet(file)
        dataset, files = Dataset(path=file.name, **fields), Files({}, tmp_path, tmp_path)
        return list(Table(dataset, "spec.dataset", template, files, {}, tmp_path))

    return read


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": ASKED},
        {"messages": ASKED},
        {"conversations": SHAREGPT},
        {"conversations": SHAREGPT[1:], "system": "Be brief."},
        {"prompt": json.dumps(ASKED)},
        {"prompt": json.dumps(SHAREGPT, indent=1)},
        {"prompt": str(ASKED)},
        {"prompt": [each | {"role": each["role"].title()} for each in ASKED]},
        {
            "prompt": [
                each | {"content": [{"type": "text", "text": c} for c in each["content"]]} for each in ASKED
            ]
        },
    ],
)
def test_each_layout_gives_the_same_messages(read, row):
    assert read(row)[0].prompt == ASKED


@pytest.mark.parametrize(
    "text", [f"{json.dumps(ASKED)} Sum this up.", '[{"role": "admin"}]', '[{"value": 3}]']
)
def test_a_question_about_json_stays_text(read, text):
    assert read({"prompt": text})[0].prompt == text


def test_a_dot_goes_into_a_column_unless_a_column_has_that_name(read):
    row = {
        "prompt": "?",
        "reward_model": {"ground_truth": "007", "style": "rule"},
        "extra_info": {"q": "why"},
    }
    [found] = read(row)
    assert (found.columns["solution"], found.columns["extra_info"]) == ("007", {"q": "why"})
    assert read(row, promptField="extra_info.q", answerField="Reward_Model.Style")[0].prompt == "why"
    assert (
        read(row | {"reward_model.style": "own"}, answerField="reward_model.style")[0].columns["solution"]
        == "own"
    )
    assert read(row | {"extra_info": '{"q": 1}'}, answerField="extra_info.q")[0].columns["solution"] == 1
    with pytest.raises(
        SpecError, match=r"no column 'reward_model\.gold'; it has .*reward_model\.ground_truth"
    ):
        read(row, answerField="reward_model.gold")


def test_a_last_assistant_message_is_the_answer_or_a_prefill(read):
    [row] = read({"prompt": ANSWERED}, lastAssistant="answer")
    assert (row.prompt, row.columns["solution"]) == (ASKED, "4")
    [row] = read({"prompt": ANSWERED, "gold": "four"}, lastAssistant="answer", answerField="gold")
    assert (row.prompt, row.columns["solution"]) == (ASKED, "four")
    assert read({"prompt": ANSWERED}, lastAssistant="prefill")[0].prompt == ANSWERED


@pytest.mark.parametrize("saved", [lambda arguments: arguments, json.dumps])
def test_calls_and_tools_are_as_they_were_written(read, saved):
    """Parquet gives each mapping the keys of all the others."""
    rows = [{"prompt": history(name, saved({name: 1})), "tools": saved([tool(name, name)])} for name in "ab"]
    assert [(row.prompt, row.tools) for row in read(*rows)] == [
        (history(name, {name: 1}), [tool(name, name)]) for name in "ab"
    ]


def test_sharegpts_calls_and_bare_schemas(read):
    turns = [("function_call", '{"name": "a", "arguments": {"a": 1}}'), ("observation", "4")]
    conversation = [*SHAREGPT, *({"from": speaker, "value": text} for speaker, text in turns)]
    [row] = read({"conversations": conversation, "tools": json.dumps([tool("a", "a")["function"]])})
    assert (row.prompt, row.tools) == (history("a", {"a": 1}), [tool("a", "a")])


def test_values_that_datasets_stores_as_json(tmp_path):
    rows = [{"prompt": history(name, {name: None}), "tools": [tool(name, name)]} for name in "ab"]
    features = datasets.Features(dict.fromkeys(rows[0], datasets.List(datasets.Json())))
    datasets.Dataset.from_list(rows, features).to_parquet(tmp_path / "a.parquet")
    table = Table(
        Dataset(path="a.parquet"), "spec.dataset", None, Files({}, tmp_path, tmp_path), {}, tmp_path
    )
    assert [{"prompt": row.prompt, "tools": row.tools} for row in table] == rows


@pytest.mark.parametrize("value", [["hammer", "saw"], "a hammer", [{"name": "hammer", "price": 3}], 2, "[]"])
def test_a_tools_column_counts_only_if_it_holds_schemas(read, value):
    assert read({"prompt": "?", "tools": value})[0].tools is None
    assert read({"prompt": "?", "tools": [tool("a", "a")]}, toolsField="")[0].tools is None


@pytest.mark.parametrize(
    ("row", "fields", "message"),
    [
        ({"prompt": ANSWERED}, {}, "lastAssistant: is required, since rows"),
        ({"prompt": ASKED}, {"lastAssistant": "answer"}, "does not end in an assistant message"),
        ({"prompt": ANSWERED[2:]}, {"lastAssistant": "answer"}, "does not answer a message"),
        ({"prompt": history("a", {"a": 1})[:-1]}, {"lastAssistant": "prefill"}, "ends in a tool call"),
        ({"prompt": history("a", "{oops")}, {}, "arguments must be JSON"),
        ({"prompt": json.dumps(ASKED)[:-5]}, {}, "not whole JSON"),
        ({"prompt": [{"from": "narrator", "value": "Hi"}]}, {}, "is from 'narrator'"),
        ({"prompt": [{"role": "user", "content": [{"type": "audio"}]}]}, {}, "a part of the type 'audio'"),
        ({"prompt": [{"role": "user", "content": 3}]}, {}, "content must be text"),
        ({"prompt": "?", "kit": ["saw"]}, {"toolsField": "kit"}, "holds no list of tool schemas"),
        ({"prompt": ASKED}, {"template": "Solve {{ prompt }}"}, "would print a list of messages"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_row(read, row, fields, message):
    with pytest.raises(SpecError, match=r"^spec\..*(line|row) 1") as error:
        read(row, **fields)
    assert message in str(error.value)
