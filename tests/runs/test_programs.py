"""Real runs of programs and of environments that were written for other libraries."""

import subprocess

import harness
import pytest
import scripted_model
import tiny_model
from agent_programs import BRANCHING

from grpo.env.user_code.virtual_envs import python_of
from grpo.plumbing.settings import LOOPBACK, listen
from grpo.spec.environment import VirtualEnv

pytestmark = pytest.mark.slow


def test_an_agent_that_retries_forks_and_rewrites_is_trained_on_what_it_sampled_despite_kills(start, model):
    environment = {"program": {"function": "agent.py:solve"}, "rewards": None, "evalDataset": None}
    changes = {
        "sampling": {"groupSize": 4, "maxTokens": 20},
        "training": {"steps": 10},
        "watchdog": {"silenceSeconds": 5},
    }
    run = start(
        harness.document(
            model, environment, files={"agent.py": BRANCHING}, algorithm={"klCoef": 0.01}, **changes
        )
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
    changes["env"] = {"processes": 1}  # Each would take many seconds to import the library.
    run = start(harness.document(model, environment, files={"count_digits.py": source}, **changes)).succeeds()
    samples = run.rows("samples")
    assert [each["reward"] for each in samples] == [
        2 * sum(map(str.isdigit, each["completion"])) for each in samples
    ]
    assert {each["prompt"][0]["content"] for each in run.rows("eval_samples")} == {"write 0"}
    assert len(samples) == 4 and run.rows("metrics")[0]["logprob_diff"] < 1e-4


OPENENV_SERVER = """
import sys, uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app

class Add(Action):
    step: int

class Total(Observation):
    total: int

class Counter(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def reset(self, **_):
        self.total = 0
        return Total(total=0)

    def step(self, action, **_):
        self.total += action.step
        return Total(total=self.total, reward=self.total / 10)

uvicorn.run(create_app(Counter, Add, Total, max_concurrent_envs=16), fd=int(sys.argv[1]), log_level="warning")
"""
OPENENV_CLASS = '''
from openenv.core.generic_client import GenericEnvClient

class Counter:
    def __init__(self):
        self.client = GenericEnvClient(base_url="URL").sync()

    def reset(self, **kwargs):
        self.reward = 0
        return f"count on from {self.client.reset().observation['total']}"

    def add(self, step: int) -> int:
        """Adds.

        Args:
            step: How much.
        """
        result = self.client.step({"step": step})
        self.reward = result.reward
        return result.observation["total"]

def reward(environments, **kwargs):
    return [each.reward for each in environments]
'''


def test_a_class_for_trl_plays_an_openenv_server_without_a_dataset(start, tmp_path):
    python = python_of(VirtualEnv(packages=["openenv==0.10.0"]), ["transformers"], "")
    template = "{% for tool in tools %}{{ tool.function.name }}{% endfor %}" + tiny_model.TEMPLATE
    script = ["\n", '{"name": "add", "arguments": {"step": 2}}', scripted_model.END]
    model = scripted_model.save(tmp_path / "model", [script], ["<start>", "<end>"], ["<end>"], template)
    environment = dict.fromkeys(("dataset", "evalDataset")) | {
        "environmentFactory": "env.py:Counter",
        "virtualEnv": {"packages": ["openenv==0.10.0"]},
        "rewards": [{"function": "env.py:reward"}],
        "maxTurns": 3,
    }
    with listen(LOOPBACK) as own:
        source = OPENENV_CLASS.replace("URL", f"http://{LOOPBACK}:{own.getsockname()[1]}")
        server = subprocess.Popen([python, "-c", OPENENV_SERVER, str(own.fileno())], pass_fds=[own.fileno()])
    try:
        changes = {
            "sampling": {"groupSize": 2, "maxTokens": 99},
            "training": {"steps": 2, "promptsPerStep": 1},
        }
        run = start(harness.document(model, environment, files={"env.py": source}, **changes)).succeeds()
    finally:
        server.kill()
    assert [(each["prompt"], each["reward"]) for each in run.rows("samples")] == [
        ("count on from 0", 0.4)
    ] * 4
