"""This benchmark checks the tensor names of every causal architecture against the installed vLLM.

For a tiny model of each type, vLLM's own class is built and loads the model's files. Its tensors must then pass the
proof against the trainer's. They must pass it again after vLLM's loader has been given other weights as a sync sends
them. No kernel runs, so a build of vLLM for the CPU will do. Several `--ranks` check tensor parallelism.
"""

import argparse
import functools
import logging
import os
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from benchmarks.architectures import save_tiny
from benchmarks.common import print_result
from grpo.models import text_model
from grpo.models.families import SYNCED_BUFFERS
from grpo.models.pretrained import Pretrained
from grpo.models.tensors.names import aliases_of
from grpo.models.tensors.vllm_names import as_vllm_loads, as_vllm_stores, blocks_of, checkpoint_views
from grpo.sync import proof


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--types", nargs="+", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES), help="what to try"
    )
    parser.add_argument("--ranks", type=int, default=1, help="the tensor-parallel size")


def run(args: argparse.Namespace) -> None:
    os.environ["VLLM_LOGGING_LEVEL"] = "CRITICAL"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (args.ranks, args.types, Path(folder)), args.ranks)


def join_ranks(rank: int, ranks: int, folder: Path) -> None:
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.distributed import init_distributed_environment, initialize_model_parallel

    with set_current_vllm_config(VllmConfig()):
        init_distributed_environment(ranks, rank, f"file://{folder}/store", rank, "gloo")
        initialize_model_parallel(ranks, backend="gloo")


def _rank(rank: int, ranks: int, types: list[str], folder: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    join_ranks(rank, ranks, folder)
    found = defaultdict(list)
    for model_type in types:
        verdict, detail = _verdict(model_type, folder / f"{model_type}-{rank}", rank, ranks)
        found[verdict].append(model_type)
        if not rank:
            print(f"{model_type:32} {verdict:12} {' '.join(detail.split()):.200}", flush=True)
    if not rank:
        print_result({"ranks": ranks, **found})


def _verdict(model_type: str, folder: Path, rank: int, ranks: int) -> tuple[str, str]:
    failure = None
    try:
        # transformers would save on the first rank alone.
        with mock.patch.object(dist, "is_initialized", lambda: False):
            save_tiny(model_type, folder)
            own = text_model.load(Pretrained(str(folder), None), torch.bfloat16)
            for each in own.parameters():  # A trainer has them all in one dtype.
                each.data = each.data.bfloat16()
            own.save_pretrained(folder := folder / "text")
        config, served = in_vllm(folder, ranks)
    except Exception as error:
        failure = repr(error)
    failures: list[Any] = [None] * ranks
    dist.all_gather_object(failures, failure)
    if failure := next(filter(None, failures), None):
        return "not built", failure
    return compared(own, config, served, rank, ranks)


def compared(own: Any, config: Any, served: Any, rank: int = 0, ranks: int = 1) -> tuple[str, str]:
    from vllm.config import set_current_vllm_config

    tensors = {name: each.data for name, each in own.named_parameters()}
    tensors |= {name: each for name, each in own.named_buffers() if name.endswith(SYNCED_BUFFERS)}
    mismatch = functools.partial(_mismatch, served, tensors, aliases_of(own), rank, ranks)
    try:
        if found := mismatch():
            return "mismatch", found
        torch.manual_seed(0)
        for each in tensors.values():
            each.copy_(torch.randn_like(each))
        with set_current_vllm_config(config):
            served.load_weights(as_vllm_loads(tensors, own.config).items())
        if found := mismatch():
            return "mismatch", f"after a sync, {found}"
    except Exception as error:
        return "mismatch", repr(error)
    if unsynced := sorted(own.state_dict().keys() - tensors.keys() - aliases_of(own).keys()):
        return "synced", f"but for the buffer {unsynced[0]}"
    find = (tensors | {alias: tensors[name] for alias, name in aliases_of(own).items()}).get
    for name, each in served.named_parameters():
        expected = as_vllm_stores(name, find, own.config, rank, ranks)
        if expected is None or not expected.to(each).equal(each):
            return "synced", f"but `check-sync --server` would not know {name}"
    return "synced", ""


def engine_config(folder: Path, **more: Any) -> Any:
    from vllm import EngineArgs

    arguments = {"dtype": "bfloat16", "enforce_eager": True, "max_model_len": 64, "skip_tokenizer_init": True}
    # vLLM would import itself anew in another process for each type.
    with mock.patch("vllm.model_executor.models.registry._run_in_subprocess", lambda inspect: inspect()):
        return EngineArgs(str(folder), **arguments | more).create_engine_config()


def in_vllm(folder: Path, ranks: int = 1, **more: Any) -> tuple[Any, Any]:
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    config = engine_config(folder, tensor_parallel_size=ranks, **more)
    config.load_config.use_tqdm_on_load = False
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        model = initialize_model(config)
        get_model_loader(config.load_config).load_weights(model, config.model_config)
    return config, model


def _mismatch(
    served: Any, tensors: dict[str, Any], aliases: dict[str, str], rank: int, ranks: int
) -> str | None:
    wholes = {name: tensors[aliases.get(name, name)].shape for name in (*tensors, *aliases)}
    workers: list[Any] = [None] * ranks
    dist.all_gather_object(
        workers, proof.fingerprints(checkpoint_views(served), wholes, rank, ranks, blocks_of(served))
    )
    return proof.first_mismatch(proof.fingerprints(tensors), aliases, workers)
