import json
import os
from pathlib import Path

import pytest
import tiny_model
from harness import document, merged

from grpo.inference import vllm_engine
from grpo.inference.server import Server
from grpo.plan import plan
from grpo.pretrained import Pretrained
from grpo.settings import LOOPBACK, Settings, bind
from grpo.spec import parse_run
from grpo.spec.vllm_flags import OWNED


def test_the_cause_of_a_failure_is_not_vllms_last_line():
    lines = [
        "(EngineCore) ERROR ValueError: No available memory",
        "RuntimeError: Failed. See root cause above.",
    ]
    server = Server(["printf", "%s\n", *lines], dict(os.environ))
    server.wait()
    assert server.cause() == "ValueError: No available memory"


@pytest.fixture
def command(monkeypatch, tmp_path):
    """What follows `vllm serve`."""
    monkeypatch.setattr(vllm_engine, "Server", lambda command, _: command[command.index("serve") + 1 :])
    monkeypatch.setenv("GRPO_STATE", str(tmp_path))

    def command(model, version=None, **changes):
        run = parse_run(document(**merged({"training": {"gpus": 1}, "inference": {"gpus": 1}}, changes)))
        with bind(LOOPBACK) as address:
            settings = Settings(run, plan(run.spec), tmp_path, "", "", LOOPBACK, tmp_path)
            return vllm_engine.start(settings, Pretrained(str(model), None), 64, address, version)

    return command


@pytest.mark.parametrize("mode", ["nccl", "lora"])
def test_users_flags_are_passed_on_and_cannot_repeat_ours(command, model, mode):
    extra = ["--max-num-batched-tokens", "4096", "--served-model-name=a b; c"]
    inference = {"gpus": 2, "dataParallel": 2, "extraArgs": extra}
    name, *flags = command(model, inference=inference, weightSync={"mode": mode})
    ours = flags[: -len(extra)]
    assert (name, flags[-len(extra) :]) == (str(model), extra)
    assert {"--tensor-parallel-size=2", "--api-server-count=1"} <= set(ours)
    assert {flag.partition("=")[0] for flag in ours} <= set(OWNED)


def test_a_restart_serves_the_versions_files_from_the_same_path(command, model, tmp_path):
    (tmp_path / "weights/1.3").mkdir(parents=True)
    (tmp_path / "weights/1.3/shard_0.safetensors").write_text("new")
    restart = {"mode": "checkpoint", "restart": True}
    first, later = command(model, weightSync=restart), command(model, "1.3", weightSync=restart)
    assert first[0] == later[0] and "--load-format=dummy" in first and "--load-format=dummy" not in later
    assert [file.read_text() for file in Path(later[0]).glob("*.safetensors")] == ["new"]


@pytest.mark.parametrize(("mode", "has_weights"), [("nccl", False), ("lora", True)])
def test_vllm_is_given_only_the_text_model_of_a_wrapper(command, tmp_path, mode, has_weights):
    folder, *flags = command(tiny_model.save_wrapped(tmp_path / "wrapped"), weightSync={"mode": mode})
    assert json.loads(Path(folder, "config.json").read_text())["architectures"] == ["Ministral3ForCausalLM"]
    assert Path(folder, "model.safetensors").exists() == has_weights != ("--load-format=dummy" in flags)
