import harness
import pytest
import tiny_model
from harness import jsonl

from grpo.clients.messages import Task
from grpo.env.order import pick_evaluation, pick_training
from grpo.env.workload import Workload
from grpo.spec import SpecError

ROWS = [{"prompt": "one\u2028two", "answer": 1}, {"prompt": "three", "answer": 3}]
CHAT = [{"role": "system", "content": "own"}, {"role": "user", "content": "hi"}]


@pytest.fixture
def load(model, tmp_path):
    def load(data=None, environment=None, **changes):
        if data is not None:
            (tmp_path / "data.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
            environment = harness.merged({"dataset": {"path": "data.jsonl"}}, environment or {})
        spec = harness.spec(**{"model": model, "environment": environment, **changes})
        workload = Workload(spec, tmp_path, tmp_path / "scratch", {})
        workload.pool.close()
        return workload

    return load


def first_prompt(workload):
    environment = workload.environments[0]
    return environment.render(environment.train, environment.train[0]).text


@pytest.mark.parametrize(
    "data",
    [
        jsonl(ROWS).replace("\\u2028", "\u2028"),
        jsonl(ROWS).encode("utf-8-sig"),
        jsonl(ROWS).replace("\n", "\r\n \r\n"),
        jsonl(ROWS).rstrip(),
        jsonl(ROWS).replace("prompt", "Prompt").replace("answer", "ANSWER "),
    ],
)
def test_a_dataset_as_people_save_it_reads_the_same(load, data):
    rows = load(data).environments[0].train
    assert [(row.prompt, row.columns["solution"]) for row in rows] == [("one\u2028two", 1), ("three", 3)]


def test_prompts_are_rendered(load):
    assert first_prompt(load()) == "<start>user\nsay 0<end><start>assistant\n"
    assert first_prompt(load(environment={"chatTemplate": False})) == "say 0"
    assert first_prompt(load(environment={"systemPrompt": "be brief"})).startswith(
        "<start>system\nbe brief<end>"
    )
    own = first_prompt(load(jsonl([{"prompt": CHAT}]), {"systemPrompt": "be brief"}))
    assert own == "<start>system\nown<end><start>user\nhi<end><start>assistant\n"


def test_the_model_length_follows_from_the_longest_prompt_even_if_held_out(load):
    inputs = load(environment={"chatTemplate": False}).inputs
    assert (inputs.max_model_len, inputs.eval_rows) == (len("write 15") + 8, 16)


def test_the_mean_prompt_is_that_of_the_rows_that_are_trained(load):
    rows = jsonl({"prompt": "a" * length} for length in (10, 30, 99))
    assert load(rows, {"chatTemplate": False, "maxPromptTokens": 50}).inputs.mean_prompt == 20


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("-cc.mode=0", "window"),
        ("--compilation_config={}", "window"),
        ("--compilation-config.mode=0", "window"),
        ("--load-format=auto", "restart"),
        ("--load-format=auto", "wrapper"),
    ],
)
def test_a_vllm_flag_that_only_some_runs_set_is_refused_only_in_those(load, tmp_path, flag, cause):
    changes = {
        "window": lambda: {"model": tiny_model.save(tmp_path / "model", "mistral", sliding_window=8)},
        "restart": lambda: {"weightSync": {"mode": "checkpoint", "restart": True}},
        "wrapper": lambda: {"model": tiny_model.save_wrapped(tmp_path / "model")},
    }[cause]()
    load(training={"gpus": 1}, inference={"extraArgs": [flag]})
    load(training={"gpus": 1}, inference={"extraArgs": [flag], "engine": "transformers"}, **changes)
    with pytest.raises(SpecError, match=r"^spec\.inference\.extraArgs: -\S+ cannot be passed"):
        load(training={"gpus": 1}, inference={"extraArgs": [flag]}, **changes)


def test_a_template_and_its_arguments_shape_the_prompt(load):
    environment = {
        "promptTemplate": "{{ Prompt }} is {{ answer }}",
        "chatTemplateFile": "t.jinja",
        "chatTemplateArgs": {"mark": "?"},
    }
    data = jsonl([{"prompt": "{{ 7 * 7 }}", "answer": 1}])
    workload = load(data, environment, files={"t.jinja": "{{ messages[0].content }}{{ mark }}"})
    assert first_prompt(workload) == "{{ 7 * 7 }} is 1?"


def test_long_prompts_are_left_out_only_on_request_and_with_a_warning(load):
    workload = load(jsonl(ROWS), {"chatTemplate": False, "maxPromptTokens": 5, "evalDataset": None})
    assert [(row.index, row.prompt) for row in workload.environments[0].train] == [(1, "three")]
    assert "leaves out 1 of the 2 rows of data.jsonl, starting with line 1" in workload.warnings[0]


def test_a_file_in_the_spec_wins_over_one_on_disk(load, tmp_path):
    (tmp_path / "train.jsonl").write_text(jsonl(ROWS))
    assert len(load().environments[0].train) == 40


