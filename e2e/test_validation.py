"""What the API server refuses by itself."""

import contextlib
import itertools
import json
import random

import pytest
import yaml
from cluster import ROOT, Run, apply, get, grpo, kubectl
from specs import REWARDS, document

from grpo.spec import SpecError, parse_run
from grpo.spec.plan import plan
from grpo.spec.run import MAX_FILES_BYTES

ENVIRONMENT = document("x")["spec"]["environments"][0]


def verdict(resource):
    return apply(resource, "--server-side", "--dry-run=server", check=False)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"training": {"stepz": 1}}, "stepz"),
        ({"training": {"learningRate": 0}}, "spec.training.learningRate"),
        ({"environments": [ENVIRONMENT, ENVIRONMENT]}, "a name of its own"),
        ({"environments": [ENVIRONMENT | {"rewards": [{"weight": 1}]}]}, "exactly one of builtin, function"),
        ({"environments": [ENVIRONMENT | {"systemPrompt": "a", "chatTemplate": False}]}, "systemPrompt"),
        (
            {"environments": [ENVIRONMENT | {"dataset": {"limit": 1}}]},
            "must validate one and only one schema",
        ),
        (
            {"environments": [ENVIRONMENT | {"agent": "a:B", "program": {"command": ["a"]}}]},
            "at most one of agent",
        ),
        ({"environments": [ENVIRONMENT | {"verifiers": {"id": "a"}}]}, "no effect with verifiers"),
        (
            {"pods": {"sandbox": {"envFrom": [{"secretRef": {"name": "a"}}]}}},
            "open to code that the model wrote",
        ),
        ({"files": {"../x": ""}}, "relative path"),
        ({"files": {"big": "x" * 720_000}}, "in all"),
        ({"inference": {"maxModelLen": 8}}, "spec.inference.maxModelLen"),
        ({"weightSync": {"sleep": True}, "training": {"gpus": 1, "maxStaleness": 1}}, "must be 0"),
        ({"weightSync": {"keepCaches": True}, "images": {"trainTower": True}}, "must be false"),
        ({"training": {"sparePrompts": 1}}, "needs training.stragglers"),
        ({"weightSync": {"sleep": True}, "training": {"gpus": 1, "stragglers": "replace"}}, "must be wait"),
        ({"images": {"trainTower": True}, "weightSync": {"mode": "lora"}}, "must be false"),
        ({"storage": {"size": "big"}}, "spec.storage.size"),
        ({"storage": {"size": "1Gi", "existingClaim": "mine"}}, "no effect"),
        ({"pods": {"all": {"volumes": [{"name": "node", "hostPath": {"path": "/data"}}]}}}, "hostPath"),
        ({"pods": {"all": {"securityContext": {"privileged": True}}}}, "securityContext"),
        ({"pods": {"env": {"env": [{"name": "GRPO_TOKEN", "value": "x"}]}}}, "the operator sets"),
        ({"pods": {"env": {"labels": {"grpo.dev/run": "other"}}}}, "reserved"),
    ],
)
def test_a_bad_spec_is_refused_by_the_server_and_by_the_models(changes, words):
    resource = document("bad", **changes)
    result = verdict(resource)
    assert result.returncode and words in result.stderr
    with pytest.raises(SpecError):
        parse_run(resource)


@pytest.mark.parametrize(
    ("name", "fits"), [("a" * 40, True), ("a" * 41, False), ("1st", False), ("a.b", False)]
)
def test_a_name_must_fit_every_child(name, fits):
    assert (verdict(document(name)).returncode == 0) == fits


def test_the_examples_are_accepted():
    for file in ROOT.glob("examples/cluster-*.yaml"):
        kubectl("apply", "--dry-run=server", "--filename", file)


def test_the_server_accepts_the_layouts_that_the_plan_does():
    engines, modes = ("auto", "vllm", "transformers"), [{"mode": mode} for mode in ("auto", "shared", "nccl")]
    modes += [{"sleep": True}, {"restart": True}, {"mode": "checkpoint", "restart": True}]
    runs = []
    for number, layout in enumerate(itertools.product((0, 1, 2), (0, 1, 2), (1, 2), (1, 2), engines, modes)):
        trainer, gpus, copies, replicas, engine, mode = layout
        inference = {"gpus": gpus, "dataParallel": copies, "replicas": replicas, "engine": engine}
        runs.append(document(f"n{number}", training={"gpus": trainer}, inference=inference, weightSync=mode))
    assert_same_verdicts(runs)


