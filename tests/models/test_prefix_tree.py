"""Branches of conversations in one pack: each shared token occurs once, and nothing computed changes."""

import functools

import plain
import pytest
import torch
from benchmarks.tiny_configs import tiny_config
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from grpo.models.packing import Episode, micro_batches, pack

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
