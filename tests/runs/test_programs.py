"""Real runs of programs and of environments that were written for other libraries."""

import harness
import pytest

pytestmark = pytest.mark.slow

AGENT = """
from concurrent.futures import ThreadPoolExecutor
from openai import OpenAI

shared = OpenAI(api_key="none")

def solve(base_url, api_key, prompt):
    client = shared.with_options(base_url=base_url, api_key=api_key)

    def ask(*texts):
        messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]
        return client.chat.completions.create(model="any", messages=messages, max_tokens=4).choices[0].message.content

    first = ask(prompt)
    again = ask(prompt)
    with ThreadPoolExecutor() as threads:
        both = list(threads.map(lambda reply: ask(prompt, first, reply), ["more", "less"]))
    rewritten = ask(prompt, first[:1] + " in short", "go on")
    return sum(map(str.isdigit, "".join([first, again, *both, rewritten]))) / 20
"""


def test_an_agent_that_retries_forks_and_rewrites_is_trained_on_what_it_sampled_despite_kills(start, model):
    environment = {"program": {"function": "agent.py:solve"}, "rewards": None, "evalDataset": None}
    changes = {
        "sampling": {"groupSize": 4, "maxTokens": 20},
        "training": {"steps": 10},
        "watchdog": {"silenceSeconds": 5},
    }
    run = start(
        harness.document(model, environment, files={"agent.py": AGENT}, algorithm={"klCoef": 0.01}, **changes)
    )
    for step, role in ((2, "env"), (5, "inference")):
        run.reaches(step)
        run.role(role).kill()
    steps, samples = run.succeeds().rows("metrics"), run.rows("samples")
    assert max(each["logprob_diff"] for each in steps) < 1e-4 and steps[0]["kl"] < 1e-6
    assert steps[-1]["reward"] > steps[0]["reward"] + 0.1
    assert len(samples) == 160 and len({each["row"] for each in samples}) == 40
    assert {each["branches"] for each in samples} == {4}


TASKSET = """
import verifiers.v1 as vf

__all__ = ["Digits"]

class Task(vf.Task[vf.TaskData]):
    @vf.reward(weight=2.0)
    async def digits(self, trace: vf.Trace) -> float:
        return float(sum(map(str.isdigit, trace.last_reply)))

class Config(vf.TasksetConfig):
    word: str = "say"

class Digits(vf.Taskset[Task, Config]):
    def load(self):
        return [Task(vf.TaskData(prompt=f"{self.config.word} {n}"), self.config.task) for n in range(8)]
"""
WITH_LOAD_FUNCTION = """
import datasets, verifiers as vf

def load_environment(word):
    rows = datasets.Dataset.from_list([{"question": f"{word} {n}"} for n in range(8)])
    rubric = vf.Rubric([lambda completion: sum(map(str.isdigit, completion[-1]["content"] or ""))], [2.0])
    return vf.SingleTurnEnv(dataset=rows, rubric=rubric)
"""


@pytest.mark.parametrize(
    ("source", "release"), [(TASKSET, "0.4.0"), (WITH_LOAD_FUNCTION, "0.3.1")], ids=["0.4", "0.3"]
)
def test_a_verifiers_environment_runs_by_its_id_in_a_python_of_its_own(start, model, source, release):
    environment = dict.fromkeys(("dataset", "evalDataset", "rewards")) | {
        "verifiers": {"id": "someone/count-digits", "args": {"word": "write"}, "heldOut": 1},
        "virtualEnv": {"packages": [f"verifiers=={release}"]},
    }
    changes = {"sampling": {"groupSize": 2}, "training": {"steps": 1, "promptsPerStep": 2}}
    run = start(harness.document(model, environment, files={"count_digits.py": source}, **changes)).succeeds()
    samples = run.rows("samples")
    assert [each["reward"] for each in samples] == [
        2 * sum(map(str.isdigit, each["completion"])) for each in samples
    ]
    assert {each["prompt"][0]["content"] for each in run.rows("eval_samples")} == {"write 0"}
    assert len(samples) == 4 and run.rows("metrics")[0]["logprob_diff"] < 1e-4
