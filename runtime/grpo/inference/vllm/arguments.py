"""Chooses the arguments of stock `vllm serve`, which is extended only through the classes that they name."""

import json
import logging
import os
import shutil
import socket
from importlib.metadata import version as version_of

import torch  # This is imported early, while the role is still waiting for the run's inputs.

from grpo.clients.messages import MAX_IMAGES, Inputs
from grpo.clients.weight_files import folder_of
from grpo.models.experts import Experts, replayed
from grpo.models.families import served_from_own_folder, slides_in_every_layer
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.sizing.memory import BLOCK_TOKENS, TRANSFER_BYTES, cache_bytes, sequences_in_flight
from grpo.models.sizing.shape import Shape
from grpo.plumbing.settings import Settings
from grpo.spec.plan import Variable
from grpo.spec.run import POLICY, Inference, RunSpec
from grpo.spec.vllm_flags import spelling_in

SPEED_FLAGS = {
    "--distributed-executor-backend": "mp",
    "--async-scheduling-depth": 3,
    "--block-size": BLOCK_TOKENS,
}
"""These flags help small models, for which vLLM's Python is slower than the GPU. The scheduler and the worker each
get a process, they and the GPU each work on a different token, and there are fewer cache blocks to manage.
`extraArgs` come later on the command line, so they can replace these."""

UNSPLIT_FLAG, UNSPLIT_TOKENS = "--attention-config.flash_attn_max_num_splits_for_cuda_graph", 2048
"""FlashAttention 3 may split a context, and each layer then runs a kernel to join the parts. The flag turns that
off for contexts of up to this many tokens, which do not need it."""

LONG_PROMPT_TOKENS = 4096
"""From this mean length on, reading a prompt once for its group in a full batch saves more than it costs."""

DECODE_SIZES = (
    1,
    2,
    4,
    8,
    16,
    24,
    32,
    48,
    64,
    96,
    128,
    160,
    192,
    224,
    256,
    320,
    384,
    448,
    512,
    640,
    768,
    896,
)
PREFILL_SIZES = (64, 128, 256, 384, 512, 768, 1024)
"""vLLM captures a CUDA graph for each of these numbers of samples, and of tokens in a step that also reads prompts.
Its own sizes are three times as many, which slows its start, and end at 512."""
GRAPH_FLAGS = ("--compilation-config", "-cc", "--cudagraph-capture-sizes", "--max-cudagraph-capture-size")

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The sizes of adapter slot that vLLM offers."""


SCHEDULER_RELEASES = ("0.35", "0.36")
"""Our scheduler has been compared with the scheduler of these releases of vLLM."""

log = logging.getLogger(__name__)


def scheduler_class(inference: Inference) -> str | None:
    if inference.scheduler == "stock":
        return None
    if ".".join((release := version_of("vllm")).split(".")[:2]) not in SCHEDULER_RELEASES:
        log.warning("using vLLM's stock scheduler, since the bundling one does not know vLLM %s", release)
        return None
    return "grpo.inference.vllm.scheduler.BundlingScheduler"


def shares_long_prompts(spec: RunSpec, inputs: Inputs) -> bool:
    """Only samples that start together are neighbours in vLLM's batch, which an episode's later turns are not."""
    return inputs.mean_prompt >= LONG_PROMPT_TOKENS and spec.sampling.group_size > 1 and spec.single_turns


def graph_flags(sequences: int) -> dict[str, object]:
    sizes = {
        "decode_cudagraph_capture_request_sizes": [
            *(each for each in DECODE_SIZES if each < sequences),
            sequences,
        ],
        "prefill_cudagraph_capture_token_sizes": PREFILL_SIZES,
    }
    return {f"--compilation-config.{name}": json.dumps(each) for name, each in sizes.items()}


def flags(settings: Settings, model: Pretrained, max_model_len: int) -> dict[str, object]:
    inference = settings.spec.inference
    chosen: dict[str, object] = {
        "--revision": model.revision,
        "--dtype": settings.plan.dtype,
        "--max-model-len": max_model_len,
        "--max-num-seqs": sequences_in_flight(settings.spec),
        "--tensor-parallel-size": max(inference.gpus, 1),
        "--data-parallel-size": inference.data_parallel,
        "--gpu-memory-utilization": inference.gpu_memory_utilization,
        # These are the logprobs after the temperature is applied, which is how the trainer computes them.
        "--logprobs-mode": "processed_logprobs",
        "--enable-scale-out": True,  # This enables the route that takes and returns token ids.
        "--disable-uvicorn-access-log": True,
        "--middleware": "grpo.inference.gate.VllmGate",
        "--scheduler-cls": scheduler_class(inference),
        "--async-scheduling": True,
        "--worker-extension-cls": "grpo.inference.extension.WorkerExtension",
    }

    def given(*names: str) -> bool:
        return any(spelling_in(each, name) for each in inference.extra_args for name in names)

    # These are left out if the user configures the same, because a dotted flag would replace their JSON.
    if max_model_len <= UNSPLIT_TOKENS and not given("--attention-config", "-ac"):
        chosen[UNSPLIT_FLAG] = 1
    if not given(*GRAPH_FLAGS):
        chosen |= graph_flags(sequences_in_flight(settings.spec))
    if inference.data_parallel > 1:
        # vLLM would start an API server for each copy, but the gate keeps its state in a single process.
        chosen["--api-server-count"] = 1
    if settings.spec.weight_sync.sleep:
        chosen["--enable-sleep-mode"] = True
    if backend := settings.plan.sync.vllm_transfer_backend:
        chosen["--weight-transfer-config"] = json.dumps({"backend": backend})
    if settings.plan.sync.sends_adapter and (lora := settings.spec.training.lora):
        chosen |= {
            "--enable-lora": True,
            "--max-lora-rank": min(rank for rank in LORA_RANKS if rank >= lora.rank),
            # A straggler keeps its adapter's slot until it ends.
            "--max-loras": settings.spec.training.max_staleness
            + 1
            + (settings.spec.training.stragglers == "replace"),
            "--max-cpu-loras": settings.spec.adapters_kept,
            "--enable-mixed-moe-lora-format": lora.experts or None,
        }
    return chosen


def memory_flags_beside_trainer(settings: Settings, shape: Shape, inputs: Inputs) -> dict[str, object]:
    """Fix the cache's size, so that vLLM need not measure free memory while the starting trainer changes it."""
    gpu_bytes = torch.cuda.get_device_properties(0).total_memory
    size = cache_bytes(shape, settings.spec, inputs.max_model_len, gpu_bytes, inputs.longest_prompt)
    # With a fixed size, the utilization is only the share that must be free at the start.
    return {"--kv-cache-memory-bytes": size, "--gpu-memory-utilization": round(size / gpu_bytes + 0.01, 3)}


