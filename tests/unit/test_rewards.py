import harness
import pytest

from grpo.env import builtin
from grpo.env.datasets import Row
from grpo.env.files import Files
from grpo.env.groups import GroupMaker
from grpo.env.rewards import Call, TrainerState, find_reward
from grpo.env.scoring import Scorer
from grpo.env.workload import load_workload
from grpo.errors import FatalError
from grpo.rollout.messages import Completion, Task, Version
from grpo.spec.environment import Reward

CHAT = [{"role": "user", "content": "hi"}]


@pytest.fixture
def function(tmp_path):
    def function(source, **settings):
        files = Files({"r.py": source, "neighbour.py": "VALUE = 7"}, tmp_path, tmp_path)
        return find_reward(Reward(function="r.py:f", **settings), "spec.reward", files)

    return function


def call(prompt="hi"):
    return Call(Row(1, prompt, {"topic": "t", "solution": 4}), ["a", "b"], [[1], [2, 3]], TrainerState(5, 9))


@pytest.mark.parametrize(
    ("completion", "solution", "expected"),
    [
        ("So she makes $18.", "She sells 16 - 3 - 4 = <<16-3-4=9>>9 eggs.\n#### 18", 1),
        ("She has 9 left", "She sells 9 eggs.\n#### 18", 0),
        ("The answer is 1200", "#### 1,200", 1),
        ("7 + 8 = 15", 15, 1),
        ("It is -3", -3, 1),
        ("\\boxed{0.5}", "\\frac{1}{2}", 1),
        ("\\boxed{2}", "2\\sqrt{3}", 0),
        ("\\boxed{2\\sqrt{3}}", "Hence $\\boxed{\\sqrt{12}}$.", 1),
        ("12", "The answer is 12.", 1),
        ("18", "$18", 1),
        ("no idea", 4, 0),
        ("4", None, None),
        ("4", "", None),
    ],
)
def test_math(completion, solution, expected):
    assert builtin.math([completion], [solution]) == [expected]


def test_a_function_gets_trls_arguments(function):
    source = """
from neighbour import VALUE

def f(prompts, completions, completion_ids, trainer_state, log_metric, log_extra, topic, solution):
    assert (prompts, completions, completion_ids) == (["hi"] * 2, ["a", "b"], [[1], [2, 3]])
    assert (topic, solution, trainer_state.global_step) == (["t"] * 2, [4] * 2, 5)
    log_metric("seen", 2)
    log_extra("note", ["x", 1])
    return [VALUE, None]
"""
    scores = function(source).score(call())
    assert (scores.values, scores.metrics, scores.extra) == ([7, None], {"seen": 2}, {"note": ["x", "1"]})


@pytest.mark.parametrize(
    ("prompt", "form", "messages"),
    [("hi", "auto", False), (CHAT, "auto", True), (CHAT, "text", False), ("hi", "messages", True)],
)
def test_the_form_of_prompts_and_completions(function, prompt, form, messages):
    expected = (CHAT, [{"role": "assistant", "content": "a"}]) if messages else ("hi", "a")
    source = (
        f"async def f(prompts, completions, **_): return [(prompts[0], completions[0]) == {expected!r}] * 2"
    )
    assert function(source, input=form).score(call(prompt)).values == [1, 1]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero (r.py line 1)"),
        ("1.0", "returned 1.0, not a list"),
        ("['1', '2']", "not a list of numbers"),
        ("[1]", "returned 1 values for 2 completions"),
        ("[1, 1e999]", "infinite"),
    ],
)
def test_a_bad_result_is_refused(function, result, message):
    with pytest.raises(FatalError) as error:
        function(f"def f(**_): return {result}").score(call())
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("body", "timeout", "message"),
    [("time.sleep(4)", 1, "took over 1 s"), ("os._exit(1)", 60, "lost its process")],
)
def test_a_reward_that_hangs_or_dies_is_named_with_its_row(function, body, timeout, message):
    with pytest.raises(FatalError, match=f"spec.reward.function: on a.jsonl line 3, the reward f {message}"):
        Scorer(timeout).score(function(f"import os, time\ndef f(**_): {body}"), call(), "a.jsonl line 3")


def test_a_sample_keeps_its_token_ids_and_gets_the_weighted_sum(model, tmp_path):
    source = "def f(**_): return [1, 2, None]\ndef g(**_): return [4, None, None]"
    rewards = [{"function": "r.py:f"}, {"function": "r.py:g", "weight": 0.5}]
    spec = harness.spec(model=model, environment={"rewards": rewards}, files={"r.py": source})
    version = Version(1, 0)
    # Special tokens vanish from the text, so encoding it again could not give these ids back.
    completion = Completion(
        token_ids=[3, 1, 4, 2], logprobs=[-1] * 4, finish_reason="stop", oldest=version, newest=version
    )
    maker = GroupMaker(spec, load_workload(spec, tmp_path, tmp_path))
    group = maker.make(Task(attempt=1, kind="train", step=1, slot=0, tries=0), lambda _: [completion] * 3)
    assert [sample.reward for sample in group.samples] == [3, 2, None]
    assert (group.samples[0].text, group.samples[0].token_ids) == ("ab", [3, 1, 4, 2])
