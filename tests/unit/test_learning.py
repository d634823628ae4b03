import harness
import plain
import pytest
import tiny_model
import torch
from harness import group
from hypothesis import given
from hypothesis import strategies as st

from grpo.errors import FatalError
from grpo.inference.client import Generation
from grpo.inference.sampler import sample
from grpo.pretrained import Pretrained
from grpo.spec import SpecError
from grpo.trainer import loss, policy
from grpo.trainer.learner import Learner
from grpo.trainer.optimizer import Optimizer
from grpo.trainer.packing import Episode, micro_batches, pack

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("qwen3", {"tie_word_embeddings": False}),
        ("mistral", {"sliding_window": 5}),
    ],
)
def test_packed_and_chunked_logprobs_match_the_plain_ones(model_type, changes, monkeypatch):
    monkeypatch.setitem(policy.CHUNK_LOGITS, "cpu", 500)
    episodes = plain.ragged_episodes([1, 9, 4], [1, 11, 3])
    reference = tiny_model.make_model(model_type, **changes)
    packed = policy.Policy(tiny_model.make_model(model_type, **changes), 0.6)
    expected, actual = plain.logprobs(reference, episodes, 0.6), packed.logprobs(pack(episodes, CPU))
    torch.testing.assert_close(actual, expected)
    assert (
        plain.relative_error(plain.gradient(packed.model, actual), plain.gradient(reference, expected)) < 1e-5
    )


def test_no_logits_are_kept_for_the_backward_pass():
    packed = policy.Policy(tiny_model.make_model(vocab_size=1000), 1)
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda each: shapes.append(each.shape) or each, lambda each: each
    ):
        packed.logprobs(pack(plain.ragged_episodes([4], [30]), CPU))
    assert shapes and (30, 1000) not in shapes


def test_a_model_whose_logprobs_packing_would_change_is_refused():
    with pytest.raises(FatalError, match="granite cannot be trained yet"):
        policy.Policy(tiny_model.make_model("granite", logits_scaling=0.1), 1)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.lists(st.integers(1, 9), min_size=1),
    st.integers(1, 40),
)
def test_micro_batches_hold_everything_in_order_and_within_the_limit(prompts, completions, limit):
    episodes = plain.ragged_episodes(prompts, completions)
    batches = list(micro_batches(episodes, limit))
    assert [each for batch in batches for each in batch] == episodes
    assert all(len(pack(batch, CPU).input_ids) <= limit or len(batch) == 1 for batch in batches)


def test_a_pack_has_no_padding_and_each_prompt_once():
    assert len(pack(plain.ragged_episodes([10, 6], [3, 5]), CPU).input_ids) == 9 + 5 + 2 * (3 + 5)


def test_the_sampler_and_the_trainer_agree_at_any_temperature():
    requests = [Generation([3, 4, 5, 6], 4, 20, 0.6, seed=1), Generation([7], 3, 5, 0.6, seed=9)]
    draws = [draw for each in sample(tiny_model.make_model(), requests, {2, 8, 9}) for draw in each]
    assert {draw.stopped for draw in draws} == {True, False}
    batch = pack(
        [Episode(each.request.prompt_ids, each.token_ids, each.logprobs, 0, 0) for each in draws], CPU
    )
    torch.testing.assert_close(
        policy.Policy(tiny_model.make_model(), 0.6).logprobs(batch), batch.sampler_logprobs
    )


def test_a_sample_does_not_depend_on_its_batch():
    model, request = tiny_model.make_model(), Generation([3, 4], 4, 12, 1, seed=5)
    alone, together = (
        sample(model, [request], {2})[0],
        sample(model, [Generation([9] * 7, 2, 3, 1, 0), request], {2})[1],
    )
    assert [each.token_ids for each in alone] == [each.token_ids for each in together]
    assert len({tuple(each.token_ids) for each in alone}) == 4


def test_tokens_are_drawn_from_the_whole_distribution():
    model = tiny_model.make_model()
    [draws] = sample(model, [Generation([3], 4000, 1, 0.3, seed=0)], {2})
    seen = torch.bincount(torch.tensor([each.token_ids[0] for each in draws]), minlength=47) / 4000
    expected = (model(torch.tensor([[3]])).logits[0, -1] / 0.3).softmax(0)
    assert (seen - expected).abs().max() < 0.02


