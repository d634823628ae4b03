"""These tests need an NVIDIA GPU and vLLM, and are skipped elsewhere."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import plain
import pytest
import scripted_model
import seeing_model
import tiny_model
import torch
import yaml
from agent_programs import BRANCHING
from harness import ROOT, all_end, document, group, is_alive, jsonl, merged, until
from scripted_model import END, OTHER_END
from seeing_model import encoded, noise

from grpo.algorithms.episodes import episode_of
from grpo.images import marks
from grpo.inference.vllm.sampler_tuning import WiderBlocks
from grpo.models.forward.packing import LONG_PREFIX, Episode, pack
from grpo.models.pretrained import Pretrained
from grpo.plumbing.settings import LOOPBACK, free_port
from grpo.scorer import served
from grpo.spec import parse_run
from grpo.spec.plan import plan

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

HERE = Path(__file__).parent
SHAPE = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 256,
}
OWN_SHAPES = {"qwen3_moe": _EXPERTS, "qwen3_5_text": _HYBRID, "qwen3_5_moe_text": _HYBRID | _EXPERTS}


@pytest.mark.parametrize(
    ("model_type", "changes"), [("qwen2", {}), ("mistral", {"sliding_window": 40}), ("qwen3_5_text", _HYBRID)]
)
def test_the_compiled_flash_path_gives_the_plain_gradient(model_type, changes):
    episodes = plain.ragged_episodes([1, 150, LONG_PREFIX + 33, 2 * LONG_PREFIX + 33], [1, 200, 17], 0.7)
    reference = tiny_model.make_model(model_type, **SHAPE | changes).cuda()
    expected = plain.logprobs(reference, episodes)
    policy = plain.policy(tiny_model.make_model(model_type, **SHAPE | changes).cuda().bfloat16())
    assert policy.packed
    policy.compile()
    actual = policy.logprobs(pack(episodes, policy.model.device))
    assert (actual - expected).abs().max() < 0.05
    assert (
        plain.relative_error(plain.gradient(policy.model, actual), plain.gradient(reference, expected)) < 0.03
    )


def test_memory_grows_no_faster_than_a_completions_length():
    model = tiny_model.make_model("qwen2", **SHAPE, vocab_size=151_936, max_position_embeddings=2**15)
    policy = plain.policy(model.to("cuda", torch.bfloat16))
    policy.compile()
    peaks = []
    for length in (4096, 4096, 8192, 16_384):  # The first pass compiles the model.
        torch.cuda.reset_peak_memory_stats()
        episode = Episode([1] * 50, [2] * length, None, advantage=1, weight=1)
        policy.logprobs(pack([episode], model.device)).sum().backward()
        peaks.append(torch.cuda.max_memory_allocated() / 2**30)
    print(f"GiB at 4,096, 8,192 and 16,384 tokens: {peaks[1:]}")
    assert peaks[3] <= 2 * peaks[2] <= 4 * peaks[1]
    assert peaks[3] < 16_384 * 151_936 * 2 / 2**30  # The peak stays below what the logits alone would take.


def test_two_ranks_over_nccl_give_the_update_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent / "support"), prepend=os.pathsep)
    model = tiny_model.save(tmp_path / "model", **SHAPE)
    ranks = [
        subprocess.Popen([sys.executable, HERE / "one_rank.py", *place, model, tmp_path])
        for place in ("01", "02", "12")
    ]
    assert [each.wait() for each in ranks] == [0, 0, 0]
    one, *halves = (torch.load(tmp_path / name) for name in ("0-of-1", "0-of-2", "1-of-2"))
    errors = [plain.relative_error(torch.cat([half[name] for half in halves]), one[name]) for name in one]
    print(f"the largest relative error of a tensor is {max(errors):.2g}")
    assert max(errors) < 0.02


def test_a_long_prompt_is_not_copied_for_its_samples():
    shape = {"num_attention_heads": 8, "num_key_value_heads": 8, "max_position_embeddings": 2**15}
    policy, peaks = plain.policy(tiny_model.make_model(**SHAPE, **shape).to("cuda", torch.bfloat16)), []
    for samples in (2, 16):
        torch.cuda.reset_peak_memory_stats()
        episodes = plain.ragged_episodes([32_000], [100] * samples)
        policy.logprobs(pack(episodes, policy.model.device)).sum().backward()
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[1] < 1.2 * peaks[0]


SEPARATE = {"inference": {"gpus": 1}}
# vLLM fails if the card's free memory falls as it goes to sleep. A large cache outweighs what other tests take then.
SLEEP = {"weightSync": {"sleep": True}, "inference": {"maxModelLen": 2**17}}
ON_ONE_CARD = "--worker-cls=one_card.Worker --distributed-executor-backend=mp --disable-custom-all-reduce"
TENSOR_PARALLEL = {"inference": {"gpus": 2, "extraArgs": [*ON_ONE_CARD.split(), "--enforce-eager"]}}
DATA_PARALLEL = {"inference": {"gpus": 1, "dataParallel": 2, "extraArgs": ON_ONE_CARD.split()}}
KEPT_CACHES = {"weightSync": {"keepCaches": True}, "training": {"maxStaleness": 1, "stragglers": "replace"}}
CHECKPOINT, LORA = ({"weightSync": {"mode": mode}} for mode in ("checkpoint", "lora"))
LONG_PROMPTS = {
    "training": {"promptsPerStep": 8},
    "files": {
        name: jsonl({"prompt": f"{n} " * 2100 + words, "answer": n} for n in range(10))
        for name, words in (("train.jsonl", "say"), ("test.jsonl", "write"))
    },
}
ADAPTED_EXPERTS = {"training": {"lora": {"experts": True}, "learningRate": 3e-3}}


@pytest.fixture
def start_on_gpu(start, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)

    def start_on_gpu(model_type, tied, changes, command, **shape):
        folder, shape = (
            tmp_path / "model",
            {"max_position_embeddings": 2**17, **SHAPE, **OWN_SHAPES.get(model_type, {}), **shape},
        )
        if model_type == "wrapped":
            model = tiny_model.save_wrapped(folder, tied, fp8=True, **shape)
        else:
            model = tiny_model.save(folder, model_type, tie_word_embeddings=tied, **shape)
        resource = document(
            model,
            {"stop": ["a1"]} if model_type == "qwen2" else {},
            sampling={"temperature": 0.7},
            training={"gpus": 1, "steps": 30, "learningRate": 3e-4},
        )
        resource["spec"] = merged(resource["spec"], {"backoffLimit": 0, **changes})
        gpus = sum(pod.gpus for pod in plan(parse_run(resource).spec).pods)
        return start(resource, "--gpus", ",".join("0" * gpus), command=command)

    return start_on_gpu


@pytest.mark.parametrize(
    ("model_type", "tied", "changes"),
    [
        pytest.param("llama", True, {}, id="shared"),
        pytest.param(
            "qwen3", False, {"training": {"maxStaleness": 1, "gradientCheckpointing": True}}, id="stale"
        ),
        pytest.param("llama", False, KEPT_CACHES, id="kept-caches"),
        pytest.param(
            "llama", True, {"weightSync": {"pause": True}, "training": {"maxStaleness": 1}}, id="paused"
        ),
        pytest.param("qwen2", True, SEPARATE, id="nccl"),
        pytest.param("qwen2", True, SEPARATE | KEPT_CACHES, id="kept-caches-nccl"),
        pytest.param("llama", True, DATA_PARALLEL, id="data-parallel"),
        pytest.param("llama", True, {"inference": {"scheduler": "stock"}}, id="stock-scheduler"),
        pytest.param("qwen2", True, SLEEP, id="sleep"),
        pytest.param("mistral", True, {}, id="mistral"),
        pytest.param("mistral", False, {"inference": {"maxModelLen": 8192}}, id="longer-than-its-window"),
        pytest.param(
            "llama",
            False,
            merged(SEPARATE, {"training": {"gpus": 2}, "inference": {"replicas": 2}}),
            id="two-by-two",
        ),
        pytest.param(
            "qwen3", False, {**LORA, "training": {"maxStaleness": 1, "learningRate": 3e-3}}, id="lora"
        ),
        pytest.param(
            "llama",
            True,
            {"algorithm": {"klCoef": 0.001}, "training": {"optimizer": "adamw_8bit"}},
            id="kl-8bit",
        ),
        pytest.param("llama", True, {"inference": {"engine": "transformers"}}, id="transformers"),
        pytest.param(
            "llama", True, {"algorithm": {"advantage": "critic", "entropyCoef": 0.001}}, id="critic"
        ),
        pytest.param("llama", True, {"algorithm": {"advantage": "rloo"}}, id="rloo"),
        pytest.param("llama", True, {"algorithm": {"advantage": "reinforce_plus_plus"}}, id="whitened"),
        pytest.param("llama", True, LONG_PROMPTS, id="long-prompts"),
        pytest.param("qwen3_5_text", True, LONG_PROMPTS, id="hybrid-long-prompts"),
        pytest.param("wrapped", False, {}, id="wrapped"),
        pytest.param("qwen3_moe", False, {}, id="experts"),
        pytest.param("qwen3_moe", False, LORA | ADAPTED_EXPERTS, id="adapted-experts"),
        pytest.param("qwen3_5_text", True, {}, id="hybrid"),
        pytest.param("qwen3_5_moe_text", False, SEPARATE, id="hybrid-experts-nccl"),
    ],
)
def test_a_run_learns(start_on_gpu, model_type, tied, changes):
    run = start_on_gpu(model_type, tied, changes, "run")
    run.reaches(1)
    addresses, processes = run.listening_addresses(), run.descendants()
    run.succeeds()
    all_end(processes)
    assert run.summary()["eval_after"] > run.summary()["eval_before"] + 0.3
    assert all(row["logprob_diff"] < 0.02 for row in run.rows("metrics") if row["staleness"] == 0)
    # vLLM's data-parallel copies meet at a store of PyTorch's, which listens on every address.
    assert addresses <= {"127.0.0.1", "::1", *(["::"] if changes is DATA_PARALLEL else [])}
    logs = "".join(log.read_text() for log in run.output.glob("logs/*"))
    assert "stock scheduler" not in logs and "plain path" not in logs
    assert ("LongPromptExtension" in logs) == (changes is LONG_PROMPTS)


@pytest.mark.parametrize(
    ("model_type", "tied", "changes"),
    [
        pytest.param("mistral", False, {}, id="shared"),
        pytest.param("qwen3", True, {"training": {"lora": {}}}, id="merged"),
        pytest.param("llama", False, SEPARATE, id="nccl"),
        pytest.param("qwen2", False, CHECKPOINT, id="checkpoint"),
        pytest.param("llama", True, LORA, id="lora"),
        pytest.param("qwen2", True, SLEEP, id="sleep"),
        pytest.param("qwen3", False, TENSOR_PARALLEL, id="tensor-parallel"),
        pytest.param("qwen3_5_moe_text", False, {}, id="hybrid-experts"),
        pytest.param("qwen3_5_moe_text", False, TENSOR_PARALLEL, id="hybrid-experts-tensor-parallel"),
    ],
)
def test_check_sync_passes(start_on_gpu, model_type, tied, changes):
    assert "20 syncs passed" in start_on_gpu(model_type, tied, changes, "check-sync").succeeds().printed


def test_a_program_that_branches_learns(start_on_gpu):
    environment = {"name": "e", "dataset": {"path": "train.jsonl"}, "program": {"function": "agent.py:solve"}}
    changes = {"environments": [environment], "files": {"agent.py": BRANCHING}, "sampling": {"maxTokens": 20}}
    steps = start_on_gpu("qwen3_moe", True, changes, "run").succeeds().rows("metrics")
    assert (
        steps[-1]["reward"] > steps[0]["reward"] + 0.3 and max(each["logprob_diff"] for each in steps) < 0.02
    )


@pytest.mark.parametrize("changes", [{}, SEPARATE], ids=["shared", "nccl"])
def test_a_run_outlives_vllm_and_the_trainer(start_on_gpu, changes):
    run = start_on_gpu(
        "llama", True, merged(changes, {"backoffLimit": 2, "checkpoint": {"everySteps": 2}}), "run"
    )
    for role, step in (("inference", 4), ("trainer", 14)):
        run.reaches(step)
        run.role(role).kill()
        killed, done = time.monotonic(), len(run.rows("metrics"))
        run.reaches(done + 2)  # The second step is needed because the first may have been sampled already.
        print(f"{role}: two steps further after {time.monotonic() - killed:.0f} s")
    assert [row["step"] for row in run.succeeds().rows("metrics")] == list(range(1, 31))


@pytest.mark.parametrize("fault", ["replica-dies", "replica-hangs", "trainer-dies", "engine-hangs"])
def test_a_run_outlives_a_fault_in_a_broadcast_or_an_engine(start_on_gpu, tmp_path, monkeypatch, fault):
    """The model is too large for NCCL's buffers, so that a broadcast blocks. Only the faulty role may restart."""
    monkeypatch.setenv("FAULT", str(tmp_path / "fault"))
    changes = {
        "inference": {"gpus": 1, "replicas": 2, "extraArgs": [*ON_ONE_CARD.split(), "--enforce-eager"]},
        "training": {"steps": 10_000},
        "checkpoint": {"everySteps": 2},
        "backoffLimit": 1,
    }
    run = start_on_gpu("llama", True, changes, "run", intermediate_size=2**14)

    def starts():
        return sum(run.log(name).count("serving at") for name in ("inference", "inference-1"))

    until(lambda: starts() == 2 or run.process.poll() is not None, "both replicas")
    run.reaches(len(run.rows("metrics")) + 4)
    replicas = run.roles("inference")
    if fault == "engine-hangs":
        next(each for each in replicas[0].children(recursive=True) if "Worker" in each.name()).suspend()
    else:
        number = signal.SIGSTOP if fault == "replica-hangs" else signal.SIGKILL
        (tmp_path / "next").write_text(
            f"{number} {run.role('trainer').pid if fault == 'trainer-dies' else 0}"
        )
        (tmp_path / "next").rename(tmp_path / "fault")
        until((tmp_path / "fault.taken").exists, "the fault")
    began = time.monotonic()
    run.reaches(len(run.rows("metrics")) + 3)
    print(f"{fault}: three steps further after {time.monotonic() - began:.0f} s")
    until(lambda: starts() == (2 if fault == "trainer-dies" else 3), "the replica to come back")
    run.reaches(len(run.rows("metrics")) + 4)
    assert sum(map(is_alive, replicas)) == (2 if fault == "trainer-dies" else 1)
    assert run.log("trainer").count("going on without") == (fault != "trainer-dies")


