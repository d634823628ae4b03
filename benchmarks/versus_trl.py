"""This benchmark trains a workload on the first GPU, in each of our cases and with TRL, and compares their speed.

It needs the `vllm` extra and `trl`. The workloads are in benchmarks/workloads, our cases in benchmarks/cases.yaml
and TRL's settings in benchmarks/peers.yaml. docs/performance.md has the method and the figures.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import random
import runpy
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from benchmarks.catalog import CASES, PEERS, WORKLOADS, Case
from benchmarks.common import BENCHMARKS_FOLDER, REPOSITORY, add_set_option, training_command
from benchmarks.gpu_meter import describe_cpu, measure, query_gpu
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.sizing.companions import Companions
from grpo.models.sizing.memory import GIB, Estimator
from grpo.models.sizing.shape import Shape
from grpo.outputs.folder import Outputs
from grpo.results.figures import COLD_STEPS
from grpo.spec import RunSpec, load_run
from grpo.spec.run import POLICY

CACHE_VARIABLES = ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
MODEL_FILES = ["*.json", "*.jinja", "*.safetensors"]
SPARE_BATCHES = 8
"""A run has this many steps more than are measured. Its last measured steps would otherwise sample nothing ahead."""


def pictures_in(folder: Path, count: int) -> Path:
    rows = runpy.run_path(str(REPOSITORY / "examples/shapes/shapes.py"))["rows"](seed=0, size=count)
    with (file := folder / "prompts.jsonl").open("w") as lines:
        for number, row in enumerate(rows):
            row["image"].save(path := folder / f"{number}.png")
            print(
                json.dumps({"question": "Describe this picture in detail.", "image": str(path)}), file=lines
            )
    return file


def prompts_for(args: argparse.Namespace) -> Path:
    """Return the file of prompts. A workload that asks for long ones gets questions that are joined at random."""
    workload = load_run(WORKLOADS[args.workload])
    annotations = getattr(workload.metadata, "annotations", {})
    if count := int(annotations.get("pictures", 0)):
        return pictures_in(args.output, count)
    if not (tokens := int(annotations.get("promptTokens", 0))):
        return args.data
    tokenizer, generator = AutoTokenizer.from_pretrained(args.model), random.Random(0)
    questions = [json.loads(line)["question"] + "\n" for line in args.data.read_text().splitlines()]
    encoded = tokenizer(questions, add_special_tokens=False)["input_ids"]
    with (file := args.output / "prompts.jsonl").open("w") as lines:
        for _ in range((args.steps + SPARE_BATCHES) * workload.spec.training.prompts_per_step):
            ids: list[int] = []
            while len(ids) < tokens:
                ids += generator.choice(encoded)
            print(json.dumps({"question": tokenizer.decode(ids[:tokens])}), file=lines)
    return file


def overrides_of(case: Case, prompts: Path, args: argparse.Namespace) -> list[str]:
    """List the changes to the workload's spec. Those from `--set` apply to our own cases and not to a peer."""
    given = {
        "model.name": args.model,
        "environments[0].dataset.path": str(prompts),
        "training.steps": args.steps + SPARE_BATCHES,
    }
    inputs = [f"{field}={json.dumps(value)}" for field, value in given.items()]
    own = [each.replace("=MODEL", f"={json.dumps(args.model)}") for each in case.overrides]
    return [*inputs, *own, *([] if case.is_peer else args.set)]


def estimated_gib(spec: RunSpec, folder: Path) -> float | None:
    """Estimate the GPU memory of all the run's roles together, as `grpo validate` does."""
    if not (total_mib := query_gpu("memory.total")):
        return None
    source, inputs = Pretrained(spec.model.name, None), Outputs(folder).read_record().inputs
    shape, companions = Shape.read(source, read_config(source, POLICY)), Companions.read(spec, folder, {})
    gpu_bytes = int(total_mib[0]) * 2**20
    pods = Estimator(shape, inputs.max_model_len, gpu_bytes, companions, inputs.longest_prompt).by_pod(spec)
    return sum(sum(roles.values()) for roles in pods.values()) / GIB