def test_advantages():
    assert loss.advantages([0, 1, None]) == pytest.approx(
        [-0.5 / (0.5**0.5 + 1e-4), 0.5 / (0.5**0.5 + 1e-4), 0]
    )
    assert (
        loss.advantages([0.1 + 0.2, 0.3])
        == loss.advantages([0.7, 0.7])
        == loss.advantages([1, None])
        == [0, 0]
    )


@pytest.mark.parametrize(
    ("advantage", "ratio", "value", "slope"),
    [(1, 1.1, -1.1, -1.1), (1, 1.5, -1.2, 0), (1, 0.5, -0.5, -0.5), (-1, 1.5, 1.5, 1.5), (-1, 0.5, 0.8, 0)],
)
def test_clipping_takes_the_worse_side(advantage, ratio, value, slope):
    logprobs = torch.tensor([ratio]).log().requires_grad_()
    result = loss.clipped_loss(logprobs, pack([Episode([1], [2], [0.0], advantage, 1)], CPU), 0.2)
    result.backward()
    assert (result.item(), logprobs.grad.item()) == pytest.approx((value, slope))


@pytest.mark.parametrize(("name", "weights"), [("dapo", [4, 4]), ("grpo", [2, 6]), ("dr_grpo", [16, 16])])
def test_each_loss_has_its_own_average(name, weights):
    episodes = loss.episodes([group(lengths=[1, 3])], harness.spec(algorithm={"loss": name}))
    assert [1 / each.weight for each in episodes] == weights


def learner(model, **training):
    return Learner(harness.spec(training=training), Pretrained(str(model), None), CPU)


def test_a_step_is_the_plain_one_however_it_is_cut(model):
    groups = [
        group([0, 1, 3], lengths=[2, 7, 4]),
        group([1, 1], prompt_ids=[9]),
        group([2, 0], prompt_ids=[5, 6, 7]),
    ]
    episodes = loss.episodes(groups, harness.spec())
    reference = tiny_model.make_model()
    expected = loss.clipped_loss(plain.logprobs(reference, episodes, 1), pack(episodes, CPU), 0.2)
    expected.backward()
    norm = torch.nn.utils.get_total_norm([each.grad for each in reference.parameters()])
    for tokens in (1, 9, 1000):
        result = learner(model, microBatchTokens=tokens).learn(groups)
        assert (result["loss"], result["grad_norm"]) == pytest.approx(
            (expected.item(), norm.item()), rel=1e-4
        )


def test_gradient_checkpointing_changes_no_result(model):
    results = [
        learner(model, gradientCheckpointing=on).learn([group(lengths=[5, 9])]) for on in (False, True)
    ]
    assert results[0] == pytest.approx(results[1])


def test_lora_trains_only_the_adapter(model):
    adapted = learner(model, lora={"rank": 2, "targetModules": ["q_proj"]})
    adapted.learn([group()])
    assert sum(each.numel() for each in adapted.optimizer.state()["weights"].values()) == 2 * 2 * (64 + 64)
    merged, original = adapted.weights_for("nccl").tensors, dict(tiny_model.make_model().named_parameters())
    changed = [name for name in original if not torch.equal(merged[name], original[name])]
    assert changed == [f"model.layers.{layer}.self_attn.q_proj.weight" for layer in (0, 1)]


def test_a_lora_target_that_does_not_exist_is_named(model):
    with pytest.raises(SpecError, match=r"targetModules: .* no linear module qproj"):
        learner(model, lora={"targetModules": ["v_proj", "qproj"]})


def test_a_batch_without_spread_still_measures_the_gap(model):
    result = learner(model).learn([group([1, 1])])
    assert result["grad_norm"] == 0 < result["logprob_diff"]


def test_steps_too_small_for_bf16_add_up_in_the_master_weights():
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    optimizer = Optimizer(layer, harness.spec(training={"learningRate": 1e-4}).training, torch.bfloat16)
    for _ in range(100):
        layer.weight.sum().backward()
        optimizer.step()
    assert layer.weight.dtype == torch.bfloat16
    assert layer.weight.item() == pytest.approx(0.99, abs=0.002)
    assert {each["weight"].dtype for each in optimizer.state().values()} == {torch.float32}


def test_a_gradient_that_is_not_finite_changes_no_weight():
    layer = torch.nn.Linear(1, 1, bias=False)
    optimizer, before = Optimizer(layer, harness.spec().training, torch.float32), layer.weight.item()
    (layer.weight * torch.nan).sum().backward()
    with pytest.raises(FatalError, match="norm is nan"):
        optimizer.step()
    assert layer.weight.item() == before
