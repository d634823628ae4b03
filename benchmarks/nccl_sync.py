"""This benchmark times an `nccl` weight sync against vLLM's own sender, with all processes on the first GPU.

vLLM's sender serves the replicas one after another. Both pause and resume the same servers, and ours also verifies the
weights that arrived. It counts how often each reads a tensor and how much it broadcasts. It needs the `vllm` extra.
"""

import argparse
import os
import statistics
import sys
import time
from collections import Counter, UserDict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import torch
from transformers import AutoModelForCausalLM
from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator
from vllm.distributed.weight_transfer.base import ModuleSource
from vllm.distributed.weight_transfer.clients import HTTPVLLMWeightSyncClient
from vllm.distributed.weight_transfer.factory import WeightTransferTrainerFactory
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo

from benchmarks.catalog import WORKLOADS
from benchmarks.common import print_result, vllm_serve
from grpo.clients.messages import Peer, Roster, Version
from grpo.clients.replica import ReplicaControl
from grpo.inference.replica import comes_up
from grpo.inference.server import Server
from grpo.plumbing.http.connection import Connection
from grpo.plumbing.settings import LOOPBACK, Settings, free_port
from grpo.spec import load_run
from grpo.spec.plan import plan
from grpo.sync.replicas import SyncedReplicas
from grpo.sync.transfer import Weights

Sync = Callable[[int], object]


counts: Counter[str] = Counter()


class CountedTensors(UserDict[str, torch.Tensor]):
    """In a sharded trainer, each look-up of a tensor is a gather."""

    def __getitem__(self, name: str) -> torch.Tensor:
        counts["gathers"] += 1
        return self.data[name]


class CountedSource(ModuleSource):
    def iter_full(self) -> Iterator[tuple[str, torch.Tensor]]:
        for item in super().iter_full():
            counts["gathers"] += 1
            yield item


def count_broadcasts() -> None:
    broadcast = PyNcclCommunicator.broadcast

    def counted(self: PyNcclCommunicator, tensor: torch.Tensor, src: int) -> None:
        counts["bytes"] += tensor.nbytes
        broadcast(self, tensor, src)

    PyNcclCommunicator.broadcast = counted


def connect_vllm_sender(model: torch.nn.Module, urls: list[str]) -> Sync:
    """Connect to each server with the sender that vLLM provides for trainers."""
    engines = {
        ReplicaControl(url, "", attempt=1): WeightTransferTrainerFactory.trainer_init(
            NCCLTrainerInitInfo(
                rank=0, master_address=LOOPBACK, master_port=free_port(LOOPBACK), world_size=2
            ),
            client=HTTPVLLMWeightSyncClient(url),
            source=CountedSource(model),
        )
        for url in urls
    }
    return lambda step: [
        (replica.pause(), engine.send_weights(), replica.resume(Version(1, step)))
        for replica, engine in engines.items()
    ]


def connect_our_sender(model: torch.nn.Module, urls: list[str]) -> Sync:
    """Connect to the servers with the code that a run's trainer uses."""
    run, here = load_run(WORKLOADS["w1"], ["inference.gpus=1"]), Path()
    others = SimpleNamespace(
        roster=lambda: Roster(replicas=[Peer(id=url, url=url) for url in urls]),
        call_while_alive=lambda _, call: call(),
        dismiss=lambda *arguments: sys.exit(arguments[-1]),
    )
    weights = Weights(CountedTensors({name: each.detach() for name, each in model.named_parameters()}), {})
    replicas = SyncedReplicas(
        Settings(run, plan(run.spec), here, "", "", LOOPBACK, here), others, others, weights
    )
    return lambda step: replicas.sync(Version(1, step), at_least=len(urls))


def seconds_of(sync: Sync, step: int) -> float:
    counts.clear()
    started = time.monotonic()
    sync(step)
    return time.monotonic() - started


def compare(model: torch.nn.Module, urls: list[str], rounds: int) -> dict[str, object]:
    """Time both senders. Each connects twice, in turn, and the first sync after connecting is not counted."""
    seconds: dict[str, list[float]] = {"helper": [], "ours": []}
    tensors, work = list(model.parameters()), {}
    for name, connect in [("helper", connect_vllm_sender), ("ours", connect_our_sender)] * 2:
        sync = connect(model, urls)
        seconds[name] += [seconds_of(sync, step) for step in range(rounds + 1)][1:]
        work[name] = {
            "gathers_of_each_tensor": counts["gathers"] / len(tensors),
            "models_broadcast": round(counts["bytes"] / sum(each.nbytes for each in tensors), 3),
        }
        print(name, seconds[name], work[name], file=sys.stderr)
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    ratio = medians["ours"] / medians["helper"]
    return {"ours_to_helper": ratio, "medians": medians, "seconds": seconds, "a_sync": work}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a hub name or a folder")
    parser.add_argument("--rounds", type=int, default=5, help="the syncs to time after each connection")
    parser.add_argument("--replicas", type=int, default=1, help="the number of vLLM servers")


def start_server(model: str, port: int) -> Server:
    flags = """--dtype=bfloat16 --enforce-eager --max-model-len=1024 --kv-cache-memory-bytes=1G
        --gpu-memory-utilization=0.05 --weight-transfer-config={"backend":"nccl"}
        --worker-extension-cls=grpo.inference.extension.WorkerExtension"""
    return Server(*vllm_serve(model, port, flags.split()))


def run(args: argparse.Namespace) -> None:
    # NCCL accepts two ranks on one GPU only if their host IDs differ.
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_HOSTID": "trainer"}
    count_broadcasts()
    ports = [free_port(LOOPBACK) for _ in range(args.replicas)]
    servers = {f"http://{LOOPBACK}:{port}": start_server(args.model, port) for port in ports}
    try:
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16).cuda()
        if not all(comes_up(server, Connection("vLLM", url, "")) for url, server in servers.items()):
            sys.exit("vLLM did not start")
        result = compare(model, list(servers), args.rounds)
        print_result({"gpu": torch.cuda.get_device_name(), "replicas": args.replicas, **result})
    finally:
        for server in servers.values():
            if server.poll() is None:
                server.end(seconds=0)
