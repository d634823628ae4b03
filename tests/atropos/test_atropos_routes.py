import gzip
import json
import threading

import harness
import pytest
import urllib3
from harness import inputs, served

from grpo import rollout_role as api
from grpo.atropos import queue, routes
from grpo.clients import messages as m
from grpo.clients.atropos import key_of
from grpo.clients.replica_pool import ReplicaPool
from grpo.clients.rollout import RolloutClient
from grpo.plumbing.http.serving import new_app
from grpo.rollout.coordinator import Coordinator
from grpo.rollout.ledger import Ledger
from grpo.spec.plan import Role

TRAINER = {
    "wandb_group": "g",
    "wandb_project": "p",
    "batch_size": 4,
    "max_token_len": 64,
    "checkpoint_dir": "c",
    "save_checkpoint_interval": 5,
    "starting_step": 0,
    "num_steps": 9,
}
SCRIPT = {"max_token_length": 8, "desired_name": "e", "weight": 1, "group_size": 2}


def data(last=5, size=2, **more):
    return {
        "tokens": [[3, 4, last]] * size,
        "masks": [[-100, -100, last]] * size,
        "scores": list(range(size)),
    } | more


class JsonClient:
    def __init__(self, url):
        self.url = url

    def __call__(self, path, body=None, method=None):
        answer = urllib3.request(method or ("GET" if body is None else "POST"), self.url + path, json=body)
        return answer.json() if answer.status == 200 else (answer.status, answer.json()["detail"])


class Run(JsonClient):
    """A rollout API for one Atropos environment, whose replica answers with token 5 under the published version."""

    def __init__(self, model, folder, monkeypatch):
        environment = {"dataset": None, "evalDataset": None, "rewards": None, "atropos": {}}
        changes = {"sampling": {"groupSize": 2}, "training": {"promptsPerStep": 1, "maxStaleness": 1}}
        settings = harness.settings(folder, model=model, environment=environment, **changes)
        self.root = served(
            api.create_app(settings, Coordinator(Ledger(folder / "ledger", 20), settings.spec))
        )
        super().__init__(f"{self.root}/atropos/{key_of('secret', 'digits')}")
        self.trainer, self.requests = RolloutClient(self.root, "secret"), []
        self.trainer.beat(m.Beat(id="w", role=Role.ENV, inputs=inputs()))
        self.trainer.beat(m.Beat(id="r", role=Role.INFERENCE, url="http://replica"))
        self.trainer.start_attempt(m.AttemptRequest(step=0, after=0, schedule=m.Schedule.of(settings.spec)))
        self.publish(0)
        monkeypatch.setattr(ReplicaPool, "for_group", lambda _: self._generate)

    def publish(self, step):
        self.trainer.publish(version := m.Version(1, step), ["r"])
        self.version = version

    def _generate(self, request):
        self.requests.append(request)
        own = {"oldest": self.version, "newest": self.version, "temperature": request.temperature}
        return [
            m.Completion(token_ids=[5], logprobs=[-1 - self.version.step], finish_reason="length", **own)
        ] * request.size

    def generate(self, **options):
        return self("/generate", {"prompt": {"prompt_token_ids": [3, 4]}, "logprobs": 0, "n": 2} | options)

    def samples(self, step=1):
        return self.trainer.batch(1, "train", step).groups[0].samples


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    return Run(model, tmp_path, monkeypatch)


def test_a_key_opens_its_own_api_and_nothing_else(run):
    assert JsonClient(f"{run.root}/atropos/guess")("/info")[0] == JsonClient(run.root)("/status")[0] == 401
    assert (
        urllib3.request(
            "GET", f"{run.root}/status", headers={"Authorization": f"Bearer {run.url[-32:]}"}
        ).status
        == 401
    )
    assert run("/info") == {"batch_size": 2, "max_token_len": 65}
    assert [run(path)[0] for path in ("/batch", "/reset_data", "/roster")] == [409, 409, 404]
    assert "group_size must be" in run("/register-env", SCRIPT | {"group_size": 4})["status"]


def test_a_group_counts_once_however_often_it_is_sent(run):
    packed = gzip.compress(json.dumps(data(advantages=[], overrides=[], group_overrides={})).encode())
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    assert (
        urllib3.request("POST", f"{run.url}/scored_data", body=packed, headers=headers).json()["outcome"]
        == "received"
    )
    assert run("/scored_data_list", [data()])["outcomes"] == ["repeated"]
    assert run("/status") == {"current_step": 0, "queue_size": 1}


def test_a_group_has_the_version_that_generated_it_and_is_refused_once_too_old(run):
    assert run.generate()["logprobs"] == [[[{"5": -1}]]] * 2
    for step in (1, 2):
        run("/scored_data", data(10 + step))
        run.publish(step)
    run.generate()
    old, new = (data(inference_logprobs=[[1, 1, value]] * 2) for value in (-1, -3))
    assert run("/scored_data_list", [old, new])["outcomes"] == ["unusable", "received"]
    assert run.samples(3)[0].oldest == (1, 2)


