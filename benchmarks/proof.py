"""This benchmark times a sync's proof against plain sums of the same tensors, which cannot see positions.

A proof takes the checksums twice in a row: in the trainer, from the cast master weights, and in the replica.
"""

import argparse
import statistics
import time
from collections import UserDict, defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.common import print_result
from grpo.sync import proof


class Cast(UserDict[str, Tensor]):
    def __getitem__(self, name: str) -> Tensor:
        return self.data[name].bfloat16()


def plain_sums(tensors: Mapping[str, Tensor]) -> list[int]:
    """Sum each tensor's words, with the small ones stacked as the proof stacks them."""
    sums, small = [], defaultdict(list)
    for tensor in tensors.values():
        words = tensor.reshape(-1).view(torch.int32)
        if words.nbytes <= proof.SMALL_BYTES:
            small[words.nbytes].append(words)
        else:
            sums.append(words.sum(0, keepdim=True, dtype=torch.int32))
    return torch.cat(
        [*sums, *(torch.stack(each).sum(1, dtype=torch.int32) for each in small.values())]
    ).tolist()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, help="a hub name or a folder, of which only the config is read"
    )
    parser.add_argument("--rounds", type=int, default=30, help="the proofs to time")


def run(args: argparse.Namespace) -> None:
    with torch.device(device := "cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(args.model), dtype=torch.float32)
    masters = Cast({name: each.detach() for name, each in model.named_parameters()})
    served = dict(masters)

    def milliseconds(checksums: Callable[[Mapping[str, Tensor]], object]) -> float:
        started = time.perf_counter()
        checksums(masters)
        checksums(served)
        return 1000 * (time.perf_counter() - started)

    pairs = [(milliseconds(plain_sums), milliseconds(proof.fingerprints)) for _ in range(args.rounds + 1)][1:]
    plain, ours = map(statistics.median, zip(*pairs, strict=True))
    extra = sorted(ours - plain for plain, ours in pairs)
    print_result(
        {
            "device": torch.cuda.get_device_name() if device == "cuda" else device,
            "plain_ms": plain,
            "proof_ms": ours,
            "extra_ms": {"least": extra[0], "median": statistics.median(extra), "most": extra[-1]},
        }
    )