def test_a_sync_fits_beside_a_cache_that_vllm_sized_itself(start_on_gpu, monkeypatch):
    """The trainer must fit in the room that vLLM leaves too, which makes this stricter than a GPU of its own."""
    free, total = torch.cuda.mem_get_info()
    if free < 0.98 * total:
        pytest.skip("needs the whole GPU, so run it alone")
    monkeypatch.setenv("OWN_CARD", "1")
    changes = merged(SEPARATE, {"training": {"steps": 6, "microBatchTokens": 256}})
    run = start_on_gpu("llama", False, changes, "run", vocab_size=151_936).succeeds()
    used = max(row["gpu_memory_bytes"] for row in run.rows("metrics"))
    print(f"{used / 2**30:.1f} of {total / 2**30:.1f} GiB were in use")
    assert used > 0.9 * total and all(row["changed_tensors"] is not None for row in run.rows("metrics"))


def test_vllm_evaluates_a_checkpoint_and_a_models_folder_as_the_run_did(start_on_gpu, start, tmp_path):
    changes = {"training": {"steps": 10, "learningRate": 1e-3}, "evaluation": {"temperature": 0}}
    run = start_on_gpu("llama", True, changes, "run").succeeds()
    resource, summary = yaml.safe_load((run.output.parent / "run.yaml").read_text()), run.summary()
    evaluations = [
        start(resource, "--model", run.output / model, command="eval", name=model[0])
        for model in ("checkpoints/step_10", "final_model")
    ]
    assert summary["eval_after"] > summary["eval_before"] + 0.3
    for each in evaluations:
        assert each.succeeds().rows("eval")[0]["reward"] == pytest.approx(summary["eval_after"], abs=0.05)


