"""Whole runs in fp32, with vLLM built for the CPU. On a GPU, the rounding of bf16 would hide a small mistake."""

import os
from pathlib import Path

import pytest
import seeing_model
import tiny_model
from agent_programs import BRANCHING
from harness import document, jsonl, merged
from seeing_model import encoded, noise

from grpo.images import marks

if not pytest.importorskip("vllm.platforms").current_platform.is_cpu():
    pytest.skip("needs vLLM built for the CPU", allow_module_level=True)

WINDOWS = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
LONG_PROMPTS = {"train.jsonl": jsonl({"prompt": f"{n} " + "abc de " * 40} for n in range(4))}
"""Each takes several of vLLM's blocks, and comes again after a sync."""
PICTURES = jsonl({"prompt": "<image>?", "image": marks.data_url(encoded(noise(n, 37, 29)))} for n in range(8))
VIEWER = """
from PIL import Image
from grpo.agent import Environment, Step

class Viewer(Environment):
    def step(self, action):
        return Step(["here:", Image.effect_noise((45, 31), 100)])

def lengths(completions):
    return [len(str(each)) % 3 for each in completions]
"""


@pytest.fixture
def exact_run(start):
    def exact_run(resource, **changes):
        settings = {
            "backoffLimit": 0,
            "training": {"steps": 3, "learningRate": 1e-3},
            "weightSync": {"mode": "checkpoint"},
            "inference": {"gpuMemoryUtilization": 0.2, "extraArgs": ["--enforce-eager"]},
        }
        resource["spec"] = merged(merged(resource["spec"], settings), changes)
        paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        # Importing TRL, for its chat templates, silences vLLM's log.
        variables = {"VLLM_ON_CPU": "1", "PYTHONPATH": paths, "VLLM_LOGGING_LEVEL": "INFO"}
        run = start(resource, variables=variables, cold=True).succeeds()
        assert "BundlingScheduler" in run.log("inference") and "stock scheduler" not in run.log("inference")
        assert max(row["logprob_diff"] for row in run.rows("metrics")) < 1e-5
        return run

    return exact_run


def text_model(folder, model_type="llama", **settings):
    """vLLM's kernel for the CPU takes no narrow heads."""
    return tiny_model.save(
        folder / "model", model_type, head_dim=64, max_position_embeddings=2048, **settings
    )


def vision_model(folder, model_type):
    wider = {"head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    if rope := seeing_model.FAMILIES[model_type][2]["text_config"].get("rope_parameters"):
        wider["rope_parameters"] = rope | {"mrope_section": [4, 6, 6]}
    return seeing_model.save(folder / "model", model_type, **wider)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("mistral", {"sliding_window": 40}),
        ("gemma2", WINDOWS | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
        ("gemma3_text", WINDOWS),
        ("gemma4_text", WINDOWS | {"global_head_dim": 128, "vocab_size_per_layer_input": 256}),
        ("granite", {"logits_scaling": 4.0, "attention_multiplier": 0.3, "residual_multiplier": 0.5}),
    ],
)
def test_windows_and_capped_or_scaled_logits(exact_run, tmp_path, model_type, settings):
    exact_run(document(text_model(tmp_path, model_type, **settings), files=LONG_PROMPTS))


def test_with_kept_caches_a_new_request_uses_no_old_prefix(exact_run, tmp_path):
    exact_run(document(text_model(tmp_path), files=LONG_PROMPTS), weightSync={"keepCaches": True})


@pytest.mark.parametrize("keeps", [False, True])
def test_a_pause_for_each_update(exact_run, tmp_path, keeps):
    exact_run(
        document(text_model(tmp_path), files=LONG_PROMPTS), weightSync={"pause": True, "keepCaches": keeps}
    )


def test_a_program_that_branches(exact_run, tmp_path):
    program = {"name": "e", "dataset": {"path": "train.jsonl"}, "program": {"function": "agent.py:solve"}}
    resource = document(text_model(tmp_path), files={"agent.py": BRANCHING}, sampling={"maxTokens": 20})
    exact_run(resource, environments=[program])


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("qwen2_5_vl", {"weightSync": {"mode": "lora"}}),
        ("qwen3_vl", {"images": {"trainTower": True}}),
        ("smolvlm", {"images": {"trainTower": True}}),
    ],
)
def test_images_that_are_scaled(exact_run, tmp_path, model_type, changes):
    """Gemma 3 is left out, since on a CPU vLLM does not let an image's tokens see each other."""
    exact_run(document(vision_model(tmp_path, model_type), files={"train.jsonl": PICTURES}), **changes)


def test_images_from_an_agent(exact_run, tmp_path):
    agent = {
        "agent": "a.py:Viewer",
        "maxTurns": 3,
        "evalDataset": None,
        "rewards": [{"function": "a.py:lengths"}],
    }
    resource = document(
        vision_model(tmp_path, "qwen3_vl"), agent, files={"train.jsonl": PICTURES, "a.py": VIEWER}
    )
    run = exact_run(resource, sampling={"maxTokens": 500}, training={"steps": 1})
    assert max(len(row["images"]) for row in run.rows("samples")) == 3