@pytest.mark.parametrize("sent", [None, [], [[1, 1, 1]] * 2])
def test_missing_logprobs_are_recalled_or_left_for_the_trainer(run, sent):
    run.generate(temperature=0.5)
    group = data(inference_logprobs=sent) | {
        "tokens": [[3, 4, 5], [3, 4, 6]],
        "masks": [[-100, -100, 5], [-100, -100, 6]],
    }
    run("/scored_data", group)
    assert [(each.logprobs, each.temperature) for each in run.samples()] == [([-1], 0.5), (None, 1)]


def test_several_turns_advantages_and_overrides_are_kept(run):
    group = {
        "tokens": [[3, 4, 5, 6, 7, 8], [3, 9, 2]],
        "masks": [[-100, -100, 5, -100, 7, -100], [-100, 9, 2]],
        "scores": [1, 0],
        "advantages": [[0, 0, 2, 0, 3, 0], [0, 1, 1]],
        "overrides": [{"temperature": 0.3}, {"set_advantage_to_zero": True}],
        "generation_params": {"temperature": 0.7},
    }
    run("/scored_data", group)
    assert [(each.token_ids, each.observed, each.advantages, each.temperature) for each in run.samples()] == [
        ([4, 5, 6, 7], [(0, 1), (2, 3)], [2, 3], 0.3),
        ([9, 2], [], [0, 0], 0.7),
    ]


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (data(masks=[[0, 0, 1]] * 2), "must hold -100 or the token's id"),
        (data(masks=[[-100] * 3] * 2), "no token to train on"),
        (data(masks=[[-100]] * 2), "masks[0] has 1 entries for 3 tokens"),
        (data(scores=[1]), "scores has 1 entries"),
        (data(scores=[1, float("nan")]), "scores.1"),
        (data(last=47), "token 47"),
        (data(images=["x"]), "images"),
        (data(generation_params={"temperature": "hot"}), "temperature"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_with_its_whole_request(run, group, message):
    status, detail = run("/scored_data_list", [data(), group])
    assert status == 422 and message in detail
    assert run("/status")["queue_size"] == 0


def test_generation_waits_for_an_open_slot(run):
    run.generate()
    run("/scored_data_list", [data(), data(scores=[2, 1])])
    waiting = threading.Thread(target=run.generate)
    waiting.start()
    waiting.join(0.5)
    assert len(run.requests) == 1
    run.publish(1)
    waiting.join()
    assert len(run.requests) == 2


def test_the_openai_client_is_served(run):
    import openai

    client = openai.OpenAI(base_url=f"{run.url}/v1", api_key="none")
    chat = client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": "a"}], n=2, max_tokens=999
    )
    assert [each.message.content for each in chat.choices] == ["c", "c"]
    assert len(run.requests[0].prompt_ids) + run.requests[0].max_tokens == 64
    assert client.completions.create(model="any", prompt="ab", stop="c").choices[0].text == ""


@pytest.fixture
def alone(tmp_path):
    store = queue.Queue(tmp_path / "queue", max_staleness=1)
    return JsonClient(
        served(api.with_atropos_apis(new_app("API"), {"key": routes.create_app(store)})) + "/atropos/key"
    )


def test_all_13_routes_answer_a_trainer_of_ones_own(alone):
    assert (
        alone("/")["message"] and alone("/info")["batch_size"] == -1 and alone("/batch")["status"] == "error"
    )
    assert (
        alone("/wandb_info") == {"group": None, "project": None} and alone("/latest_example")["tokens"] == []
    )
    alone("/register", TRAINER)
    alone("/register", TRAINER | {"batch_size": 9})
    assert alone("/register-env", SCRIPT) == {"status": "wait for trainer to start"}
    assert alone("/batch") == {"batch": None} and alone("/info") == {"batch_size": 4, "max_token_len": 64}
    assert [alone("/register-env", SCRIPT)["wandb_name"] for _ in "ab"] == ["e_0", "e_1"]
    assert alone("/scored_data", data(env_id=1, messages=[["kept"]]))["status"] == "received"
    status = alone("/status-env", {"env_id": 0}, "GET")
    assert (status["queue_size"], status["self_queue_size"], status["env_weight"]) == (1, 0, 0.5)
    assert alone("/scored_data_list", [data(6, size=3), data(7)])["groups_processed"] == 2
    assert alone("/latest_example")["tokens"][0][2] == 7
    batch = alone("/batch")["batch"]
    assert [each["tokens"][0][2] for each in batch] == [5, 7] and batch[0]["messages"] == [["kept"]]
    assert alone("/status") == {"current_step": 1, "queue_size": 1}
    assert [alone("/disconnect-env", {"env_id": each})["status"] for each in (1, 2)] == ["success", "failure"]
    assert urllib3.request("GET", f"{alone.url}/reset_data").data == b"Reset successful"
    assert alone("/status") == {"current_step": 0, "queue_size": 0}


def test_its_queue_drops_repeats_and_what_has_waited_too_long(alone):
    alone("/register", TRAINER)
    alone("/scored_data_list", [data(last) for last in range(6)])
    assert [len(alone("/batch")["batch"] or ()) for _ in range(3)] == [2, 2, 0]
    assert alone("/scored_data", data(0))["outcome"] == "repeated"
