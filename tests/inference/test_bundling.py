from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from grpo.inference.vllm.bundling import Bundler

Rows = namedtuple(
    "Rows", "logprob_token_ids logprobs sampled_token_ranks cu_num_generated_tokens", defaults=[None]
)
PROMPT, COUNTERS = 10, ("num_in_flight_tokens", "num_output_placeholders", "num_output_placeholder_steps")


class Request:
    status, num_stale_output_tokens, num_prompt_tokens, num_tokens = "running", 0, PROMPT, PROMPT

    def __init__(self, max_tokens, **given):
        usual = dict.fromkeys(["stop", "structured_outputs", "repetition_detection", "eos_token_id"])
        self.sampling_params = SimpleNamespace(**usual | {"logprobs": 0, "stop_token_ids_set": ()} | given)
        self.max_tokens = max_tokens
        vars(self).update(dict.fromkeys(COUNTERS, 0))

    def append_output_token_ids(self, token):
        assert token == self.num_tokens - PROMPT
        self.num_tokens += 1


def with_held(bundler, token, rows, packed):
    """Return the request's output, from a message in which other requests' outputs stand on both sides of it."""
    names = ["other", "a", "ended", "another"]
    outputs = [SimpleNamespace(request_id=name, new_token_ids=[7]) for name in names]
    outputs[1].new_token_ids, outputs[2].new_token_ids = [token], []
    outputs[1].routed_experts = np.array([[PROMPT + token]])
    message = SimpleNamespace(outputs=outputs)
    if packed:
        message.packed_logprobs = Rows(*(column[[0, 1, 0]] for column in rows[:3]), [0, 1, 2, 2])
        bundler.add_held(message)
        *columns, starts = message.packed_logprobs
        for output, start, end in zip(outputs, starts, [*starts[1:], None], strict=True):
            output.new_logprobs = Rows(*(column[start:end] for column in columns))
    else:
        for output, own in zip(outputs, ([0], [1], [], [0]), strict=True):
            output.new_logprobs = Rows(*(column[own] for column in rows[:3]))
        bundler.add_held(message)
    assert [outputs[index].new_logprobs.logprobs.tolist() for index in (0, 2, 3)] == [[[7]], [], [[7]]]
    return outputs[1]


def sent(length, packed, max_tokens=None, max_model_len=999, prefilled_at=None, **given):
    """Return what reaches the front end for a request whose token n has the logprob -n and the rank n + 1."""
    unfinished = {"a": (request := Request(max_tokens or length, **given))}
    routing = SimpleNamespace(take_output=lambda request, _: np.array([[request.num_tokens - 1]]))
    bundler, outputs = Bundler(unfinished, max_model_len, "running", routing), []
    for token in range(length):
        rows = Rows(np.array([[7], [token]]), np.array([[7], [-token]], np.float32), np.array([7, token + 1]))
        sampled = SimpleNamespace(req_ids=["aborted", "a"], sampled_token_ids=[[7], [token]], logprobs=rows)
        sampled.aux_output_connector_output = None
        vars(request).update(dict.fromkeys(COUNTERS, 1))
        left = bundler.hold_ordinary({"aborted": 1, "a": 9 if token in (0, prefilled_at) else 1}, sampled)
        assert "aborted" in left and {getattr(request, name) for name in COUNTERS} == {int("a" in left)}
        if "a" in left:
            request.append_output_token_ids(token)
            if token == length - 1:
                unfinished.clear()
            outputs.append(with_held(bundler, token, rows, packed))
        bundler.forget_ended()
    assert not bundler._bundles
    return outputs


@pytest.mark.parametrize(
    ("length", "options", "sizes"),
    [
        (1, {}, [1]),
        (55, {}, [1, 54]),
        (140, {}, [1, 54, 64, 21]),
        (9, {"max_tokens": 99, "eos_token_id": 8}, [1, 8]),
        (9, {"max_tokens": 99, "stop_token_ids_set": {8}}, [1, 8]),
        (9, {"max_tokens": 99, "max_model_len": PROMPT + 9}, [1, 8]),
        (10, {"prefilled_at": 4}, [1, 4, 5]),
        (3, {"stop": ["end"]}, [1, 1, 1]),
        (3, {"logprobs": 5}, [1, 1, 1]),
    ],
)
@pytest.mark.parametrize("packed", [False, True], ids=["0.35", "0.36"])
def test_every_token_arrives_in_order_with_its_logprob_and_its_experts(length, options, sizes, packed):
    outputs = sent(length, packed, **options)
    assert [len(each.new_token_ids) for each in outputs] == sizes
    assert [token for each in outputs for token in each.new_token_ids] == list(range(length))
    tokens, logprobs, ranks = (
        np.concatenate([each.new_logprobs[column] for each in outputs]).ravel() for column in range(3)
    )
    assert tokens.tolist() == (-logprobs).tolist() == (ranks - 1).tolist() == list(range(length))
    assert (
        np.concatenate([each.routed_experts for each in outputs]).ravel() - PROMPT
    ).tolist() == tokens.tolist()
