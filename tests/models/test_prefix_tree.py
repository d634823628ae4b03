"""Branches of conversations in one pack: each shared token occurs once, and nothing computed changes."""

import contextlib
import copy
import functools

import plain
import pytest
import tiny_model
import torch
from benchmarks.tiny_configs import tiny_config
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from grpo.models.experts import Experts
from grpo.models.forward import attention, cudnn, flash, packing
from grpo.models.forward.packing import Episode, micro_batches, pack

TOKENS = st.lists(st.integers(3, 5), min_size=1, max_size=4)


@st.composite
def branches(draw):
    """Each prompt is a beginning of an earlier sequence and a few more tokens, or none."""
    episodes, sequences = [], [[]]
    for _ in range(draw(st.integers(1, 6))):
        earlier = draw(st.sampled_from(sequences))
        prompt = earlier[: draw(st.integers(0, len(earlier)))] + draw(TOKENS)[draw(st.integers(0, 4)) :] or [
            3
        ]
        own = draw(TOKENS)
        observed = [(1, 2)] if len(own) > 2 else []
        episodes.append(Episode(prompt, own, None, 1, 1, observed=observed, group=0))
        sequences.append(prompt + own)
    return episodes


@functools.cache
def models(model_type):
    torch.manual_seed(0)
    own, packed = (AutoModelForCausalLM.from_config(tiny_config(model_type)).eval() for _ in range(2))
    packed.load_state_dict(own.state_dict())
    return own, plain.policy(packed)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_5_text", "lfm2"])
@settings(max_examples=8)
@given(branches())
def test_a_tree_gives_the_logprobs_and_the_gradient_of_its_sequences_alone(model_type, episodes):
    own, policy = models(model_type)
    expected, actual = plain.logprobs(own, episodes), policy.logprobs(pack(episodes, plain.CPU))
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=0)
    assert plain.relative_error(plain.gradient(policy.model, actual), plain.gradient(own, expected)) < 1e-3


