import contextlib
import http.server
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import tiny_model
import torch
from harness import is_alive, jsonl, served, until
from transformers import AutoModelForSequenceClassification

from grpo.clients.scorer import REFERENCE, ScorerClient
from grpo.env.groups import PersistentFault
from grpo.models.pretrained import Pretrained
from grpo.scorer import models, server
from grpo.spec import SpecError

CHAT = [{"role": "user", "content": "hi"}]


def one_row(prompt="hi", **columns):
    return {
        name: jsonl([{"prompt": prompt, "answer": "4", **columns}]) for name in ("train.jsonl", "test.jsonl")
    }


def test_a_function_gets_trls_arguments(maker):
    source = """
from neighbour import VALUE

def f(prompts, completions, completion_ids, trainer_state, log_metric, log_extra, topic, solution):
    assert (prompts, completions, completion_ids) == (["hi"] * 2, ["a", "b"], [[3, 2], [4, 2]])
    assert (topic, solution, trainer_state.global_step) == (["t"] * 2, ["4"] * 2, 5)
    log_metric("seen", 2)
    log_extra("note", ["x", 1])
    return [VALUE, None]
"""
    group = maker(source, files=one_row(topic="t")).make()
    assert [(each.reward, each.extra) for each in group.samples] == [
        (7, {"note": "x"}),
        (None, {"note": "1"}),
    ]
    assert group.metrics == {"seen": 2}


@pytest.mark.parametrize(
    ("prompt", "form", "messages"),
    [("hi", "auto", False), (CHAT, "auto", True), (CHAT, "text", False), ("hi", "messages", True)],
)
def test_the_form_of_prompts_and_completions(maker, prompt, form, messages):
    expected = (CHAT, [{"role": "assistant", "content": "a"}]) if messages else ("hi", "a")
    source = (
        f"async def f(prompts, completions, **_): return [(prompts[0], completions[0]) == {expected!r}] * 2"
    )
    assert maker(
        source, {"rewards": [{"function": "r.py:f", "input": form}]}, files=one_row(prompt)
    ).rewards() == [1, 1]


def test_a_sample_keeps_its_token_ids_and_gets_the_weighted_sum(maker):
    source = "def f(**_): return [1, 2]\ndef g(**_): return [4, None]"
    rewards = [
        {"function": "r.py:f"},
        {"function": "r.py:g", "weight": 0.5, "name": "half"},
        {"builtin": "length"},
    ]
    # Special tokens vanish from the text, so encoding it again could not give these ids back.
    first, second = maker(source, {"rewards": rewards}).make([3, 1, 4, 2]).samples
    assert (first.reward, second.reward, first.rewards) == (2.98, 1.98, {"f": 1, "half": 4, "length": -0.02})
    assert (first.text, first.token_ids) == ("ab", [3, 1, 4, 2])


def test_trls_stock_rewards_run_unchanged(maker):
    rewards = [
        {"function": "trl.rewards:accuracy_reward"},
        {"function": "trl.rewards:think_format_reward"},
        {
            "function": "trl.rewards:get_soft_overlong_punishment",
            "args": {"max_completion_len": 4, "soft_punish_cache": 4},
        },
    ]
    made = maker("", {"rewards": rewards}, files=one_row(), env={"processes": 1})
    made.workload.environments[0].chat.decode = lambda _: "<think>hm</think>\\boxed{4}"
    assert list(made.make().samples[0].rewards.values()) == [1, 1, -0.5]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero (r.py line 2)"),
        ("sys.exit(0)", "raised SystemExit"),
        ("return 1.0", "returned 1.0, not a list"),
        ("return ['1', '2']", "returned ['1', '2'], not a list of numbers"),
        ("return [1]", "returned 1 values for 2 completions"),
        ("return [1, 1e999]", "returned inf"),
        ("os._exit(1)", "lost its process"),
        ("9 ** 9 ** 99", "took over 2 s"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_persistent_fault_is_named_with_its_row(maker, kind, body, message):
    made = maker(f"import os, sys\n{kind} f(**_): {body}", files=one_row(), env={"rewardTimeoutSeconds": 2})
    with pytest.raises(PersistentFault) as error:
        made.make()
    assert f"rewards[0].function: on train.jsonl line 1, the reward f {message}" in str(error.value)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("subprocess.Popen(['sleep', '300']).pid", "time.sleep(300)"),
        ("subprocess.Popen(['sleep', '300'], start_new_session=True).pid", "time.sleep(300)"),
        ("int(subprocess.getoutput('sleep 300 >/dev/null 2>&1 & echo $!'))", "time.sleep(300)"),
        ("subprocess.Popen(['sleep', '300']).pid", "os._exit(1)"),
    ],
    ids=["child", "own session", "orphan", "after a crash"],
)
def test_what_a_reward_started_ends_with_it(maker, tmp_path, start, end):
    note = tmp_path / "pid"
    source = f"""
import os, pathlib, subprocess, time
def f(**_):
    pathlib.Path({str(note)!r}).write_text(str({start}))
    {end}
"""
    with pytest.raises(PersistentFault):
        maker(source, files=one_row(), env={"rewardTimeoutSeconds": 1}).make()
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(note.read_text()))
        assert until(lambda: not is_alive(child), "the child's end", seconds=20)