def test_a_stock_server_passes_and_gets_its_weights_back(start, tmp_path):
    model = tiny_model.save(tmp_path / "model", **SHAPE)
    port = free_port(LOOPBACK)
    flags = f"""--host={LOOPBACK} --port={port} --dtype=bfloat16 --enable-lora
        --gpu-memory-utilization=0.02 --kv-cache-memory-bytes=100M --max-num-seqs=16""".split()
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, *flags]
    variables = {
        "VLLM_SERVER_DEV_MODE": "1",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
        "NCCL_HOSTID": "server",
    }
    with (log := tmp_path / "vllm.log").open("w") as file:
        server = subprocess.Popen(
            [*command, '--weight-transfer-config={"backend": "nccl"}'],
            stdout=file,
            stderr=file,
            env=os.environ | variables,
            start_new_session=True,
        )
    try:
        until(lambda: "startup complete" in log.read_text() or server.poll() is not None, "vLLM")
        for mode in ("lora", "checkpoint", "nccl"):
            resource = document(model, weightSync={"mode": mode})
            run = start(resource, f"--server={LOOPBACK}:{port}", command="check-sync", name=mode)
            assert "is as it was" in run.succeeds().printed
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def test_vllm_samples_reasoning_and_a_call_and_one_end_token_stands_between_turns(start, tmp_path):
    call = '{"name": "multiply", "arguments": {"a": "2", "b": 3}}'
    scripts = [["<think>", "It may be 7.", "</think>", call, OTHER_END], ["<reply>", "It is 6.", END]]
    template = (
        "{{ tools }}{% for m in messages %}{{ m.content }}{{ '</s>' if m.role == 'assistant' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<reply>' if messages[-1].role == 'tool' else '<think>' }}{% endif %}"
    )
    model = scripted_model.save(
        tmp_path / "model", scripts, ["<think>", "</think>", "<reply>"], template=template
    )
    tools = {"tools": [f"{ROOT}/examples/tools/calculator.py:multiply"], "evalDataset": None}
    rewards = [{"builtin": "math"}, {"builtin": "length", "args": {"maxTokens": 100}}]
    resource = document(
        model,
        tools | {"rewards": rewards},
        files={"train.jsonl": '{"prompt": "2 times 3?", "answer": 6}'},
        training={"gpus": 1, "steps": 1},
    )
    resource["spec"]["sampling"]["maxTokens"] = 100
    sample = start(resource).succeeds().rows("samples")[0]
    assert sample["completion"] == f"<think>It may be 7.</think>{call}6It is 6."
    # The turns have four tokens and two, and the reply between them has two.
    assert sample["rewards"] == {"math": 1, "length": -0.08}


