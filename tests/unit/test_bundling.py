from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from grpo.inference.bundling import Bundler

Rows = namedtuple("Rows", "logprob_token_ids logprobs sampled_token_ranks")


def sent(length, stop=(), preempted_at=None):
    """What reaches the front end of a request whose token n has the logprob -n."""
    bundler = Bundler()
    unfinished = {"a": SimpleNamespace(sampling_params=SimpleNamespace(logprobs=0, stop=stop))}
    outputs = []
    for token in range(length):
        last = token == length - 1
        if last:
            unfinished.clear()
        output = SimpleNamespace(
            request_id="a",
            new_token_ids=[token],
            new_logprobs=Rows(np.array([[token]]), np.array([[-token]], np.float32), np.array([1])),
            finish_reason=0 if last else None,  # vLLM's STOP is 0
            events=["preempted"] if token == preempted_at else None,
        )
        outputs += bundler.pass_on([output], unfinished)
        bundler.forget_ended(unfinished)
    assert not bundler._held
    return outputs


@pytest.mark.parametrize(
    ("length", "options", "sizes"),
    [
        (1, {}, [1]),
        (65, {}, [1, 64]),
        (140, {}, [1, 64, 64, 11]),
        (10, {"preempted_at": 4}, [1, 4, 5]),
        (3, {"stop": ["end"]}, [1, 1, 1]),
    ],
)
def test_every_token_arrives_in_order_with_its_logprob(length, options, sizes):
    outputs = sent(length, **options)
    assert [len(each.new_token_ids) for each in outputs] == sizes
    assert [token for each in outputs for token in each.new_token_ids] == list(range(length))
    rows = [each.new_logprobs for each in outputs]
    assert np.concatenate([each.logprob_token_ids for each in rows])[:, 0].tolist() == list(range(length))
    assert np.concatenate([each.logprobs for each in rows])[:, 0].tolist() == [-n for n in range(length)]
