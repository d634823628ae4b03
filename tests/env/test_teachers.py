"""What a teacher says about a group, from the scorer's own process or from a server, and which ones are refused."""

from types import SimpleNamespace

import plain
import pytest
import tiny_model
import torch
from harness import served
from stock_server import Stock

from grpo.algorithms.episodes import episode_of
from grpo.clients.scorer import ScorerClient
from grpo.clients.teacher import TeacherServer
from grpo.models.pretrained import Pretrained
from grpo.plumbing.http.connection import Refused
from grpo.scorer.models import LanguageModel
from grpo.scorer.server import create_app
from grpo.spec import SpecError

AGENT = """
from grpo.agent import Environment, Step

class Again(Environment):
    def reset(self, prompt, **_):
        return prompt

    def step(self, *_):
        return Step("more")
"""


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("teacher"), "qwen3", seed=1, hidden_size=32, vocab_size=64)


def client_for(models):
    url = served(create_app(models, {}, "secret"))
    heartbeat = SimpleNamespace(roster=SimpleNamespace(scorer=url), call_while_alive=lambda _, call: call())
    return ScorerClient("secret", heartbeat)


@pytest.mark.parametrize("place", ["scorer", "server"])
def test_a_teacher_scores_what_the_model_wrote_in_each_turn(maker, teacher, place):
    stock = Stock(teacher, context=512)
    settings = {"name": "theirs", "url": f"{stock.url}/v1/"} if place == "server" else {"name": str(teacher)}
    environment = {"rewards": None, "agent": "r.py:Again", "maxTurns": 2, "teacher": settings}
    made = maker(
        AGENT, environment, inference={"maxModelLen": 300}, algorithm={"teacher": {"name": "unused/model"}}
    )
    own = made.spec.teacher_of("digits")
    model = (
        TeacherServer.of(own)
        if own.url
        else LanguageModel(Pretrained(own.name, None), plain.CPU, torch.float32, 16)
    )
    stock.refusals = [503, 429][: 2 * bool(own.url)]
    group = made.make("abc", "de", scorer=client_for({own.key: model}))
    sample = group.samples[0]
    assert sample.observed and len(sample.teacher_logprobs) == 7 and not stock.refusals
    expected = plain.logprobs(stock.model, [episode_of(group.prompt_ids, sample)])
    assert sample.teacher_logprobs == pytest.approx(expected.tolist(), abs=1e-5)
    assert made.make("abc", "de", kind="eval").samples[0].teacher_logprobs is None


def test_a_server_that_gives_logits_is_an_error(maker, teacher):
    stock = Stock(teacher, context=512)
    made = maker("", {"rewards": None}, algorithm={"teacher": {"name": "theirs", "url": stock.url}})
    stock.logprobs = lambda logits: logits.abs()
    own = made.spec.algorithm.teacher
    with pytest.raises(Refused, match=r"422.*is no logprob"):
        made.make(scorer=client_for({own.key: TeacherServer.of(own)}))


def swapped(folder):
    """Two tokens have each other's ids, so the size of the vocabulary shows nothing."""
    file = tiny_model.save(folder) / "tokenizer.json"
    file.write_text(file.read_text().replace('"a": 3', '"b": 3').replace('"b": 4', '"a": 4'))
    return folder


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (
            swapped,
            "has another vocabulary than spec.model: the token '[ab]' is [34] in it, and [34] in spec.model",
        ),
        (
            lambda folder: tiny_model.save(folder, extra_characters="!"),
            "'!' is 48 in it, and missing in spec.model",
        ),
        (lambda folder: tiny_model.save(folder, max_position_embeddings=100), "has a context of 100 tokens"),
        (tiny_model.save_classifier, "is a reward model"),
        (lambda folder: folder / "none", "there is no folder"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(maker, tmp_path, make, words):
    with pytest.raises(SpecError, match=rf"^spec\.environments\[0\]\.teacher\.name: .*{words}"):
        maker("", {"rewards": None, "teacher": {"name": str(make(tmp_path / "teacher"))}})


@pytest.mark.parametrize(
    ("make", "name", "context", "words"),
    [
        (swapped, "theirs", 512, "has another vocabulary"),
        (tiny_model.save, "mine", 512, "has theirs, and not mine"),
        (tiny_model.save, "theirs", 300, "start it with a --max-model-len of at least 301"),
    ],
)
def test_a_server_that_does_not_fit_is_refused(maker, tmp_path, make, name, context, words):
    settings = {"name": name, "url": Stock(make(tmp_path / "teacher"), context=context).url}
    with pytest.raises(SpecError, match=rf"^spec\.algorithm\.teacher: the teacher at .*{words}"):
        maker("", {"rewards": None}, algorithm={"teacher": settings}, inference={"maxModelLen": 300})


def test_a_server_that_cannot_be_asked_from_here_is_left_to_the_scorer(maker, teacher):
    settings = {"name": "theirs", "url": Stock(teacher).url, "tokenVariable": "A_KEY_THAT_IS_NOT_SET"}
    [warning] = maker("", {"rewards": None}, algorithm={"teacher": settings}).workload.warnings
    assert "A_KEY_THAT_IS_NOT_SET; the scorer will check it" in warning


def test_a_critic_needs_the_vocabulary_too(maker, tmp_path):
    algorithm = {"advantage": "critic", "critic": {"model": str(swapped(tmp_path / "critic"))}}
    with pytest.raises(SpecError, match=r"^spec\.algorithm\.critic\.model: .*another vocabulary"):
        maker("def f(completions): return [0] * len(completions)", algorithm=algorithm)