def memory_flags_alone() -> dict[str, object]:
    """Leave room for the buffers of a sync. vLLM would otherwise give all of a GPU's memory to its cache."""
    gpu_bytes = torch.cuda.get_device_properties(0).total_memory
    return {"--gpu-memory-utilization": round(max(1 - TRANSFER_BYTES / gpu_bytes, 0.5), 3)}


def own_folder(settings: Settings, model: Pretrained, version: str | None) -> tuple[Pretrained, bool]:
    """Write the text model to a folder whose path never changes, since the path is a key of vLLM's compile cache.

    Returns the folder and whether it holds weights. Without a `version`, it needs them only if the sync sends just
    an adapter, since otherwise the first sync brings them all.
    """
    from grpo.models import text_model

    folder = settings.state.absolute() / "model"
    shutil.rmtree(folder, ignore_errors=True)
    text_model.save_all_but_weights(model, folder)
    if version:
        for file in folder_of(version).absolute().glob("*.safetensors"):
            (folder / file.name).symlink_to(file)
    elif settings.plan.sync.sends_adapter:
        text_model.load(model, settings.plan.dtype).save_pretrained(folder)
    return Pretrained(str(folder), None), any(folder.glob("*.safetensors"))


def serve_arguments(
    settings: Settings, model: Pretrained, inputs: Inputs, address: socket.socket, version: str | None
) -> list[str]:
    """Return what follows `vllm serve`. With a `version`, vLLM starts from the weight files stored for that one."""
    host, port = address.getsockname()[:2]
    chosen: dict[str, object] = {"--host": host, "--port": port, **SPEED_FLAGS}
    config = read_config(model, POLICY)
    if slides_in_every_layer(config.get_text_config(), inputs.max_model_len):
        # With full CUDA graphs, vLLM returns wrong logprobs for a model with a sliding window in every layer. The
        # likely cause is that vLLM captures FlashAttention 3 with the window, but plans a batch that is shorter
        # than the window without it.
        chosen["--compilation-config.cudagraph_mode"] = "PIECEWISE"
    if model.images:
        chosen["--limit-mm-per-prompt"] = json.dumps({"image": MAX_IMAGES, "video": 0})
    if served_from_own_folder(settings.spec, config):
        model, has_weights = own_folder(settings, model, version)
        chosen["--load-format"] = None if has_weights else "dummy"
    chosen |= flags(settings, model, inputs.max_model_len)
    if chosen["--scheduler-cls"] and shares_long_prompts(settings.spec, inputs):
        chosen["--worker-extension-cls"] = "grpo.inference.extension.LongPromptExtension"
    if Experts.of(config):
        chosen["--moe-backend"] = "triton"  # The others rearrange the experts' weights after loading them.
    if replayed(settings.spec, config):
        chosen["--enable-return-routed-experts"] = True
    beside_trainer = settings.plan.shares_gpu or Variable.CROWDED in os.environ
    if settings.spec.inference.gpu_memory_utilization is None:
        if beside_trainer:
            chosen |= memory_flags_beside_trainer(settings, Shape.of(config.get_text_config()), inputs)
        elif not settings.plan.sync.sends_adapter:
            chosen |= memory_flags_alone()
    ours = [
        name if value is True else f"{name}={value}" for name, value in chosen.items() if value is not None
    ]
    return [model.name, *ours, *settings.spec.inference.extra_args]
