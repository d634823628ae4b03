"""Tests `grpo check-sync --server` against a stand-in. `tests/gpu` runs it against vLLM."""

import hashlib
import signal

import pytest
import tiny_model
import torch
from harness import spec
from stock_server import Stock

from grpo.api.server import check_server
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError
from grpo.sync.transfer import Weights
from grpo.trainer.checks.server_check import first_differing_tensor


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    # vLLM would not pad a vocabulary of this size.
    return tiny_model.save(tmp_path_factory.mktemp("model"), vocab_size=64)


@pytest.fixture
def check(model, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def check(url, mode="checkpoint"):
        changes = {"weightSync": {"mode": mode}, "checkSync": {"rounds": 5}}
        run = spec(model=model, training={"gpus": int(mode == "shared")}, **changes)
        run.model.dtype = "float32"
        check_server(run, tmp_path, url, tmp_path / "out", None)

    return check


@pytest.mark.parametrize("mode", ["checkpoint", "lora"])
def test_a_sound_server_passes_and_is_left_as_it_was(check, model, capsys, mode):
    server = Stock(model)
    before = server.checksums()
    check(server.url.removeprefix("http://") + "/v1/", mode)
    assert "5 syncs passed" in capsys.readouterr().out
    assert (server.checksums(), server.adapters, server.paused) == (before, {}, False)
    assert server.reloads[-1:] == ([str(model)] if mode == "checkpoint" else [])


def test_a_server_that_withholds_a_tensor_fails_and_gets_its_weights_back(check, model):
    server = Stock(model, withheld="model.layers.1.mlp.down_proj.weight")
    before = server.checksums()
    with pytest.raises(
        RunError, match=r"the tensor model\.layers\.1\.mlp\.down_proj\.weight of .* is not the trainer's"
    ):
        check(server.url)
    assert (server.checksums(), server.paused) == (before, False)


def test_weights_that_could_not_be_put_back_are_left_alone(check, model):
    server = Stock(model)
    server.model.model.norm.weight.data[0] += 1e-3
    with pytest.raises(RunError, match=r"left alone.*model\.norm\.weight is not that of spec\.model\.name"):
        check(server.url)
    assert server.reloads == []


def test_a_server_that_cannot_be_checked_says_why(check, model):
    with pytest.raises(RunError, match="start it with VLLM_SERVER_DEV_MODE=1"):
        check(Stock(model, dev_mode=False).url)
    server = Stock(model)
    server.paused = True
    with pytest.raises(RunError, match="is paused"):
        check(server.url)
    for url, mode, cause in [
        (f"{server.url}/v1/chat", "lora", "without the path /v1/chat"),
        (server.url.replace("http", "ftp"), "lora", "--server: URL scheme"),
        (server.url, "shared", "cannot share"),
        (server.url, "auto", "nccl needs a GPU"),
    ]:
        with pytest.raises(SpecError, match=cause):
            check(url, mode)


def test_fused_padded_and_split_tensors_are_known_by_their_parts():
    model = tiny_model.make_model(num_key_value_heads=1)
    tensors = model.state_dict()
    q, k, v, o = (tensors[f"model.layers.0.self_attn.{each}_proj.weight"] for each in "qkvo")
    second_rank = {
        "model.layers.0.self_attn.qkv_proj.weight": torch.cat([q[32:], k, v]),
        "model.layers.0.self_attn.o_proj.weight": o[:, 32:].contiguous(),
        "model.embed_tokens.weight": torch.cat([tensors["lm_head.weight"][32:], torch.zeros(16, 64)]),
    }
    digests = {
        (name, 0, 1): hashlib.sha256(each.numpy().data).hexdigest() for name, each in second_rank.items()
    }
    assert first_differing_tensor(digests, Weights(tensors, {}), model.config) is None
    v[0, 0] += 1
    assert first_differing_tensor(digests, Weights(tensors, {}), model.config) == next(iter(second_rank))