def test_a_run_learns_from_a_teacher(start_on_gpu, tmp_path):
    teacher = {"name": str(tiny_model.save_fond_of(tmp_path / "teacher", "7"))}
    run = start_on_gpu("llama", False, {"algorithm": {"teacher": teacher}}, "run").succeeds()
    gaps = [row["teacher_kl"] for row in run.rows("metrics")]
    assert gaps[-1] < gaps[0] / 2


def test_a_teacher_in_vllm_gives_the_logprobs_of_transformers(tmp_path):
    folder = tiny_model.save(tmp_path, **SHAPE)
    child, teacher = served.start(Pretrained(str(folder), None), 1, "bfloat16", 512, 0.25, "secret")
    own = group(lengths=[510, 9])
    own.samples[1].observed, own.samples[1].logprobs = [(2, 4)], None
    try:
        teacher.require_fit(tiny_model.make_tokenizer(), 512)
        # The second call finds the prompts in vLLM's cache.
        answers = [teacher.logprobs(own.prompt_ids, own.samples) for _ in range(2)]
    finally:
        child.end()
    episodes = [episode_of(own.prompt_ids, each) for each in own.samples]
    expected = plain.logprobs(tiny_model.make_model(**SHAPE), episodes).tolist()
    for first, second in answers:
        assert first + second == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("qwen2_5_vl", {}),
        ("qwen3_vl", SEPARATE),
        ("qwen3_5", LORA),
        ("gemma3", CHECKPOINT),
        ("idefics3", SLEEP),
    ],
)
def test_vllm_and_the_trainer_agree_on_images(start, tmp_path, model_type, changes):
    # The usual kernels of vLLM take no narrower heads, and `SLEEP` needs a long context.
    widths = {
        "qwen3_5": {"linear_key_head_dim": 128, "linear_value_head_dim": 128},
        "gemma3": {"head_dim": 64},
        "idefics3": {"max_position_embeddings": 2**17},
    }
    model = seeing_model.save(tmp_path / "model", model_type, **widths.get(model_type, {}))
    rows = jsonl({"prompt": "<image>?", "image": marks.data_url(encoded(noise(n)))} for n in range(8))
    resource = document(model, files={"train.jsonl": rows}, training={"gpus": 1, "learningRate": 3e-4})
    resource["spec"] = merged(resource["spec"], {"backoffLimit": 0, **changes})
    gpus = sum(pod.gpus for pod in plan(parse_run(resource).spec).pods)
    run = start(resource, "--gpus", ",".join("0" * gpus)).succeeds()
    assert all(row["logprob_diff"] < 0.02 for row in run.rows("metrics"))


def test_wider_blocks_give_the_same_logprobs(monkeypatch):
    from vllm.v1.worker.gpu.sample import logprob

    monkeypatch.setattr(logprob, "_topk_log_softmax_kernel", WiderBlocks(logprob._topk_log_softmax_kernel))
    for vocabulary in (100, 151_936):
        logits = (5 * torch.randn(3, vocabulary, device="cuda")).bfloat16()
        tokens = torch.tensor([[0], [17], [vocabulary - 1]], device="cuda")
        expected = logits.float().log_softmax(1).gather(1, tokens)
        torch.testing.assert_close(
            logprob.compute_token_logprobs(logits, tokens), expected, atol=1e-4, rtol=0
        )
