"""This is the entry point of every benchmark: `python -m benchmarks NAME [options]`.

A benchmark is a row of BENCHMARKS and a module of the same name, which has `add_options(parser)` and
`run(args)`. Only the chosen module is imported, so listing the benchmarks needs neither torch nor vLLM.
"""

import argparse
import importlib
import sys

BENCHMARKS = {
    "versus-trl": "Compare training speed with TRL's on one workload (GPU).",
    "learning": "Compare a small model's reward curve with TRL's (GPU).",
    "sampling": "Time vLLM alone, and with FP8 or speculative decoding (GPU).",
    "shared-prompts": "Time vLLM's attention with and without reading a prompt once for its group (GPU).",
    "update": "Time and profile the trainer's update alone, on long prompts (GPU).",
    "accuracy": "Measure GSM8K accuracy before and after training (GPU).",
    "large-dataset": "Time validation and a worker's restart on millions of rows (CPU).",
    "start": "Time a three-step run, most of which is starting (CPU).",
    "nccl-sync": "Time an NCCL weight sync against vLLM's own sender (GPU).",
    "proof": "Time a sync's proof against plain sums (GPU).",
    "rank-memory": "Compare the memory estimate for one rank of many with its real peak (GPU).",
    "architectures": "Train a tiny model of every causal architecture, and check each result (CPU).",
    "vllm-names": "Check for every architecture that vLLM takes and proves the trainer's tensors (vLLM).",
    "programs": "Measure what a worker adds to the calls of 512 programs at once (CPU).",
    "sandbox": "Count the short programs that the sandbox runs in a second (CPU).",
    "coordinator": "Measure the rollout API's throughput, memory and disk use (CPU).",
    "operator-scale": "Measure how the operator copes with hundreds of runs (cluster).",
    "stragglers": "Compare replacing slow groups with waiting for them (CPU).",
    "overlap": "Measure how well rewards and the reference model overlap (CPU).",
    "rounding": "Measure how far bf16 rounding moves a model's logprobs (CPU).",
    "routing": "Measure the logprob gap of a mixture of experts with and without replay (CPU).",
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Run one benchmark. `python -m benchmarks NAME --help` describes it and its options.",
        usage="%(prog)s NAME [options]",
        epilog="benchmarks:\n" + "\n".join(f"  {name:16}{line}" for name, line in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", metavar="NAME", choices=BENCHMARKS, help="one of the benchmarks below")
    name = parser.parse_args(arguments[:1]).name
    try:
        benchmark = importlib.import_module(f"benchmarks.{name.replace('-', '_')}")
    except ModuleNotFoundError as error:
        raise SystemExit(f"{name} needs the module {error.name}, which is not installed") from error
    options = argparse.ArgumentParser(prog=f"{parser.prog} {name}", description=benchmark.__doc__)
    benchmark.add_options(options)
    benchmark.run(options.parse_args(arguments[1:]))


if __name__ == "__main__":
    main(sys.argv[1:])
