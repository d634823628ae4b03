"""Programs, environment classes and rows from functions, in a worker's real processes."""

import json
import time
import venv

import harness
import psutil
import pytest
import tiny_model

from grpo.algorithms.episodes import mini_batches
from grpo.env.groups import PersistentFault
from grpo.plumbing.http.connection import Unreachable
from grpo.spec import SpecError

ASK = """
import json, os, sys, time, urllib.request

def ask(base_url, api_key, *texts):
    messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]
    body, key = json.dumps({"messages": messages}).encode(), {"Authorization": f"Bearer {api_key}"}
    with urllib.request.urlopen(urllib.request.Request(f"{base_url}/chat/completions", body, key)) as answer:
        return json.load(answer)["choices"][0]["message"]["content"]

def f(prompts, completions, log_extra):
    log_extra("seen", [f"{prompt[-1]['content'][:3]} {len(each)}" for prompt, each in zip(prompts, completions)])
    return [0.5] * len(completions)
"""
FUNCTION = {"program": {"function": "r.py:solve"}}
COMMAND = {"program": {"command": ["python", "r.py"]}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model.save(
        tmp_path_factory.mktemp("model"), extra_characters='{}"<>', max_position_embeddings=2048
    )


@pytest.fixture
def program(maker, model):
    def program(body, environment=FUNCTION, **changes):
        if "command" in environment["program"]:
            start = "base_url, api_key = os.environ['OPENAI_BASE_URL'], os.environ['OPENAI_API_KEY']"
            source = f"if __name__ == '__main__':\n    {start}\n    row = json.load(sys.stdin)\n    {body}"
        else:
            source = f"def solve(base_url, api_key, prompt, seed, **row):\n    {body}"
        return maker(ASK + source, environment, model=model, **changes)

    return program


def test_branches_are_trained_with_their_episodes_advantage_and_weighed_as_one_sample(program):
    body = "to = base_url, api_key; a = ask(*to, prompt); ask(*to, 'sum up'); ask(*to, prompt, a, 'on')"
    made = program(f"{body}; return row['answer'] + seed % 1", algorithm={"loss": "grpo"})
    group = made.make("yes", "no")
    sample = group.samples[0]
    assert sample.rewards == {"solve": group.row, "f": 0.5} and sample.extra == {"seen": "say 3"}
    assert (sample.prompt_ids, sample.written, sample.all_written, len(sample.branches)) == (None, 7, 11, 1)
    assert "sum up" in made.workload.tokenizer.decode(sample.branches[0].prompt_ids)
    group.samples[1].reward += 1
    [episodes] = mini_batches([group], made.spec)
    assert [round(each.advantage, 1) for each in episodes] == [-0.7, -0.7, 0.7, 0.7]
    assert {each.weight for each in episodes} == {1 / 22}


@pytest.mark.parametrize(
    ("printed", "reward"), [("row['answer'] * 0 + 1e-1", 0.1), ("'3 apples'", None), ("", None)]
)
def test_a_command_gets_the_row_and_may_print_a_reward(program, printed, reward):
    made = program(
        f"print(7); ask(base_url, api_key, row['prompt']); print({printed or repr('done')})", COMMAND
    )
    assert made.make("yes").samples[0].rewards == {"program": reward, "f": 0.5}


def test_rows_need_no_prompt_and_the_programs_own_is_shown(program):
    rows = {"train.jsonl": harness.jsonl([{"question": "why"}])}
    made = program("ask(base_url, api_key, row['question'] + prompt)", files=rows)
    assert made.make("so").prompt == [{"role": "user", "content": "why"}]


@pytest.mark.parametrize(
    ("environment", "body", "words"),
    [
        (FUNCTION, "1 / 0", r"the program solve raised ZeroDivisionError.*r\.py line"),
        (FUNCTION, "os._exit(1)", "lost its process"),
        (FUNCTION, "ask(base_url, api_key, prompt); time.sleep(60)", "took over 2 s"),
        (FUNCTION, "return 1", "never had an answer from the model"),
        (FUNCTION, "return ask(base_url, api_key, prompt)", "returned 'yes', not a number"),
        (FUNCTION, "while True: ask(base_url, api_key, prompt)", "raised HTTPError: HTTP Error 400"),
        (COMMAND, "1 / 0", "the program ended with code 1: ZeroDivisionError"),
        (COMMAND, "print(1)", "never had an answer from the model"),
        (COMMAND, "ask(base_url, api_key, 'a'); print('inf')", "beyond the limit"),
    ],
)
def test_a_program_that_misbehaves_is_a_fault_that_names_the_row(program, environment, body, words):
    made = program(body, environment, env={"rewardTimeoutSeconds": 2 if "took" in words else 60})
    with pytest.raises(
        PersistentFault, match=rf"^spec\.environments\[0\]\.program\.\w+: on train\.jsonl line .*{words}"
    ):
        made.make("yes")


def test_a_command_that_hangs_ends_with_all_that_it_started(program, tmp_path):
    body = f"os.fork() or os.setsid(); open({str(tmp_path / 'pids')!r}, 'a').write(f'{{os.getpid()}} '); time.sleep(60)"
    with pytest.raises(PersistentFault, match="took over 3 s"):
        program(body, COMMAND, env={"rewardTimeoutSeconds": 3}).make()
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    harness.until(
        lambda: not any(psutil.pid_exists(n) and harness.is_alive(psutil.Process(n)) for n in pids),
        "its end",
        20,
    )
    assert len(pids) == 4


def test_only_the_episode_that_failed_is_played_again_and_waiting_for_the_model_is_free(program, tmp_path):
    hang = f"os.mkdir({str(tmp_path / 'once')!r}); time.sleep(60)"
    once = f"ask(base_url, api_key, prompt)\n    try: {hang}\n    except OSError: return 1"
    made = program(once, env={"rewardRetries": 1, "rewardTimeoutSeconds": 2, "processes": 1})
    assert made.rewards(lambda _: time.sleep(2.5) or "yes") == [1.5, 1.5]
    assert len({each.seed for each in made.requests}) == len(made.requests) == 3


def test_a_lost_replica_gives_the_task_back_even_if_the_program_swallows_the_error(program):
    def lost(_):
        raise Unreachable("the replica has gone")

    with pytest.raises(Unreachable):
        program("try: ask(base_url, api_key, prompt)\n    except Exception: return 0").make(lost)


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        (
            {"program": {"function": "r.py:ask"}, "dataset": {"path": "train.jsonl", "promptField": "q"}},
            "no column 'q'",
        ),
        ({"program": {"command": ["no-such-program"]}}, "there is no program no-such-program"),
        ({"program": {"command": ["python", "gone.py"]}}, r"gone\.py is not a key of spec\.files"),
        ({"program": {"function": "r.py:f"}}, "f takes 'prompts', which is neither a column"),
        ({"program": {}}, "set exactly one of function, command"),
        (FUNCTION | {"tools": ["r.py:f"]}, "set at most one of tools and program"),
        (FUNCTION | {"virtualEnv": {"python": "/no/python"}}, "virtualEnv.python: there is no program"),
    ],
)
def test_a_program_that_cannot_work_is_refused_at_the_start(maker, environment, words):
    with pytest.raises(SpecError, match=words):
        maker(ASK, environment)