def input_hashes(workload: Path, model: str, data: Path) -> dict[str, str]:
    """Hash the input files. A model from the hub is downloaded here, so that no case's time includes that."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=MODEL_FILES))
    files = {f"model/{each.name}": each for pattern in MODEL_FILES for each in sorted(folder.glob(pattern))}
    hashes = {}
    for name, path in ({"workload": workload, "data": data} | files).items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def check_token_limit(case: Case, result: dict[str, Any]) -> dict[str, Any]:
    """Return the result, or an error if the case must reach its token limit and no completion did."""
    if (
        case.must_reach_token_limit
        and "steps" in result
        and not any(each["truncated_fraction"] for each in result["steps"])
    ):
        return {
            "error": "no completion reached sampling.maxTokens; this case needs a model that writes so much"
        }
    return result


def run_case(name: str, prompts: Path, args: argparse.Namespace) -> dict[str, Any]:
    case, workload, folder = CASES[name], WORKLOADS[args.workload], args.output / name
    folder.mkdir(parents=True)
    caches = (args.caches or args.output / "caches") / (case.peer if case.is_peer else "grpo")
    variables = os.environ | {each: str(caches / each.lower()) for each in CACHE_VARIABLES}
    paths = [args.checkout and not case.is_peer and args.checkout / "runtime", os.environ.get("PYTHONPATH")]
    if args.profile:
        paths.append(BENCHMARKS_FOLDER / "profiling")
        variables |= {"PROFILED_RUN": str(folder), "PROFILED_STEP": str(args.steps + 2)}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    overrides = overrides_of(case, prompts, args)
    spec = load_run(workload, overrides).spec
    command = training_command(workload, folder, overrides, case.program)
    result = {"command": command, "empty_caches": not caches.exists()}
    measured = spec.training.model_copy(update={"steps": args.steps})
    result |= check_token_limit(case, measure(command, folder, variables, measured, 2 if args.profile else 0))
    if "steps" in result and not (case.is_peer or args.checkout):
        result["estimated_gpu_gib"] = estimated_gib(spec, folder)
    return result


def full_path(text: str) -> Path:
    return Path(text).absolute()


def new_folder(text: str) -> Path:
    if (folder := full_path(text)).exists():
        raise argparse.ArgumentTypeError(f"{folder} exists already")
    return folder


def step_count(text: str) -> int:
    if (steps := int(text)) <= COLD_STEPS:
        raise argparse.ArgumentTypeError(
            f"must be over {COLD_STEPS}, the number of warm-up steps that are not timed"
        )
    return steps


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workload", choices=WORKLOADS, default="w1", help="the workload to train")
    parser.add_argument("--model", required=True, help="a hub name, or a folder's full path")
    parser.add_argument("--data", required=True, type=full_path, help="GSM8K's train.jsonl")
    parser.add_argument("--output", required=True, type=new_folder, help="a new folder")
    parser.add_argument("--steps", type=step_count, default=10, help="the training steps in each case")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=CASES,
        default=list(CASES),
        metavar="CASE",
        help="the cases to run, in order, from: %(choices)s",
    )
    parser.add_argument(
        "--caches", type=full_path, help="compile caches to use and keep; by default, new ones"
    )
    parser.add_argument(
        "--checkout",
        type=full_path,
        help="train our cases with the code in this folder, such as an earlier release's",
    )
    parser.add_argument(
        "--profile", action="store_true", help="after the measured steps, time the GPU's kernels in one more"
    )
    add_set_option(parser, "override a field of the workload's spec in our own cases, but not for TRL")


def run(args: argparse.Namespace) -> None:
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    results: dict[str, Any] = {}
    report = {
        "gpu": query_gpu("name", "driver_version"),
        "cpu": describe_cpu(),
        "versions": {
            name: installed.get(name) for name in ("torch", "transformers", "vllm", "trl", "unsloth")
        },
        "settings": vars(args),
        "sha256": input_hashes(WORKLOADS[args.workload], args.model, args.data),
        "cases": results,
    }
    args.output.mkdir(parents=True)
    prompts = prompts_for(args)
    for case in dict.fromkeys(args.only):
        results[case] = run_case(case, prompts, args)
        speeds = {
            name: each["tokens_per_second"]["median"] for name, each in results.items() if "steps" in each
        }
        for peer in {PEERS[name].peer for name in speeds.keys() & PEERS.keys()}:
            best = max(speeds.get(name, 0) for name, each in PEERS.items() if each.peer == peer)
            report[f"times_fastest_{peer}"] = {name: speed / best for name, speed in speeds.items()}
        (args.output / "report.json").write_text(json.dumps(report, indent=2, default=str))
        print(f"{case}: {results[case].get('error') or f'{speeds[case]:,.0f} tokens/s'}", flush=True)
    sys.exit(any("error" in each for each in results.values()))
