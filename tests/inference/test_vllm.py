import asyncio
import contextlib
import json
import os
import pydoc
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import numpy as np
import pytest
import seeing_model
import tiny_model
import torch
from harness import document, inputs, merged, served, spec, until

from grpo.clients.messages import Version
from grpo.clients.replica import ALIVE, GENERATE, LABEL, Generation, Logprobs, ReplicaControl
from grpo.inference.extension import LongPromptExtension, WorkerExtension
from grpo.inference.gate import VllmGate
from grpo.inference.server import Server
from grpo.inference.vllm import arguments
from grpo.inference.vllm.packed_logprobs import packing
from grpo.inference.vllm.process import VllmProcess, in_a_fork
from grpo.local.machine import gpu_variables
from grpo.models.pretrained import Pretrained
from grpo.plumbing import telemetry
from grpo.plumbing.child_server import comes_up
from grpo.plumbing.http.connection import Connection, Refused, Unreachable
from grpo.plumbing.http.serving import new_app
from grpo.plumbing.settings import LOOPBACK, Settings, bind
from grpo.plumbing.waiting import in_thread
from grpo.spec import parse_run
from grpo.spec.plan import plan
from grpo.spec.vllm_flags import OWNED

NO_MEMORY = "ValueError: No available memory"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([f"(EngineCore) ERROR {NO_MEMORY}", "RuntimeError: Failed. See root cause above."], NO_MEMORY),
        ([NO_MEMORY, *["EngineDeadError: An issue. See stack trace (above)."] * 500], NO_MEMORY),
        (
            [
                "ValidationError: 1 validation error for VllmConfig",
                "(APIServer)   Value error, No such backend [type=value_error, input_value=1]",
                "    For further information visit the manual",
            ],
            "No such backend",
        ),
    ],
    ids=["at its start", "with many requests in flight", "in its settings"],
)
def test_the_cause_of_a_failure_is_not_vllms_last_line(lines, cause):
    server = Server(["printf", "%s\n", *lines], dict(os.environ))
    server.wait()
    assert server.cause() == cause


def test_an_error_that_a_server_survived_at_its_start_is_not_the_cause_of_its_end():
    server = Server(["sh", "-c", "echo 'ImportError: no codec'; exec sleep 60"], dict(os.environ))
    until(lambda: server._error, "the error")
    assert comes_up(server, SimpleNamespace(name="vLLM", call=lambda *_, **__: None))
    server.end()
    assert server.cause() == "it gave no reason"


