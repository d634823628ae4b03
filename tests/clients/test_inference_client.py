"""What is asked of vLLM, and how its answers are read."""

import json

import pytest

from grpo.clients.replica import Generation, ReplicaControl, generate
from grpo.plumbing.http.connection import Connection, Unreachable


@pytest.fixture
def vllm(monkeypatch):
    class Recorded:
        calls = ()
        finish_reason = "length"

        def call(self, method, path, body=None, timeout=None):
            self.calls += ((path, body),)
            choice = {
                "index": 0,
                "token_ids": [7, 8],
                "logprobs": {"content": [{"token_id": 7, "logprob": -1.0}, {"token_id": 8, "logprob": -2.0}]},
                "finish_reason": self.finish_reason,
                "weight_versions": [{"version": "2.9", "start": 0}, {"version": "2.10", "start": 1}],
            }
            return json.dumps({"choices": [choice]})

    recorded = Recorded()
    monkeypatch.setattr(Connection, "call", recorded.call)
    return recorded


def sample():
    return generate(Connection("vLLM", "http://127.0.0.1", ""), Generation([1], 1, 2, 0.6, seed=3))[0]


def test_sampling_is_never_truncated_whatever_the_models_own_defaults(vllm):
    sample()
    settings = vllm.calls[0][1]["sampling_params"]
    assert (settings["temperature"], settings["top_p"], settings["top_k"]) == (0.6, 1, 0)


def test_a_sample_across_a_sync_is_as_old_as_its_first_token(vllm):
    completion = sample()
    assert (completion.oldest, completion.newest, completion.logprobs) == ((2, 9), (2, 10), [-1, -2])


def test_an_aborted_sample_is_not_used(vllm):
    vllm.finish_reason = "abort"
    with pytest.raises(Unreachable):
        sample()


def test_a_pause_keeps_requests_and_drops_cached_prefixes(vllm):
    ReplicaControl("http://127.0.0.1", "", 1).pause()
    assert vllm.calls[0][0] == "/pause?mode=keep&clear_cache=true"
