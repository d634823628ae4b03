"""Decoding steps over a cache in blocks, as vLLM gives them to FlashAttention, and their attention done plainly."""

import itertools
import math

import torch

WIDTH = 40


def batch(generator, rows, block):
    """Return the block table, lengths and query starts of random groups, some with a common system prompt."""
    unused, table, lengths = itertools.count(3), [], []
    real = generator.randint(max(rows - 3, 1), rows)  # A CUDA graph pads a batch with empty rows.
    while len(table) < real:
        prompt = generator.choice([[], [1, 2]]) + [next(unused) for _ in range(generator.choice([0, 1, 30]))]
        for _ in range(generator.choice([1, 3, 8, 11])):
            own = generator.choice([1, block, block + 1, generator.randint(1, 7 * block)])
            table.append(prompt + [next(unused) for _ in range(math.ceil(own / block))])
            lengths.append(len(prompt) * block + own)
    table, lengths = table[:real] + [[]] * (rows - real), lengths[:real] + [0] * (rows - real)
    starts = [min(row, real) for row in range(rows + 1)]
    padded = [each + [0] * (WIDTH - len(each)) for each in table]
    names = {"block_table": padded, "seqused_k": lengths, "cu_seqlens_q": starts}
    return {name: torch.tensor(each, dtype=torch.int32) for name, each in names.items()}


def layer(rows, block, heads=4, key_heads=2, width=8, **kind):
    queries = torch.randn(rows, heads, width, **kind)
    keys, values = torch.randn(WIDTH * (rows + 11), block, key_heads, 2 * width, **kind).split(width, -1)
    usual = {"fa_version": 3, "max_seqlen_q": 1, "max_seqlen_k": WIDTH * block, "window_size": [-1, -1]}
    return {"q": queries, "k": keys, "v": values, "out": torch.zeros_like(queries), "causal": True, **usual}


def attend(*, q, k, v, out, block_table, seqused_k, cu_seqlens_q, max_seqlen_q, softcap=0, **_):
    out = torch.zeros_like(q) if out is None else out
    sums = torch.zeros(q.shape[1], len(q), device=q.device)
    spans = itertools.pairwise(cu_seqlens_q.tolist())
    for blocks, length, (start, end) in zip(block_table, seqused_k.tolist(), spans, strict=True):
        assert 0 <= end - start <= max_seqlen_q
        keys, values = (
            each[blocks].flatten(0, 1)[:length].float().repeat_interleave(q.shape[1] // k.shape[2], 1)
            for each in (k, v)
        )
        scores = torch.einsum("qhd,khd->hqk", q[start:end].float(), keys) / math.sqrt(q.shape[2])
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        out[start:end] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), values)
        sums[:, start:end] = scores.logsumexp(-1)
    return out, sums


def expected(given):
    """Return the attention of the rows that are not padding."""
    return attend(**given | {"out": None})[0][: given["cu_seqlens_q"][-1]]
