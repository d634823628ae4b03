"""Mixtures of experts: the replay of the sampler's routing, and LoRA on the experts."""

import copy

import harness
import plain
import pytest
import tiny_model
import torch
from benchmarks.architectures import save_tiny
from benchmarks.tiny_configs import tiny_config
from peft import PeftModel
from transformers import AutoModelForCausalLM

from grpo.clients.replica import Generation
from grpo.inference.sampler import sample
from grpo.models.adapter import Adapter
from grpo.models.experts import REPLAYED_TYPES, Experts
from grpo.models.forward.packing import Episode, pack
from grpo.models.forward.replacing import replace_forward
from grpo.models.forward.routing import Routers
from grpo.spec import SpecError
from grpo.spec.training import Lora

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

GEMMA = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 32}


def made(model_type):
    config = tiny_config(model_type)
    config.update(GEMMA if model_type == "gemma4_text" else {})
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


def routers_of(model):
    return [each for each in model.modules() if type(each).__name__.endswith("Router")]


def sampled_by_a_rounding_sampler(model, cached):
    """The sampler's routers choose by slightly other scores, but weigh their choice as the model does."""
    sampler, experts = copy.deepcopy(model), Experts.of(model.config)
    topk, noise = torch.topk, torch.linspace(0.7, 1.3, experts.total)

    def rounded(scores, *args, **kwargs):
        chosen = topk(scores * noise if scores.shape[1:] == noise.shape else scores, *args, **kwargs)[1]
        return scores.gather(-1, chosen), chosen

    class Rounding(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return (rounded if func in (topk, torch.Tensor.topk) else func)(*args, **(kwargs or {}))

    requests = [Generation(list(range(9, 9 + size)), 2, 3 + size, 1, size) for size in (1, 7, 3)]
    with Rounding():
        groups = sample(sampler, requests, (), cached=cached, routers=Routers(sampler, experts))
    episodes = []
    for each in (sequence for group in groups for sequence in group):
        rows, prompt = torch.cat(each.routing).numpy().astype(experts.dtype), each.request.prompt_ids
        before, own = rows[: len(prompt) - 1].tobytes(), rows[len(prompt) - 1 :].tobytes()
        episodes.append(
            Episode(prompt, each.token_ids, each.logprobs, 1, 1, routing=own, prompt_routing=before)
        )
    return episodes, experts


def replaying(model, experts):
    policy = plain.policy(model)
    policy.replay_routing(experts)
    return policy


@pytest.mark.parametrize("model_type", sorted(REPLAYED_TYPES))
def test_replay_closes_the_gap_that_other_experts_open_and_the_router_still_learns(model_type):
    episodes, experts = sampled_by_a_rounding_sampler(model := made(model_type), model_type != "qwen3_next")
    policy, batch = replaying(model, experts), pack(episodes, plain.CPU, experts)
    assert (policy.frozen_logprobs(pack(episodes, plain.CPU)) - batch.sampler_logprobs).abs().max() > 1e-3

    logprobs = policy.logprobs(batch)
    torch.testing.assert_close(logprobs, batch.sampler_logprobs, atol=5e-5, rtol=0)
    replayed, differed = policy.routing_differences(batch)
    assert replayed.sum() == len(logprobs) * len(routers_of(model)) and 0 < differed.sum() < replayed.sum()
    logprobs.sum().backward()
    assert all(each.grad.any() for router in routers_of(model) for each in router.parameters())


def test_a_sample_without_routing_takes_the_trainers_own_beside_one_with_it():
    episodes, experts = sampled_by_a_rounding_sampler(model := made("qwen3_moe"), True)
    without = episodes[2]._replace(routing=None, prompt_routing=None)
    expected = torch.cat([plain.logprobs(model, [without]), torch.tensor(episodes[4].logprobs)])
    policy, batch = replaying(model, experts), pack([without, episodes[4]], plain.CPU, experts)
    torch.testing.assert_close(policy.logprobs(batch), expected, atol=5e-5, rtol=0)
    assert policy.routing_differences(batch)[0].sum() == 4 * len(episodes[4].token_ids)


def test_layers_that_are_computed_again_take_the_same_experts():
    episodes, experts = sampled_by_a_rounding_sampler(model := made("granitemoe"), True)
    policy, batch = replaying(model, experts), pack(episodes, plain.CPU, experts)
    kept = plain.gradient(model, policy.logprobs(batch))
    policy.recompute_layers()
    assert plain.relative_error(plain.gradient(model, policy.logprobs(batch)), kept) < 1e-5


@pytest.mark.slow
def test_one_compiled_graph_replays_for_every_layer_and_length():
    episodes, experts = sampled_by_a_rounding_sampler(made("qwen3_moe"), True)
    Adapter(model := made("qwen3_moe").bfloat16(), Lora(rank=4, experts=True), 0)
    policy, graphs = replaying(model, experts), []
    batches = [pack(each, plain.CPU, experts) for each in (episodes, episodes[2:])]
    expected = [(policy.logprobs(each), policy.routing_differences(each)) for each in batches]
    compiled = torch.compile(
        backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True, fullgraph=True
    )
    for layer in model.model.layers:
        layer.mlp.forward = compiled(layer.mlp.forward)
    for batch, own in zip(batches, expected, strict=True):
        torch.testing.assert_close((policy.logprobs(batch), policy.routing_differences(batch)), own)
    assert len(graphs) == 1


@pytest.mark.parametrize("model_type", ["granitemoe", "qwen3_5_moe_text"])
def test_adapted_experts_compute_and_learn_as_with_pefts_own_forward_pass(model_type):
    adapter = Adapter(model := made(model_type), Lora(rank=3, experts=True), 0)
    trained = [each for each in model.parameters() if each.requires_grad]
    for each in trained:
        each.data.normal_(std=0.05)
    episodes = plain.ragged_episodes([3], [4, 6])

    def computed():
        logprobs = plain.logprobs(model, episodes)
        return logprobs, torch.autograd.grad(logprobs.sum(), trained)

    ours = computed()
    assert any(name.endswith(".experts") for name in adapter.layers)
    for each in adapter.layers.values():
        replace_forward(each, None)
    torch.testing.assert_close(ours, computed(), atol=2e-4, rtol=1e-3)


def test_experts_that_cannot_be_adapted_are_refused_and_others_are_pointed_to():
    with pytest.raises(SpecError, match="experts: models of type gpt_oss have none that can be adapted"):
        Adapter(made("gpt_oss"), Lora(experts=True), 0)
    with pytest.raises(SpecError, match=r"no linear module up_proj.*set spec.training.lora.experts: true"):
        Adapter(made("qwen3_moe"), Lora(targetModules=["up_proj"]), 0)


def saved(model_type, folder):
    save_tiny(model_type, folder)
    tiny_model.make_tokenizer().save_pretrained(folder)
    return folder


AGENT = """
from grpo.agent import Environment, Step

class Again(Environment):
    def step(self, action):
        return Step("go on", sum(map(str.isdigit, action)))
"""


@pytest.mark.slow
def test_routing_reaches_sharded_ranks_through_the_ledger_and_across_turns(start, tmp_path):
    """Stale weights route differently, so a replay must show, and an on-policy step must find nothing to change."""
    document = harness.document(
        saved("qwen3_moe", tmp_path / "model"),
        {"agent": "agent.py:Again", "maxTurns": 3, "rewards": None, "evalDataset": None},
        files={"agent.py": AGENT},
        sampling={"maxTokens": 200, "groupSize": 4},
        training={"steps": 3, "promptsPerStep": 2, "maxStaleness": 1, "nodes": 2},
    )
    run = start(document).succeeds()
    first, *later = run.rows("metrics")
    assert first["routing_diff"] == 0 and first["logprob_diff"] < 1e-4
    assert any(each["routing_diff"] > 0.01 for each in later if each["staleness"])
    assert any(len(each.get("messages") or ()) > 2 for each in run.rows("samples"))


@pytest.mark.slow
@pytest.mark.parametrize(("model_type", "mode"), [("granitemoe", "lora"), ("qwen3_moe", "auto")])
def test_adapted_experts_learn_and_every_export_is_the_same_model(start, tmp_path, model_type, mode):
    base = saved(model_type, tmp_path / "model")
    training = {"steps": 4, "learningRate": 1e-2, "lora": {"rank": 4, "experts": True}}
    run = start(harness.document(base, training=training, weightSync={"mode": mode})).succeeds()
    assert max(each["logprob_diff"] for each in run.rows("metrics")) < 1e-4
    harness.warm_grpo("export", run.output / "checkpoints/step_4", tmp_path / "exported")

    load, episodes = AutoModelForCausalLM.from_pretrained, plain.ragged_episodes([3], [6])
    final, original = load(run.output / "final_model"), load(base)
    changed = {
        name for name, each in final.named_parameters() if not each.equal(original.get_parameter(name))
    }
    assert sum(".experts." in name for name in changed) == 8
    for other in (
        load(tmp_path / "exported"),
        PeftModel.from_pretrained(original, run.output / "final_adapter"),
    ):
        torch.testing.assert_close(
            plain.logprobs(other, episodes), plain.logprobs(final, episodes), atol=1e-4, rtol=0
        )