def scores_of(q, k, scale, mask):
    scores = torch.einsum("qhd,khd->hqk", q, k.repeat_interleave(q.shape[1] // k.shape[1], 1)) * scale
    if not mask:
        return scores
    sizes = zip(mask.query_starts.diff(), mask.key_starts.diff(), strict=True)
    left = mask.longest if mask.left < 0 else mask.left
    seen = (torch.ones(q, k).tril(k - q).triu(k - q - left) for q, k in sizes)
    return scores + torch.block_diag(*seen).log()


def kernel(q, k, v, scale, mask):
    scores, v = scores_of(q, k, scale, mask), v.repeat_interleave(q.shape[1] // k.shape[1], 1)
    output = torch.einsum("hqk,khd->qhd", scores.softmax(2).nan_to_num(), v)  # A query may have no keys.
    return output.contiguous(), scores.logsumexp(2)


def backward_kernel(tensors, scale, mask):
    """Like FlashAttention, this takes the output and the logsumexp as they are given."""
    gradient, q, k, v, output, total = tensors
    copies, weights = q.shape[1] // k.shape[1], (scores_of(q, k, scale, mask) - total[..., None]).exp()
    by_weight = torch.einsum("qhd,khd->hqk", gradient, v.repeat_interleave(copies, 1))
    by_score = weights * (by_weight - (gradient * output).sum(2).T[..., None]) * scale
    by_key, by_value = (
        torch.einsum("hqk,qhd->khd", *pair).unflatten(1, (-1, copies)).sum(2).contiguous()
        for pair in ((by_score, q), (weights, gradient))
    )
    return [
        torch.einsum("hqk,khd->qhd", by_score, k.repeat_interleave(copies, 1)).contiguous(),
        by_key,
        by_value,
    ]


@contextlib.contextmanager
def as_on_a_gpu(long_prefix):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "_has_kernel", lambda _: True)
        patch.setattr(flash, "_kernel", kernel)
        patch.setattr(flash, "_backward_kernel", backward_kernel)
        patch.setattr(packing, "LONG_PREFIX", long_prefix)
        yield


@settings(max_examples=20)
@given(branches(), st.integers(1, 3))
@example(plain.ragged_episodes([7], [2, 3]), 3)
@example(plain.ragged_episodes([2, 6, 7], [2, 3]), 3)
@example(plain.ragged_episodes([4, 7], [9, 8]), 3)
def test_long_prefixes_are_attended_to_where_they_lie_with_the_same_result(episodes, long_prefix):
    own, policy = models("qwen2")
    with as_on_a_gpu(long_prefix):
        actual = policy.logprobs(pack(episodes, plain.CPU))
        gradient = plain.gradient(policy.model, actual)
    torch.testing.assert_close(actual, expected := plain.logprobs(own, episodes), atol=5e-5, rtol=0)
    assert plain.relative_error(gradient, plain.gradient(own, expected)) < 1e-3


def cudnn_forward(q, k, v, *_, scale):
    q, k, v = (each[0].transpose(0, 1) for each in (q, k, v))
    output, total = kernel(q, k, v, scale, flash._one_segment(q))
    return output.transpose(0, 1)[None], total.contiguous()[None, ..., None]


def cudnn_backward(*given, scale):
    rows = [each[0].transpose(0, 1) for each in given[:5]]
    found = backward_kernel([*rows, given[5][0, ..., 0]], scale, flash._one_segment(rows[0]))
    return [each.transpose(0, 1)[None] for each in found]


@pytest.mark.parametrize("size", [8, 16, 64], ids=["next-prompt", "samples", "past-the-pack"])
def test_the_rows_that_pad_a_prompt_for_cudnn_change_nothing(size, monkeypatch):
    monkeypatch.setattr(cudnn, "suits", lambda *_: True)
    monkeypatch.setattr(cudnn, "padded_length", lambda _: size)
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_cudnn_attention", cudnn_forward)
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_cudnn_attention_backward", cudnn_backward)
    episodes, (own, policy) = plain.ragged_episodes([7, 9], [2, 3]), models("qwen2")
    with as_on_a_gpu(long_prefix=3):
        actual = policy.logprobs(pack(episodes, plain.CPU))
        gradient = plain.gradient(policy.model, actual)
    torch.testing.assert_close(actual, expected := plain.logprobs(own, episodes), atol=5e-5, rtol=0)
    assert plain.relative_error(gradient, plain.gradient(own, expected)) < 1e-3


@pytest.mark.parametrize("with_kernel", [False, True])
@settings(max_examples=15)
@given(branches(), st.integers(1, 5))
def test_a_sliding_window_takes_only_the_keys_that_it_reaches_with_the_same_result(
    with_kernel, episodes, window
):
    own = tiny_model.make_model("mistral", sliding_window=window)
    with as_on_a_gpu(long_prefix=2) if with_kernel else contextlib.nullcontext():
        policy = plain.policy(copy.deepcopy(own))
        actual = policy.logprobs(pack(episodes, plain.CPU))
        gradient = plain.gradient(policy.model, actual)
    assert policy.packed
    torch.testing.assert_close(actual, expected := plain.logprobs(own, episodes), atol=5e-5, rtol=0)
    assert plain.relative_error(gradient, plain.gradient(own, expected)) < 1e-3


def test_a_layer_with_a_window_copies_no_more_of_a_prompt_than_that(monkeypatch):
    policy, sizes = plain.policy(tiny_model.make_model("mistral", sliding_window=10)), set()
    with as_on_a_gpu(long_prefix=100):
        monkeypatch.setattr(attention, "flash", lambda q, k, *_: (q, sizes.add(len(k))))
        policy.logprobs(pack(plain.ragged_episodes([201], [5] * 16), plain.CPU))
    assert sizes == {200 + 16 * (9 + 5)}


@pytest.mark.parametrize("model_type", ["qwen3_5_moe_text", "qwen3", "gemma3_text"])
def test_what_the_warm_up_compiles_serves_packs_of_any_other_shape(model_type, monkeypatch):
    """A trainer never compiles again, so a layer that needed that would silently be several times slower."""
    shape = {"head_dim": 32}
    if model_type == "gemma3_text":
        shape |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 40}
    elif model_type != "qwen3":
        shape |= {"layer_types": ["linear_attention", "full_attention"], "linear_num_value_heads": 16}
        shape |= {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    with as_on_a_gpu(long_prefix=30):
        policy = plain.policy(tiny_model.make_model(model_type, **shape))
        if experts := Experts.of(policy.model.config):
            policy.replay_routing(experts)
        policy.compile()
        policy.logprobs(pack([Episode([0] * 7, [0] * 25, None, 0, 0)] * 9, plain.CPU, experts))
        later = plain.ragged_episodes([5, 50], [3, 20, 7])
        later.append(Episode(later[-1].prompt_ids + later[-1].token_ids, [1, 2], None, 1, 1, group=0))
        later[-2] = later[-2]._replace(group=0)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert len(policy.logprobs(pack(later, plain.CPU, experts))) == 62
    torch.compiler.reset()


def test_the_keys_of_a_long_prompt_are_not_copied_for_its_samples():
    batch = pack(plain.ragged_episodes([32_000], [100] * 16), plain.CPU)
    assert (len(batch.segments.near.index), len(batch.input_ids)) == (1600, 33_599)
    assert batch.segments.near.blocks.view(-1, 4).tolist()[1:] == [
        [0, 31_999, 0, 31_999],
        [31_999, 33_599, 0, 31_999],
    ]


@pytest.mark.parametrize(("answer", "blocks", "keys"), [(1700, 0, 5 * 1100 + 6800), (1000, 1, 1100 + 4000)])
def test_a_prompt_is_copied_only_for_samples_that_are_longer_than_it(answer, blocks, keys):
    near = pack(plain.ragged_episodes([1101], [answer] * 4), plain.CPU).segments.near
    assert (len(near.blocks) // 4 - 1, len(near.index)) == (blocks, keys)


def test_prompts_of_any_length_need_few_plans_of_cudnn_and_little_padding():
    padded = {length: cudnn.padded_length(length) for length in range(2 * packing.LONG_PREFIX, 2**15)}
    assert len(set(padded.values())) == 57
    assert all(0 <= size - length < max(256, length / 16) for length, size in padded.items())


@given(branches())
def test_no_prefix_is_laid_out_twice_and_the_limit_holds(episodes):
    seen, needed = set(), 0
    for each in episodes:
        beginnings = [tuple((each.prompt_ids + each.token_ids)[: n + 1]) for n in range(each.length)]
        needed += len(each.token_ids) + len(set(beginnings[: len(each.prompt_ids) - 1]) - seen)
        seen.update(beginnings)
    assert len(pack(episodes, plain.CPU).input_ids) == needed
    for members in micro_batches(episodes, 12):
        assert len(members) == 1 or len(pack(members, plain.CPU).input_ids) <= 12