def test_a_python_of_its_own_sees_none_of_the_runs_packages(program, tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    body = "import importlib.util; ask(base_url, api_key, prompt); return not importlib.util.find_spec('pydantic')"
    made = program(body, FUNCTION | {"virtualEnv": {"python": str(tmp_path / "own/bin/python")}})
    assert made.rewards("yes") == [1.5, 1.5]


COUNTER = '''
import itertools, sqlite3

made = itertools.count()

class Counter:
    def __init__(self):
        self.number, self._tied_to_its_thread = next(made), sqlite3.connect(":memory:")

    def reset(self, **kwargs):
        self.count = self._tied_to_its_thread.execute("select 0").fetchone()[0]
        return RESET

    def add(self, step: int) -> int:
        """Adds.

        Args:
            step: How much.
        """
        if step < 0:
            raise ValueError("game over")
        self.count += step
        return self.count

    async def get_reward(self):
        return self.count

def f(environments, prompts, log_extra, **kwargs):
    log_extra("prompt", [each[-1]["content"] for each in prompts])
    return [each.number for each in environments]
'''
TEMPLATE = "{% for tool in tools %}{{ tool.function.name }}{% endfor %}" + tiny_model.TEMPLATE
FACTORY = {"environmentFactory": "r.py:Counter", "chatTemplateFile": "t.jinja"}


def add(step):
    return json.dumps({"name": "add", "arguments": {"step": step}})


@pytest.fixture
def counter(maker, model):
    def counter(reset, environment=None, source=COUNTER):
        changes = {"files": {"t.jinja": TEMPLATE}, "env": {"processes": 1}, "sampling": {"maxTokens": 400}}
        return maker(source.replace("RESET", reset), FACTORY | (environment or {}), model=model, **changes)

    return counter


def test_a_class_for_trl_is_made_once_and_gives_tools_a_prompt_and_rewards(counter):
    made = counter("f' to {kwargs[\"answer\"]}'")
    for _ in range(2):
        group = made.make(add(2), add(-1), add(3), "done")
        assert {each.rewards["Counter"] for each in group.samples} == {5}
        assert {each.rewards["f"] for each in group.samples} == {0, 1}
    replies = [each["content"] for each in group.samples[0].messages if each["role"] == "tool"]
    assert replies == ["2", "error: add raised ValueError: game over", "5"]
    assert group.prompt == f"say {group.row} to {group.row}"


def test_without_a_dataset_each_episode_may_have_a_prompt_of_its_own(counter):
    made = counter("f'count {self.number}'", {"dataset": None, "evalDataset": None})
    group = made.make("no")
    for each in group.samples:
        shown = made.workload.tokenizer.decode(each.prompt_ids or group.prompt_ids)
        assert (
            each.extra["prompt"] == (each.prompt or group.prompt) == f"count {each.rewards['f']:g}" in shown
        )
    assert group.samples[1].prompt_ids and made.workload.inputs.why_untrainable(group) is None


def test_a_class_that_cannot_work_says_why(counter):
    with pytest.raises(PersistentFault, match="the environment Counter gave no prompt from reset"):
        counter("None", {"dataset": None}).make("no")
    with pytest.raises(PersistentFault, match="Counter had the reward f, which raised AttributeError"):
        counter("None", source=COUNTER.replace("each.number", "each.gone")).make("no")
    with pytest.raises(SpecError, match="rewards: is required, since Counter has no get_reward"):
        counter("None", {"rewards": None}, COUNTER.replace("get_reward", "_unused"))


ROWS = """
import itertools, random

def rows(word="say", **_):
    for n in itertools.count():
        yield ROW
"""


def test_a_function_gives_the_same_rows_at_each_start_and_others_for_evaluations(project):
    project.write(
        "data.py",
        ROWS.replace("ROW", "{'prompt': f'{word} {random.random()} {set(\"abcdef\")}', 'answer': n}"),
    )
    rows = {"function": "data.py:rows", "args": {"word": "write"}, "limit": 3}
    [shown], [again] = (
        project.shown({"dataset": rows | {"path": None}, "evalDataset": rows}) for _ in range(2)
    )
    assert shown == again and [answer for _, answer in shown] == ["0", "1", "2"] and "write 0." in shown[0][0]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1 / n", r"dataset\.function: rows raised ZeroDivisionError.*r\.py line"),
        ("'text'", "rows gave 'text' as row 1, and not a dict"),
        ("{'prompt': {n}}", "gave a row, number 1, that JSON cannot hold: it has a set"),
        ("{'prompt': n}", r"r\.py:rows line 1: a prompt must be text"),
    ],
)
def test_a_row_that_cannot_be_used_is_named(maker, row, words):
    with pytest.raises(SpecError, match=words):
        rewards = [{"builtin": "length"}]
        maker(
            ROWS.replace("ROW", row),
            {"dataset": {"path": None, "function": "r.py:rows", "limit": 2}, "rewards": rewards},
        )
