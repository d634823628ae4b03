"""The memory requests and volume sizes that `submit` and `render` write."""

import json

import harness
import hub
import pytest
import yaml
from operator_.fake_cluster import resource

from grpo.cluster.kubectl import Kubectl
from grpo.cluster.submit import sized
from grpo.spec import parse_run
from grpo.spec.pods import Pods
from grpo_operator import manifests
from grpo_operator.manifests.run import Run
from grpo_operator.settings import Settings

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
CHECKPOINT_GIB = 90


def gib(quantity):
    return int(quantity.removesuffix("Gi"))


@pytest.fixture
def submitted(monkeypatch, tmp_path):
    """Returns what `submit` would apply to a cluster that has the `live` run."""
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))

    def submitted(live=None, **spec):
        run = parse_run(resource(model={"name": str(tmp_path)}, **spec))
        monkeypatch.setattr(Kubectl, "__call__", lambda *_: json.dumps(live) if live else "")
        return sized(run, tmp_path, submitted.warnings.append, Kubectl()).document

    submitted.warnings = []
    return submitted


def trainer_resources(document, **defaults):
    trainer = manifests.pods(Run.parse(document, Settings(podDefaults=Pods.model_validate(defaults))))[-1]
    resources = trainer["spec"]["containers"][0]["resources"]
    return {side: {k: v for k, v in values.items() if "gpu" not in k} for side, values in resources.items()}


def test_render_sizes_a_hub_model_whose_name_says_nothing_and_warns_if_it_cannot(tmp_path):
    folder = tmp_path / "hub/org/model" / ("1" * 40)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(LLAMA_8B))

    def render(name):
        (tmp_path / "run.yaml").write_text(yaml.safe_dump(resource(model={"name": name})))
        variables = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home")}
        result = harness.grpo("render", tmp_path / "run.yaml", variables=variables)
        assert result.returncode == 0, result.stderr
        specs = {each["metadata"]["name"]: each.get("spec") for each in yaml.safe_load_all(result.stdout)}
        claims = [specs[f"run-{name}"]["resources"]["requests"] for name in ("outputs", "inference-0-cache")]
        memory = specs["run-trainer"]["containers"][0]["resources"]["requests"]["memory"]
        return gib(memory), *(gib(each["storage"]) for each in claims), result.stderr

    with hub.serving(tmp_path / "hub", main="1" * 40) as server:
        memory, outputs, cache, warnings = render("org/model")
        assert CHECKPOINT_GIB < memory < 110 and 3 * CHECKPOINT_GIB < outputs < 400 and 16 < cache < 50
        assert not warnings
        *fallback, warnings = render("org/absent")
        assert fallback == [4, 100, 100] and "cannot be estimated here (spec.model.name" in warnings


@pytest.mark.parametrize("resources", [{"requests": {"memory": "1Gi"}}, {"limits": {"memory": "1Gi"}}])
def test_the_users_own_values_are_left_alone(submitted, resources):
    for storage in ({"size": "1Gi"}, {"existingClaim": "mine"}):
        own = {"storage": storage, "pods": {"all": {"resources": resources}}}
        assert own.items() <= submitted(**own)["spec"].items()


def test_an_estimate_takes_no_other_resources_away(submitted):
    plain = submitted()
    memory = plain["spec"]["pods"]["trainer"]["resources"]["requests"]["memory"]
    assert trainer_resources(plain)["requests"] == {"cpu": "500m", "memory": memory}
    given = {"resources": {"requests": {"cpu": "8"}, "limits": {"rdma/hca": "1"}}}
    expected = {"requests": {"cpu": "8", "memory": memory}, "limits": {"rdma/hca": "1"}}
    assert trainer_resources(plain, trainer=given) == expected
    assert trainer_resources(submitted(pods={"all": given})) == expected
    assert trainer_resources(submitted(pods={"trainer": given})) == expected
    limited = trainer_resources(plain, all={"resources": {"limits": {"memory": "16Gi"}}})
    assert limited == {"requests": {}, "limits": {"memory": "16Gi"}}


def test_submitting_again_changes_nothing_whatever_the_estimates_are_now(submitted, tmp_path):
    live, unsized = submitted(), resource(model={"name": str(tmp_path)})
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B | {"num_hidden_layers": 64}))
    assert submitted() != live == submitted(live)
    assert submitted(unsized) == unsized
    assert not submitted.warnings
    (tmp_path / "config.json").unlink()
    assert submitted(live) == live and "keeps the requests and sizes" in submitted.warnings[0]


def test_a_suspended_run_gets_a_new_request_unless_one_was_set_by_hand_and_keeps_its_volumes(submitted):
    def requests(document):
        return document["spec"]["pods"]["trainer"]["resources"]["requests"]

    live = submitted(suspend=True)
    wider = submitted(live, training={"gpus": 4}, checkpoint={"keep": 5})
    assert gib(requests(wider)["memory"]) > gib(requests(live)["memory"])
    assert wider["spec"]["storage"] == live["spec"]["storage"]
    requests(live)["memory"] = "500Gi"
    assert "trainer" not in submitted(live)["spec"]["pods"]
