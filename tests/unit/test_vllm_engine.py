import os

import pytest
from harness import document

from grpo.inference import vllm_engine
from grpo.inference.vllm_engine import Server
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


@pytest.mark.parametrize("mode", ["nccl", "lora"])
def test_users_flags_are_passed_on_and_cannot_repeat_ours(mode, monkeypatch, tmp_path):
    extra = ["--max-num-batched-tokens", "4096", "--served-model-name=a b; c"]
    changes = {
        "training": {"gpus": 1},
        "inference": {"gpus": 2, "dataParallel": 2, "extraArgs": extra},
        "weightSync": {"mode": mode},
    }
    run = parse_run(document(**changes))
    monkeypatch.setattr(vllm_engine, "Server", lambda command, _: command)
    with bind(LOOPBACK) as address:
        settings = Settings(run, plan(run.spec), tmp_path, "", "", LOOPBACK, tmp_path)
        command = vllm_engine.start(settings, Pretrained("some/model", "abc"), 64, address)
    ours = command[command.index("some/model") + 1 : -len(extra)]
    assert command[-len(extra) :] == extra and {"--tensor-parallel-size=2", "--api-server-count=1"} <= set(
        ours
    )
    assert {flag.partition("=")[0] for flag in ours} <= set(OWNED)
