"""The checksums that prove a sync."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from grpo.sync import proof

DTYPES = [torch.bfloat16, torch.float32]


def random(shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def agree(whole, shards):
    workers = [
        proof.fingerprints({"w": each}, {"w": whole.shape}, rank, len(shards))
        for rank, each in enumerate(shards)
    ]
    return proof.first_mismatch(proof.fingerprints({"w": whole}), {}, workers) is None


@given(st.sampled_from([(64,), (16, 64), (64, 64), (9, 7), (4, 8, 32)]), st.sampled_from(DTYPES), st.data())
def test_any_two_rows_or_columns_that_change_places_are_seen(shape, dtype, data):
    whole, dimension = random(shape, dtype), data.draw(st.integers(0, len(shape) - 1))
    order = list(range(shape[dimension]))
    a, b = data.draw(st.lists(st.sampled_from(order), min_size=2, max_size=2, unique=True))
    order[a], order[b] = b, a
    swapped = whole.index_select(dimension, torch.tensor(order))
    assert agree(whole, [swapped]) == swapped.equal(whole)


def test_a_transposed_matrix_and_one_flipped_bit_are_seen():
    whole = random((64, 64))
    assert agree(whole, [whole.clone()]) and not agree(whole, [whole.T])
    for column in (0, 1):
        for bit in range(16):
            damaged = whole.clone()
            damaged.view(torch.int16)[5, column] ^= torch.tensor(1 << bit).short()
            assert not agree(whole, [damaged])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ranks", [2, 4, 16])
@pytest.mark.parametrize(
    ("shape", "dimension"), [((48,), 0), ((48, 32), 0), ((5, 32), 1), ((5, 48), 1), ((3, 16, 32), 1)]
)
def test_shards_must_lie_in_their_own_workers(shape, dimension, ranks, dtype):
    whole = random(shape, dtype)
    first, *others, last = whole.chunk(ranks, dimension)
    assert agree(whole, [first, *others, last]) and not agree(whole, [last, *others, first])


def test_key_heads_that_several_workers_hold_must_be_right_in_each():
    whole = random((16, 32))
    a, b = whole.chunk(2)
    assert agree(whole, [a, a, b, b])
    assert not any(agree(whole, shards) for shards in ([a, b, a, b], [a, a, b, a], [b, b, a, a]))


def test_a_shard_may_hold_nothing_but_padding():
    whole = random((47, 32))
    assert agree(whole, torch.cat([whole, whole.new_zeros(17, 32)]).chunk(4))


def test_the_proof_adds_up_over_shards_copies_and_padding():
    head, norm = torch.randn(10, 4).bfloat16(), torch.randn(4).bfloat16()
    expected = proof.fingerprints({"embed": head, "norm": norm})
    halves = torch.cat([head, torch.zeros(2, 4).bfloat16()]).chunk(2)

    def mismatch(**changes):
        wholes = {"embed": (10, 4), "head": (10, 4), "norm": (4,)}
        workers = [
            proof.fingerprints({"embed": half, "norm": norm, **changes}, wholes, rank, 2)
            for rank, half in enumerate(halves)
        ]
        return proof.first_mismatch(expected, {"head": "embed"}, workers)

    assert mismatch() is None
    assert mismatch(norm=norm * 2) == "its tensor norm differs from the trainer's"
    assert mismatch(head=torch.ones(5, 4).bfloat16()) == "its tensor head differs from the trainer's"
    assert mismatch(bias=norm) == "its tensor bias is unknown to the trainer"
    assert (
        proof.first_mismatch(expected, {}, [proof.fingerprints({"norm": norm})]) == "it has no tensor embed"
    )


def test_each_data_parallel_copy_must_prove_its_weights():
    norm = torch.randn(4).bfloat16()
    fresh, stale = (proof.fingerprints({"norm": each}) for each in (norm, norm * 2))
    assert proof.first_mismatch(fresh, {}, [fresh] * 4, 2) is None
    found = proof.first_mismatch(fresh, {}, [fresh, fresh, fresh, stale], 2)
    assert found == "its tensor norm differs from the trainer's, in data-parallel copy 1"
    assert (
        proof.first_mismatch(fresh, {}, [fresh], 2) == "1 worker(s) answered for its 2 data-parallel copies"
    )


def test_a_checksum_is_the_same_whether_tensors_are_summed_together_or_apart(monkeypatch):
    sizes = [8, 64, 3, 8, 4, 64, (), (4, 32), (5, 3), (4, 32), (2, 3, 32)]
    tensors = {str(index): torch.randn(size).bfloat16() for index, size in enumerate(sizes)}
    apart = {name: proof.fingerprints({name: each})[name] for name, each in tensors.items()}
    for small_bytes in (0, 16, 1024):
        monkeypatch.setattr(proof, "SMALL_BYTES", small_bytes)
        assert list(proof.fingerprints(tensors).items()) == list(apart.items())


def test_a_tensor_that_a_replica_keeps_in_fp32_must_hold_exactly_the_trainers_values():
    for whole in (random((16,)), random((8, 64))):
        off = whole.float()
        off.view(torch.int32)[3] += 1
        assert (
            agree(whole, [whole.float()]) and agree(whole, whole.float().chunk(2)) and not agree(whole, [off])
        )


@pytest.mark.parametrize(
    ("shape", "dimension", "sizes"), [((4, 16, 32), 1, [8, 8]), ((16, 1, 4), 0, [4, 4, 8])]
)
def test_each_block_of_a_fused_tensor_is_split_by_itself(shape, dimension, sizes):
    whole, blocks = random(shape), {"w": (dimension, [size // 2 for size in sizes])}

    def passes(shards):
        workers = [
            proof.fingerprints({"w": each}, {"w": shape}, n, 2, blocks) for n, each in enumerate(shards)
        ]
        return proof.first_mismatch(proof.fingerprints({"w": whole}), {}, workers) is None

    halves = zip(*(each.chunk(2, dimension) for each in whole.split(sizes, dimension)), strict=True)
    assert passes([torch.cat(each, dimension) for each in halves]) and not passes(whole.chunk(2, dimension))
