"""Our handling of the experts in vLLM's worker, against vLLM's own. This needs vLLM, but no GPU."""

import pickle
import threading
from collections import defaultdict

import numpy as np
import pytest

from grpo.inference.vllm.routing_rows import all_at_once

worker = pytest.importorskip("vllm.distributed.aux_output_connector.worker")

BLOCK, SHAPE = 8, (2, 3)
Connector = getattr(worker, "InlineAuxOutputWorkerConnector", worker.AuxOutputWorkerConnector)


def connector():
    """It has no keys for its blocks, so it keeps each whole one pending."""
    made = Connector.__new__(Connector)
    made._buffer = worker.RoutedExpertsBuffer(np.dtype(np.uint8), SHAPE, BLOCK, 256, 256, 3)
    made._store, made._requests, made._lock = (
        object(),
        defaultdict(worker._WorkerRequestState),
        threading.Lock(),
    )
    return made


@pytest.mark.parametrize("seed", range(5))
def test_each_request_gets_and_stores_the_experts_that_it_would_without_us(seed):
    random, theirs, ours, spared = np.random.default_rng(seed), connector(), connector(), 0
    prompts = {name: int(random.integers(1, 30)) for name in "abcdef"}
    done = dict.fromkeys(prompts, 0)
    for _ in range(60):
        names = [str(each) for each in random.permutation(list(prompts))[: random.integers(1, 7)]]
        starts = np.array([done[name] for name in names], np.int32)
        sizes = np.array([min(max(prompts[name] - done[name], 1), random.integers(1, 20)) for name in names])
        done |= dict(zip(names, (starts + sizes).tolist(), strict=True))
        step = worker.PendingAuxOutput(None, names, starts, np.append(0, sizes.cumsum()), None)
        step.routed_experts = random.integers(0, 256, (sizes.sum(), *SHAPE), np.uint8)
        step.num_sampled = np.array([int(done[name] >= prompts[name]) for name in names])
        step.num_rejected = np.zeros(len(names), int)
        expected = Connector._commit_output(theirs, step)
        found = pickle.loads(pickle.dumps(all_at_once(Connector._commit_output)(ours, step)))
        spared += len(found.ordinary)
        assert [name in found for name in names] == [name in expected for name in names]
        for name, each in expected.items():
            assert found[name].token_start == each.token_start and np.array_equal(found[name].rows, each.rows)
    assert spared > 100
    for name, count in done.items():
        stored = [
            each._buffer.read(name, 0, count, each._requests[name].pending_blocks) for each in (theirs, ours)
        ]
        assert np.array_equal(*stored)