def test_a_passing_fault_is_tried_again_on_untouched_arguments(maker, tmp_path):
    source = f"""
import os, pathlib, time
def f(completions, **_):
    marks = pathlib.Path({str(tmp_path / "marks")!r})
    marks.write_text(tries := marks.read_text() + "x")
    if tries == "x": os._exit(1)
    if tries == "xx": completions.clear(); raise OSError
    return [len(completions)] * 2
"""
    (tmp_path / "marks").touch()
    assert maker(source, env={"rewardRetries": 2}).rewards() == [2, 2]


def test_an_evaluation_can_go_without_a_faulty_row(maker):
    made = maker(
        "def f(**_): 1 / 0",
        env={"onFault": "drop"},
        evaluation={"samples": 2, "temperature": 0.3, "maxTokens": 5},
    )
    assert [each.reward for each in made.make(kind="eval").samples] == [None, None]
    assert (made.requests[0].temperature, made.requests[0].max_tokens) == (0.3, 5)


MEETING = """
import os, pathlib, time, uuid

def arrived(count):
    return len(list(pathlib.Path({folder!r}).iterdir())) >= count

def meet(count):
    pathlib.Path({folder!r}, uuid.uuid4().hex).touch()
    while not arrived(count):
        time.sleep(0.01)
"""
"""Calls that wait for each other end only if they run at the same time."""


@pytest.fixture
def meeting(tmp_path):
    (tmp_path / "meeting").mkdir()
    return MEETING.format(folder=str(tmp_path / "meeting"))


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


def test_plain_rewards_use_all_the_processes_given(maker, meeting):
    made = maker(meeting + "def f(**_): meet(3); return [os.getpid()] * 2", env={"processes": 3})
    assert len({first for first, _ in at_once(6, made.rewards)}) == 3


def test_async_rewards_wait_side_by_side_in_one_process(maker, meeting):
    source = "import asyncio\nasync def f(**_): await asyncio.to_thread(meet, 20); return [1, 1]"
    assert at_once(20, maker(meeting + source, env={"processes": 1}).rewards) == [[1, 1]] * 20


def test_rewards_the_reference_and_a_teacher_are_computed_at_the_same_time(maker, meeting, model):
    def answer(path, request):
        exec(meeting + "meet(4)", {})
        return [[-2.0 if request.model == REFERENCE else -3.0] * each.written for each in request.completions]

    rewards = [{"function": "r.py:f"}] * 2
    made = maker(
        meeting + "def f(**_): meet(4); return [1, 2]",
        {"rewards": rewards},
        algorithm={"klCoef": 0.1, "teacher": {"name": str(model)}},
    )
    (scorer := ScorerClient("secret", None))._call = answer
    sample = made.make(scorer=scorer).samples[1]
    assert sample.teacher_logprobs == [-3, -3]
    assert (sample.rewards, sample.reference_logprobs) == ({"f": 2, "f[1]": 2}, [-2, -2])