def reward(source, name="f"):
    return {"environment": {"rewards": [{"function": f"r.py:{name}"}]}, "files": {"r.py": source}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"environment": {"evalDataset": {"path": "no.jsonl"}}},
            "[0].evalDataset.path: no.jsonl is not a key",
        ),
        (
            {"environment": {"dataset": {"promptField": "q"}}},
            "promptField: train.jsonl has no column 'q'; it has",
        ),
        (
            {"environment": {"dataset": {"answerField": "a"}}},
            "dataset.answerField: train.jsonl has no column 'a'",
        ),
        ({"data": "\n"}, "dataset.path: data.jsonl has no rows"),
        ({"data": jsonl(ROWS) + "\n{oops"}, "dataset.path: data.jsonl line 4"),
        ({"data": "[1]"}, "row 1: a row must be a JSON object"),
        ({"data": jsonl(ROWS).encode("utf-16")}, "is not UTF-8"),
        ({"data": jsonl([*ROWS, {"prompt": " "}])}, "promptField: data.jsonl line 3"),
        ({"data": jsonl([{"prompt": "half \ud83d"}])}, "line 1: holds half of a surrogate pair"),
        (
            {"data": jsonl([{"prompt": CHAT}]), "environment": {"chatTemplate": False}},
            "but chatTemplate is false",
        ),
        (
            {"data": jsonl([{"prompt": "x"}]), "environment": {"rewards": [{"builtin": "math"}]}},
            "answerField: is req",
        ),
        (
            {"inference": {"maxModelLen": 30}},
            "spec.inference.maxModelLen: is 30, but test.jsonl line 11 needs 34",
        ),
        ({"inference": {"maxModelLen": 600}}, "spec.inference.maxModelLen: is 600, but the model's context"),
        ({"sampling": {"maxTokens": 500}}, "spec.sampling.maxTokens: the model's context is 512"),
        ({"evaluation": {"maxTokens": 500}}, "spec.evaluation.maxTokens: the model's context is 512"),
        ({"environment": {"promptTemplate": "{prompt}"}}, "promptTemplate: names no column"),
        (
            {"environment": {"promptTemplate": "{{ question }}"}},
            "promptTemplate: train.jsonl has no column 'question'",
        ),
        (
            {"environment": {"promptTemplate": "{{ prompt.__class__.x }}"}},
            "promptTemplate: on train.jsonl line 1",
        ),
        ({"environment": {"maxPromptTokens": 1}}, "leaves out 40 of the 40 rows"),
        ({"environment": {"rewards": [{"builtin": "regex", "args": {"pattern": "("}}]}}, "rewards[0].args: "),
        ({"environment": {"rewards": [{"builtin": "math", "args": {"exact": True}}]}}, "rewards[0].args: "),
        (
            {"environment": {"agent": "rewards.py:digits"}},
            "agent: cannot load digits: TypeError: it is not a subclass",
        ),
        ({"environment": {"tools": ["rewards.py:digits"]}}, "tools[0]: cannot load digits: Docstring"),
        ({"model": "./nowhere"}, "spec.model.name: there is no folder"),
        ({"model": "."}, "spec.model.name: cannot load"),
        (reward("import nothing_here"), "rewards[0].function: cannot load f: ModuleNotFoundError"),
        (reward("def f(:"), "cannot load f: SyntaxError"),
        (reward("\nraise SystemExit(0)"), "SystemExit: 0 (r.py line 2)"),
        (reward("def g(): ..."), "r.py defines no f"),
        (reward("f = 3"), "not a callable"),
        (reward("def f(completions, gold, **_): ..."), "f takes 'gold', which is neither a column"),
    ],
)
def test_a_fault_is_named_by_its_field(load, arguments, message):
    with pytest.raises(SpecError, match=r"^spec\.") as error:
        load(**arguments)
    assert message in str(error.value)


def task(step, slot, tries=0, kind="train"):
    return Task(attempt=1, kind=kind, step=step, slot=slot, tries=tries)


def test_each_epoch_has_every_row_once_in_a_new_order():
    picks = [
        pick_training(task(step, slot), 0, 4, [10, 3], (1, 1)) for step in range(1, 11) for slot in range(4)
    ]
    rows = [pick.row for pick in picks if pick.environment == 0]
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert rows[:10] != rows[10:]
    assert len({pick.seed for pick in picks}) == 40


@pytest.mark.parametrize("weights", [(3, 1), (0.75, 0.25), (3e9, 1e9)])
def test_environments_get_their_shares_in_every_batch(weights):
    for step in range(1, 6):
        assert (
            sum(pick_training(task(step, slot), 0, 8, [9, 9], weights).environment for slot in range(8)) == 2
        )


def test_the_order_is_the_same_in_every_release():
    assert [pick_training(task(1, slot), 0, 4, [100], (1,)).row for slot in range(4)] == [40, 71, 23, 48]


def test_evaluations_cover_the_held_out_rows_with_fixed_seeds():
    first, later = ([pick_evaluation(task(step, slot), 0, [2, 0, 1]) for slot in range(3)] for step in (0, 9))
    assert [pick[:2] for pick in first] == [(0, 0), (0, 1), (2, 0)]
    assert first == later