def test_the_server_accepts_the_algorithms_that_the_models_do():
    loaded, served = {"name": "a"}, {"name": "a", "url": "http://teacher"}
    bare = {name: value for name, value in ENVIRONMENT.items() if name != "rewards"}
    choices = {
        "environments": [
            [ENVIRONMENT],
            [bare],
            [bare | {"teacher": loaded}],
            [bare | {"teacher": served, "rewards": [{"builtin": "math", "weight": 0}]}],
            [bare | {"agent": "a:B"}, ENVIRONMENT | {"name": "b", "teacher": loaded}],
        ],
        "algorithm.teacher": [
            None,
            None,
            loaded,
            served,
            served | {"revision": "a"},
            loaded | {"tokenVariable": "A"},
        ],
        "algorithm.advantage": [None, None, "rloo", "reinforce_plus_plus", "critic"],
        "algorithm.critic": [None] * 8 + [{}, {"revision": "a"}],
        "algorithm.scaleRewards": [None] * 5 + ["none"],
        "algorithm.loss": [None] * 5 + ["gspo"],
        "algorithm.refills": [None] * 5 + [1],
        "sampling.groupSize": [1, 2],
        "sampling.temperature": [None, 1, 1, 0.5],
        "scorer.gpus": [None, 1, 1, 2],
        "evaluation.keepBest": [None] * 3 + [True],
    }
    generator, runs = random.Random(0), []
    for number in range(300):
        runs.append(document(f"n{number}", training={"gpus": 1}))
        for path, values in choices.items():
            if (value := generator.choice(values)) is not None:
                section, _, name = path.rpartition(".")
                (runs[-1]["spec"].setdefault(section, {}) if section else runs[-1]["spec"])[name] = value
    assert_same_verdicts(runs)


def assert_same_verdicts(runs):
    planned = set()
    for run in runs:
        with contextlib.suppress(SpecError):
            plan(parse_run(run).spec)
            planned.add(f"grporun.grpo.dev/{run['metadata']['name']}")
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": runs})
    accepted = kubectl(
        "create", "--dry-run=server", "--filename=-", "--output=name", stdin=everything, check=False
    )
    assert set(accepted.stdout.split()) == planned
    assert 0 < len(planned) < len(runs)


def test_a_run_at_the_size_limit_reaches_its_config_map(tmp_path):
    line = json.dumps({"prompt": "What is the sum of 17 and 25?"}) + "\n"
    (tmp_path / "data.jsonl").write_text(line * ((MAX_FILES_BYTES - len(REWARDS)) // len(line)))
    resource = document("large", pods={"all": {"serviceAccountName": "nobody"}})
    del resource["spec"]["files"]["data.jsonl"]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(resource))
    grpo("submit", tmp_path / "run.yaml")
    Run("large").wait(reason="Forbidden")
    arrived = yaml.safe_load(get("configmap/large-spec")["data"]["grporun.yaml"])
    Run("large").delete()
    assert arrived["spec"]["files"]["data.jsonl"] == (tmp_path / "data.jsonl").read_text()


@pytest.fixture(scope="module")
def idle_run():
    """Live, but without pods, since its account does not exist."""
    apply(document("idle", pods={"all": {"serviceAccountName": "nobody", "affinity": {"podAffinity": {}}}}))
    yield Run("idle")
    Run("idle").delete()


FIXED, PAUSED = "cannot change once the run exists", "only while the run is suspended"


@pytest.mark.parametrize(
    ("spec", "refusal"),
    [
        ({"model": {"name": "other"}}, FIXED),
        ({"seed": 1}, FIXED),
        ({"seed": 1, "training": {"gpus": 1}, "acceptChanges": "now"}, None),
        ({"training": {"lora": {}}, "acceptChanges": "now"}, FIXED),
        ({"seed": 0}, None),  # the default, written out
        ({"training": {"learningRate": None}}, FIXED),
        ({"algorithm": {"clip": 0.1}}, FIXED),
        ({"files": {"rewards.py": ""}}, FIXED),
        ({"environments": [ENVIRONMENT | {"name": "other"}]}, FIXED),
        ({"suspend": True, "storage": {"folder": "other"}}, FIXED),
        ({"training": {"steps": 5}}, "can only be raised"),
        (
            {
                "training": {"steps": 7},
                "env": {"replicas": 2},
                "inference": {"replicas": 2},
                "backoffLimit": 9,
            },
            None,
        ),
        ({"training": {"gpus": 1}}, PAUSED),
        ({"training": {"maxStaleness": 1}}, PAUSED),
        ({"pods": {"all": {"affinity": {"nodeAffinity": {}}}}}, PAUSED),
        ({"suspend": True, "training": {"gpus": 1}, "pods": {"env": {"image": "other"}}}, None),
    ],
)
def test_which_edits_a_live_run_takes(idle_run, spec, refusal):
    patch = ["patch", "grporun/idle", "--dry-run=server", "--type=merge", "-p", json.dumps({"spec": spec})]
    result = kubectl(*patch, check=False)
    assert refusal in result.stderr if refusal else result.returncode == 0, result.stderr