def test_declared_packages_are_installed_for_rewards_alone(maker, tmp_path, monkeypatch):
    monkeypatch.setattr("grpo.data.cache.root", lambda: tmp_path / "cache")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "grader-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("grader.py", "def grade(completions): return [5] * len(completions)")
        wheel.writestr(
            "grader-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: grader\nVersion: 1.0\nRequires-Dist: torch\n",
        )
        wheel.writestr(
            "grader-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("grader-1.0.dist-info/RECORD", "")
    assert maker("", {"rewards": [{"function": "grader:grade"}]}, env={"packages": ["grader"]}).rewards() == [
        5,
        5,
    ]
    [site] = tmp_path.glob("cache/*/site")
    assert {each.name for each in site.glob("[!_]*")} == {"grader.py", "grader-1.0.dist-info"}
    (tmp_path / "grader-1.0-py3-none-any.whl").unlink()  # They are kept, and so not looked for again.
    assert (
        maker("", {"rewards": [{"function": "grader:grade"}]}, env={"packages": ["grader"]}).rewards()[0] == 5
    )
    with pytest.raises(SpecError, match=r"^spec\.env\.packages: .*grader==2"):
        maker(env={"packages": ["grader==2"]})


class Service(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        right = [
            float(text == "a" and self.headers["Authorization"] == "Bearer key")
            for text in body["completions"]
        ]
        answers = {"/list": right, "/named": {"rewards": right}, "/short": [1], "/huge": [0] * 10**6}
        if self.path == "/slow":
            self.rfile.read()  # until the client hangs up
            return
        self.send_response(200 if self.path in answers and body["solution"] == ["4", "4"] else 500)
        self.end_headers()
        self.wfile.write(json.dumps(answers.get(self.path)).encode())


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("list", None),
        ("named", None),
        ("short", "1 values"),
        ("huge", "more than"),
        ("slow", "took over"),
        ("no", "500"),
    ],
)
def test_a_service(maker, monkeypatch, path, fault):
    monkeypatch.setenv("KEY", "key\n")
    service = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service)
    # Clients hang up on it. On Python 3.11, a thread that prints a traceback can break another's import.
    service.handle_error = lambda *_: None
    threading.Thread(target=service.serve_forever, daemon=True).start()
    reward = {"url": f"http://127.0.0.1:{service.server_port}/{path}", "args": {"tokenVariable": "KEY"}}
    made = maker("", {"rewards": [reward]}, files=one_row(), env={"rewardTimeoutSeconds": 2})
    if fault:
        with pytest.raises(
            PersistentFault, match=rf"rewards\[0\]\.url: on train.jsonl line 1, the reward service .*{fault}"
        ):
            made.make()
    else:
        assert made.rewards() == [1, 0]
    service.shutdown()


@pytest.mark.parametrize(
    ("form", "text"), [("auto", "<start>user\nhi<end><start>assistant\nb<end>"), ("text", "hib")]
)
def test_a_reward_model_and_the_reference_give_what_transformers_does(maker, model, tmp_path, form, text):
    judge, cpu = str(tiny_model.save_classifier(tmp_path / "judge")), (torch.device("cpu"), torch.float32)
    classifiers = {judge: models.Classifier(Pretrained(judge, None), *cpu)}
    url = served(
        server.create_app(
            {REFERENCE: models.LanguageModel(Pretrained(str(model), None), *cpu, 16)}, classifiers, "secret"
        )
    )
    client = ScorerClient(
        "secret", SimpleNamespace(roster=SimpleNamespace(scorer=url), call_while_alive=lambda _, call: call())
    )
    made = maker(
        "", {"rewards": [{"model": judge, "input": form}]}, files=one_row(), algorithm={"klCoef": 0.1}
    )
    group = made.make(scorer=client)

    ids = tiny_model.make_tokenizer()(text, return_tensors="pt")
    assert group.samples[1].reward == pytest.approx(
        AutoModelForSequenceClassification.from_pretrained(judge)(**ids).logits.item(), abs=1e-6
    )
    logits = tiny_model.make_model()(torch.tensor([[*group.prompt_ids, 4]])).logits[0, -2:].log_softmax(-1)
    assert group.samples[1].reference_logprobs == pytest.approx([logits[0, 4].item(), logits[1, 2].item()])
    with pytest.raises(SpecError, match="is not a sequence classifier"):
        maker("", {"rewards": [{"model": str(model)}]})
