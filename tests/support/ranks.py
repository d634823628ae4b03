"""Runs a function on several ranks, each in a process of its own."""

import multiprocessing.connection
import os
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import warm


def on_ranks(count, function, *arguments, device="cpu"):
    """Return the result of `function(rank, pipes, *arguments)` on each rank.

    The first rank has a pipe to each of the others, and they have one to it.
    """
    context = warm.forks if device == "cpu" else multiprocessing.get_context("spawn")
    pairs = [context.Pipe() for _ in range(count - 1)]
    pipes = [[ours for ours, _ in pairs], *([theirs] for _, theirs in pairs)]
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=_main, args=(rank, count, device, folder, function, own, arguments))
            for rank, own in enumerate(pipes)
        ]
        for each in processes:
            each.start()
        try:
            running = {each.sentinel: each for each in processes}
            while running:
                for ended in map(running.pop, multiprocessing.connection.wait(running)):
                    ended.join()
                    assert ended.exitcode == 0, f"rank {processes.index(ended)} ended with {ended.exitcode}"
        finally:
            for each in processes:
                each.kill()
        return [torch.load(Path(folder, str(rank)), weights_only=False) for rank in range(count)]


def _main(rank, count, device, folder, function, pipes, arguments):
    try:
        # NCCL takes two ranks on one GPU only from what it believes are two machines.
        os.environ |= {"NCCL_HOSTID": f"rank-{rank}", "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
        torch.set_num_threads(1)
        backend = "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
        dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=count)
        torch.save(function(rank, pipes, *arguments), Path(folder, str(rank)))
        dist.all_reduce(torch.zeros(1))  # No rank leaves while another still needs it.
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