@pytest.mark.parametrize("imported", ["", "raise ImportError('no kernels')"])
def test_vllm_is_imported_before_it_gets_its_arguments(tmp_path, monkeypatch, imported):
    (cli := tmp_path / "vllm/entrypoints/cli").mkdir(parents=True)
    (cli / "serve.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()\n{imported}")
    (models := tmp_path / "vllm/model_executor/models").mkdir(parents=True)
    (models / "registry.py").touch()
    (cli / "main.py").write_text("import sys\nraise ValueError(sys.argv[1:])")
    for package in (cli, *cli.parents[:2]):
        (package / "__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    server = VllmProcess(SimpleNamespace(plan=plan(spec(training={"gpus": 1}))))
    until((tmp_path / "imported").exists, "the import")
    if imported:
        server.wait()
    server.serve(["a model", "--flag=é"]).wait()
    assert server.cause() == (
        "ImportError: no kernels" if imported else "ValueError: ['serve', 'a model', '--flag=é']"
    )


def test_a_model_is_inspected_in_a_fork_and_in_vllms_own_way_if_that_fails():
    assert in_a_fork(os.getppid, otherwise=None) == os.getpid()
    assert in_a_fork(lambda: os._exit(1), otherwise=lambda _: "its own way") == "its own way"


@pytest.mark.parametrize(
    ("ids", "values", "packed"),
    [
        ([[5], [6]], [[-0.1], [-7.0]], True),
        ([[5], [7]], [[-0.1], [-7.0]], False),
        ([[5, 1], [6, 1]], [[-0.1, -3], [-7.0, -3]], False),
        ([[5], [6]], [[-0.1], [-np.inf]], False),
        ([[5], [6]], [[-0.1], [np.nan]], False),
    ],
)
def test_only_the_sound_logprobs_of_the_sampled_tokens_are_packed(ids, values, packed):
    rows = (np.array(ids), np.array(values, np.float32), None)
    render = packing(AsyncMock(return_value=[b"{}"]))
    [text] = asyncio.run(render([5, 6], SimpleNamespace(rows=lambda: rows), None))
    assert Logprobs.model_validate_json(text).packed == (rows[1][:, 0].tolist() if packed else None)


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Provide a function that returns the arguments after `vllm serve`."""
    monkeypatch.setattr(arguments, "version_of", lambda _: "0.36.0")
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 * 2**30)
    )
    monkeypatch.setenv("GRPO_STATE", str(tmp_path))

    def command(model, version=None, mean_prompt=0, **changes):
        run = parse_run(document(**merged({"training": {"gpus": 1}, "inference": {"gpus": 1}}, changes)))
        with bind(LOOPBACK) as address:
            settings = Settings(run, plan(run.spec), tmp_path, "", "", LOOPBACK, tmp_path)
            return arguments.serve_arguments(
                settings,
                Pretrained(str(model), None, images=settings.spec.images),
                inputs(mean_prompt=mean_prompt),
                address,
                version,
            )

    return command


def by_name(flags):
    return dict(each.partition("=")[::2] for each in flags)


@pytest.mark.parametrize("mode", ["nccl", "lora"])
def test_users_flags_are_passed_on_and_cannot_repeat_ours(command, model, mode):
    extra = ["--max-num-batched-tokens", "4096", "--served-model-name=a b; c"]
    inference = {"gpus": 2, "dataParallel": 2, "extraArgs": extra}
    name, *flags = command(model, inference=inference, weightSync={"mode": mode})
    ours = flags[: -len(extra)]
    assert (name, flags[-len(extra) :]) == (str(model), extra)
    assert {"--tensor-parallel-size=2", "--api-server-count=1"} <= set(ours)
    assert {flag.partition("=")[0] for flag in ours} <= {
        *OWNED,
        *arguments.SPEED_FLAGS,
        arguments.UNSPLIT_FLAG,
        *arguments.graph_flags(1),
    }


@pytest.mark.parametrize(("prompts", "largest"), [(1, 64), (35, 560), (500, 1024)])
def test_the_fullest_batch_has_a_cuda_graph(command, model, prompts, largest):
    given = command(model, training={"promptsPerStep": prompts, "maxStaleness": 1}, sampling={"groupSize": 8})
    flags = by_name(given)
    sizes = json.loads(flags["--compilation-config.decode_cudagraph_capture_request_sizes"])
    assert sizes == sorted(set(sizes)) and sizes[-1] == int(flags["--max-num-seqs"]) == largest


@pytest.mark.parametrize("extra", [["-cc", "{}"], ["--cudagraph_capture_sizes", "8"], ["-cc.mode=0"]])
def test_a_users_own_graphs_take_the_place_of_ours(command, model, extra):
    assert not any(
        "cudagraph_capture_request" in each for each in command(model, inference={"extraArgs": extra})
    )


@pytest.mark.parametrize(
    ("mean_prompt", "changes", "shared"),
    [
        (arguments.LONG_PROMPT_TOKENS, {}, True),
        (arguments.LONG_PROMPT_TOKENS - 1, {}, False),
        (6000, {"inference": {"scheduler": "stock"}}, False),
        (6000, {"environment": {"agent": "agent.py:Agent"}}, False),
        (6000, {"sampling": {"groupSize": 1}, "algorithm": {"advantage": "critic"}}, False),
    ],
)
def test_only_long_prompts_of_single_turns_are_shared(command, model, mean_prompt, changes, shared):
    flags = by_name(command(model, mean_prompt=mean_prompt, **changes))
    assert pydoc.locate(flags["--worker-extension-cls"]) is (
        LongPromptExtension if shared else WorkerExtension
    )


@pytest.mark.parametrize(
    ("limit", "extra", "unsplit"),
    [
        (64, ["--attention-backend=FLASH_ATTN"], True),
        (63, [], False),
        (64, ["-ac", "{}"], False),
        (64, ["--attention_config={}"], False),
    ],
)
def test_a_short_context_is_not_split_unless_the_user_sets_up_attention(
    command, model, monkeypatch, limit, extra, unsplit
):
    monkeypatch.setattr(arguments, "UNSPLIT_TOKENS", limit)
    assert (f"{arguments.UNSPLIT_FLAG}=1" in command(model, inference={"extraArgs": extra})) == unsplit


@pytest.mark.parametrize(("window", "piecewise"), [(None, False), (64, False), (63, True)])
def test_attention_with_a_window_stays_out_of_cuda_graphs(command, tmp_path, window, piecewise):
    flags = command(tiny_model.save(tmp_path / "windowed", "mistral", sliding_window=window))
    assert ("--compilation-config.cudagraph_mode=PIECEWISE" in flags) == piecewise


def test_on_a_gpu_that_is_listed_twice_the_cache_has_a_fixed_size(command, model, monkeypatch):
    layout = plan(spec(training={"gpus": 2}, inference={"gpus": 2}))
    assert "GRPO_CROWDED" not in gpu_variables(layout, list("0123"))["inference-0"]
    assert not any("kv-cache" in flag for flag in command(model))
    variables = gpu_variables(layout, list("0000"))
    assert [variables[pod]["CUDA_VISIBLE_DEVICES"] for pod in ("trainer", "inference-0")] == ["0,0", "0"]
    monkeypatch.setattr(os, "environ", os.environ | variables["inference-0"])
    assert any(flag.startswith("--kv-cache-memory-bytes=") for flag in command(model))


@pytest.mark.parametrize(
    ("changes", "share"),
    [
        ({}, "0.938"),
        ({"weightSync": {"mode": "checkpoint"}}, "0.938"),
        ({"inference": {"gpuMemoryUtilization": 0.5}}, "0.5"),
        ({"weightSync": {"mode": "lora"}}, None),
    ],
)
def test_on_a_gpu_of_its_own_vllm_leaves_room_for_a_sync(command, model, changes, share):
    assert by_name(command(model, **changes)).get("--gpu-memory-utilization") == share


@pytest.mark.parametrize(
    ("release", "scheduler", "ours", "warns"),
    [
        ("0.35.1", "bundling", True, False),
        ("0.36.0+cu130", "bundling", True, False),
        ("0.36.0", "stock", False, False),
        ("0.37.0", "bundling", False, True),
    ],
)
def test_our_scheduler_is_used_only_if_wanted_and_with_a_known_vllm(
    command, model, monkeypatch, caplog, release, scheduler, ours, warns
):
    monkeypatch.setattr(arguments, "version_of", lambda _: release)
    flags = command(model, inference={"scheduler": scheduler})
    assert any(flag.startswith("--scheduler-cls") for flag in flags) == ours
    assert ("using vLLM's stock scheduler" in caplog.text) == warns


@pytest.fixture
def gate(monkeypatch, tmp_path, request):
    """Provide the address of a gate, and the app and the engine that stand in for vLLM behind it."""
    (tmp_path / "spec.json").write_text(json.dumps(document(**getattr(request, "param", {}))))
    for name, value in {
        "TOKEN": "t",
        "SPEC": tmp_path / "spec.json",
        "STATE": tmp_path,
        "ROLLOUT_URL": "-",
    }.items():
        monkeypatch.setenv(f"GRPO_{name}", str(value))
    monkeypatch.setattr(telemetry._labelled, "labels", {})
    app = new_app("vLLM")
    app.add_middleware(VllmGate)
    engine = app.state.engine_client = AsyncMock()
    engine.engine_core.call_utility_all_async.return_value = [[[5, 80]], [[7, 80]]]
    return served(app), app, engine


def test_the_gate_pauses_the_engine_itself_and_hears_every_copys_workers(gate):
    url, _, engine = gate
    with pytest.raises(Refused, match="needs the run's token"):
        ReplicaControl(url, "other", attempt=1).pause()
    ReplicaControl(url, "t", attempt=1).pause()
    engine.engine_core.pause_generation_async.assert_awaited_once_with(mode="keep", clear_cache=True)
    line = b'grpo_gpu_memory_bytes{role="inference",run="tiny"} 7.0'
    until(lambda: line in Connection("it", url, "").call("GET", "/metrics"), "the metric", seconds=10)
    telemetry.workers_gpu_memory.clear()
    assert ReplicaControl(url, "t", attempt=1).call_workers("any") == [[5, 80], [7, 80]]
    engine.engine_core.call_utility_all_async.side_effect = Exception("the worker's reason")
    with pytest.raises(Refused, match="the worker's reason"):
        ReplicaControl(url, "t", attempt=1).call_workers("any")


@pytest.mark.parametrize("gate", [{"weightSync": {"keepCaches": True}}], indirect=True)
def test_with_kept_caches_a_request_shares_them_only_with_its_version_and_counts_as_that_old(gate):
    url, app, engine = gate
    control, salts, labels, go_on = ReplicaControl(url, "t", attempt=1), [], [], threading.Event()

    @app.post(GENERATE)
    def generate(body: dict):
        salts.append(body["cache_salt"])
        go_on.wait()
        choice = {"index": 0, "token_ids": body["token_ids"], "logprobs": {"content": [{"logprob": -1}]}}
        return {"choices": [choice | {"finish_reason": "stop", "weight_versions": [{"version": labels[-1]}]}]}

    @app.post(LABEL)
    def label(body: dict):
        labels.append(body["new_version"])

    def ask():
        return in_thread(lambda: control.generate(Generation([3], 1, 1, 1, 0), None))

    app.post("/resume")(lambda: None)
    control.resume(Version(1, 1))
    before = ask()
    until(lambda: salts, "the first request")
    control.pause()
    engine.engine_core.pause_generation_async.assert_awaited_once_with(mode="keep", clear_cache=False)
    during = ask()
    time.sleep(0.2)
    control.resume(Version(1, 2))
    go_on.set()
    steps = [(own.oldest.step, own.newest.step) for each in (before, during) for own in each.result()]
    assert salts == ["1.1", "1.2"] and steps == [(1, 2), (2, 2)]


def test_workers_must_answer_unless_they_wait_for_a_group_that_the_trainer_still_wants(gate):
    url, app, engine = gate
    connection, control, receiving = Connection("it", url, "t"), ReplicaControl(url, "t", attempt=1), []

    async def hang():
        receiving.append(True)
        await asyncio.Event().wait()

    def answers():
        with contextlib.suppress(Unreachable):
            return connection.call("GET", ALIVE, timeout=2) == b""

    assert answers()
    engine.engine_core.call_utility_all_async = lambda *_: hang()
    app.post("/update_weights")(hang)
    in_thread(lambda: control.update_weights({}))
    until(lambda: receiving, "the transfer")
    assert answers()
    control.pause()
    assert not answers()
    telemetry.workers_gpu_memory.clear()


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


def test_with_images_vllm_is_given_the_processor_in_a_new_folder(command, tmp_path):
    model = seeing_model.save(tmp_path / "seeing")
    folder, *flags = command(model, images={"maxPixels": 4096})
    assert json.loads(Path(folder, "preprocessor_config.json").read_text())["size"]["longest_edge"] == 4096
    assert any(flag.startswith("--limit-mm-per-prompt=") for flag in flags)


def test_a_mixture_of_experts_reports_its_routing_and_keeps_its_weights_layout(command, tmp_path):
    model = tiny_model.save(tmp_path / "experts", "qwen3_moe", num_experts=4, num_experts_per_tok=2)
    replaying, plain = (" ".join(command(model, algorithm={"replayRouting": each})) for each in (True, False))
    assert "--enable-return-routed-experts" in replaying and "--scheduler-cls" in replaying
    assert "routed-experts" not in plain and "--scheduler-cls" in plain and "--moe-backend=triton" in plain
