import random
from unittest import mock

import paged
import pytest
import torch

from grpo.inference.vllm.shared_prompts import SharedPrompts, split

BLOCK = 4


def merge(output, first, first_sums, second, second_sums):
    share = (first_sums - second_sums).sigmoid().T[..., None]
    output.copy_(share * first + (1 - share) * second)


def assert_right(attend, given):
    expected = paged.expected(given)
    torch.testing.assert_close(attend(**given)[: len(expected)], expected)


@pytest.mark.parametrize("rows", [1, 2, 9, 40])
def test_each_step_and_layer_gets_the_attention_of_the_whole_cache(rows):
    attend, layers = SharedPrompts(paged.attend, merge), [paged.layer(rows, BLOCK) for _ in range(2)]
    for seed in range(25):
        batch = paged.batch(random.Random(seed), rows, BLOCK)
        for layer in layers:
            assert_right(attend, layer | batch)


def test_tensors_that_vllm_fills_again_are_split_again():
    attend, layers = SharedPrompts(paged.attend, merge), [paged.layer(20, BLOCK) for _ in range(2)]
    batch = paged.batch(random.Random(0), 20, BLOCK)
    for seed in range(1, 5):
        for layer in layers:
            assert_right(attend, layer | batch)
        for name, each in paged.batch(random.Random(seed), 20, BLOCK).items():
            batch[name].copy_(each)


def test_layers_with_tables_of_their_own_are_split_apart():
    attend = SharedPrompts(paged.attend, merge)
    for seed in range(4):
        assert_right(attend, paged.layer(20, BLOCK) | paged.batch(random.Random(seed), 20, BLOCK))


def test_a_group_reads_its_whole_prompt_together_whatever_stands_beside_it():
    prompts = [[1, 2, 3, 4]] * 3 + [[1, 5, 6, 7]] + [[1, 8, 9, 10]] * 10
    table = torch.tensor([[*each, 100 + row] for row, each in enumerate(prompts)])
    shared, own = split(table, torch.full([14], 4 * BLOCK + 1), torch.arange(15), BLOCK)
    assert [each for each in shared["cu_seqlens_q"].diff().tolist() if each] == [3, 1, 8, 2]
    assert own["seqused_k"].tolist() == [1] * 14


@pytest.mark.parametrize(("rows", "kernels"), [(8, 1), (9, 2)])
def test_a_small_batch_is_not_split(rows, kernels):
    attend = mock.Mock(wraps=paged.attend)
    SharedPrompts(attend, merge, least_rows=9)(
        **paged.layer(rows, BLOCK) | paged.batch(random.Random(0), rows, BLOCK)
    )
    assert attend.call_count == kernels


@pytest.mark.parametrize(
    "other",
    [
        {"max_seqlen_q": 2},
        {"window_size": [127, 0]},
        {"s_aux": torch.zeros(4)},
        {"fa_version": 2},
        {"block_table": None},
        {"return_softmax_lse": True},
        {"k": torch.zeros(1, dtype=torch.float8_e4m3fn)},
    ],
    ids=lambda each: next(iter(each)),
)
def test_any_other_attention_is_left_to_vllm(other):
    given = paged.layer(9, BLOCK) | paged.batch(random.Random(0), 9, BLOCK) | other
    passed = SharedPrompts(dict, merge)(**given)
    assert passed.keys() == given.keys() and all(passed[name] is given[name] for name in given)
