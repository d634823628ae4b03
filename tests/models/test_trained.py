"""Checkpoints, adapters and models of other tools, as the start of a run and as the source of an export."""

import json
import shutil

import harness
import hub
import peft
import plain
import pytest
import tiny_model
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import grpo
from grpo.models.pretrained import Pretrained
from grpo.models.trained.kinds import find_trained
from grpo.spec import SpecError

RELEASE = harness.ROOT / "tests/releases/0.1.0/project"
EPISODES = plain.ragged_episodes([3, 9], [2, 7])
LORA = {"rank": 4, "alpha": 8, "targetModules": ["q_proj", "v_proj"]}


def adapter_of(model, folder, **settings):
    """Saves an adapter as peft's users do, and returns the logprobs of the model with it."""
    settings = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"]} | settings
    config = peft.LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM", **settings)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(model), config).eval()
    adapted.save_pretrained(folder)
    return plain.logprobs(adapted, EPISODES)


def started(model, folder, **training):
    learner = plain.learner(model, harness.spec(training=training))
    learner.start_from(find_trained(str(folder), "startFrom", folder), Pretrained(str(model), None))
    return learner.logprobs(EPISODES)


def validated(model, folder, **training):
    spec = harness.document(model, training={"startFrom": str(folder), **training})["spec"]
    return grpo.build(**spec, quiet=True).validate()


def test_a_run_starts_from_an_adapter_as_its_own_or_merged(model, tmp_path):
    expected = adapter_of(model, tmp_path)
    assert not torch.allclose(expected, plain.learner(model, harness.spec()).logprobs(EPISODES), atol=1e-3)
    torch.testing.assert_close(started(model, tmp_path, lora=LORA), expected)
    torch.testing.assert_close(started(model, tmp_path), expected)
    assert not validated(model, tmp_path, lora=LORA).warnings


def test_a_run_starts_from_a_models_folder(model, tmp_path):
    other = tiny_model.save(tmp_path, seed=5)
    torch.testing.assert_close(started(model, other), plain.learner(other, harness.spec()).logprobs(EPISODES))
    assert not validated(model, other).warnings


@pytest.mark.parametrize(
    "settings",
    [{"use_dora": True}, {"use_rslora": True}, {"modules_to_save": ["norm"]}],
    ids=lambda each: min(each),
)
def test_an_unusual_adapter_is_merged_rightly_and_never_taken_for_a_plain_one(model, tmp_path, settings):
    expected = adapter_of(model, tmp_path / "adapter", **settings)
    exported = grpo.export(tmp_path / "adapter", tmp_path / "model")
    torch.testing.assert_close(
        plain.logprobs(AutoModelForCausalLM.from_pretrained(exported), EPISODES), expected
    )
    with pytest.raises(SpecError, match="not a plain LoRA adapter"):
        validated(model, tmp_path / "adapter", lora=LORA)


@pytest.mark.parametrize(
    ("make", "training", "words"),
    [
        (lambda model, folder: None, {}, "is not a checkpoint, an adapter or a model"),
        (lambda model, folder: folder.rmdir(), {}, "there is no folder"),
        (lambda model, folder: tiny_model.save(folder, hidden_size=32), {}, "its hidden_size is 32"),
        (lambda model, folder: tiny_model.save(folder), {"lora": {}}, "name it as spec.model.name"),
        (adapter_of, {"lora": LORA | {"alpha": 16}}, json.dumps(LORA)),
        (adapter_of, {"lora": {"rank": 4, "alpha": 8}}, json.dumps(LORA)),
        (
            lambda _, folder: adapter_of(tiny_model.save(folder / "m", num_hidden_layers=3), folder),
            {},
            "3 layers",
        ),
    ],
    ids=[
        "empty",
        "missing",
        "other shape",
        "whole under lora",
        "other alpha",
        "fewer modules",
        "other model",
    ],
)
def test_validate_refuses_what_does_not_fit(model, tmp_path, make, training, words):
    make(model, tmp_path)
    with pytest.raises(SpecError, match=r"^spec\.training\.startFrom: ") as error:
        validated(model, tmp_path, **training)
    assert words in str(error.value)


def test_an_adapter_that_peft_would_load_in_part_is_refused(model, tmp_path):
    adapter_of(model, tmp_path / "adapter")
    file = tmp_path / "adapter/adapter_model.safetensors"
    save_file({name.replace("layers.1", "other.1"): each for name, each in load_file(file).items()}, file)
    with pytest.raises(SpecError, match="only one of the two has"):
        grpo.export(file.parent, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    return tmp_path / "release"


def test_checkpoints_of_release_0_1_0_are_exported_as_that_release_did(release):
    before, name = harness.stored(release), "model.safetensors"
    for run, expected in [
        ("full", "full/checkpoints/step_2/weights.0.safetensors"),
        ("lora", f"lora/final_model/{name}"),
    ]:
        exported = grpo.export(run, release.parent / run)
        torch.testing.assert_close(load_file(exported / name), load_file(expected), rtol=0, atol=0)
        assert str(release) not in (exported / "README.md").read_text()
    assert harness.stored(release) == before
    moved = (release / "model").rename(release / "moved")
    with pytest.raises(SpecError, match="name that model with --model"):
        grpo.export("lora", "new")
    assert grpo.export("lora", "new", model=moved)


def test_a_wrong_export_is_refused_and_leaves_nothing(release):
    checkpoint = find_trained("full", "", release).folder
    before, model = harness.stored(release), {"model": "model"}
    for arguments, options, words in [
        ((checkpoint, "lora"), {}, "must be a new or empty folder"),
        ((checkpoint, checkpoint.with_name("step_99")), {}, "lies among the stored weights"),
        ((checkpoint, "new"), {"adapter": True}, "from a run without LoRA"),
        (("lora/final_model", "new"), {}, "is a model already"),
    ]:
        with pytest.raises(SpecError, match=words):
            grpo.export(*arguments, **options | model)
    assert harness.stored(release) == before
    weights = checkpoint / "weights.0.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    with pytest.raises(SpecError, match="wrong checksum"):
        grpo.export(checkpoint, "new", **model)
    assert not (release / "new").exists()


def test_an_adapter_comes_from_the_hub_and_its_export_goes_there(model, tmp_path):
    adapter_of(model, tmp_path / "hub/team/adapter" / ("1" * 40))
    with hub.serving(tmp_path / "hub", main="1" * 40) as server:
        variables = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_XET": "1"}
        command = ("export", "team/adapter", tmp_path / "model", "--push", "team/merged")
        refusal = harness.grpo(*command, variables=variables | {"HF_TOKEN": "wrong"})
        assert "hf auth login" in refusal.stderr and not (tmp_path / "model").exists()
        result = harness.grpo(*command, variables=variables | {"HF_TOKEN": hub.TOKEN})
    assert result.returncode == 0, result.stderr
    assert server.created == [("team/merged", "private")]
    assert server.uploaded == {each.name: each.read_bytes() for each in (tmp_path / "model").iterdir()}
