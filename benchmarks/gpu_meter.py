"""This module runs a training command while it watches the first GPU, and summarizes the command's steps."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import time
import timeit
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import count_steps, read_steps
from grpo.results.figures import COLD_STEPS, TRAINED_NOTHING, paces, trained_nothing
from grpo.spec.training import Training

PROFILING = "profile-*.partial"
"""A process keeps such a file until it has written its profile."""


def query_gpu(*fields: str) -> list[str]:
    """Return the first GPU's values of these nvidia-smi fields, or an empty list if there is no GPU."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip().split(", ")


def describe_cpu() -> dict[str, Any]:
    """Describe and time the CPU. Python's speed limits sampling, so machines with the same GPU can differ."""
    loop = min(timeit.repeat("sum(each * each for each in range(1_000_000))", number=1, repeat=5))
    names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {"names": sorted(set(names)), "cores": len(os.sched_getaffinity(0)), "python_loop_seconds": loop}


def kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Kill a process and all its descendants, so that the GPU is free for the next case."""
    tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for each in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    psutil.wait_procs(tree, timeout=5)


def measure(
    command: list[str], folder: Path, variables: dict[str, str], training: Training, more_steps: int = 0
) -> dict[str, Any]:
    """Run the command and return its figures. It is killed after `training.steps`, and so saves no model.

    It first takes `more_steps`, which are not measured, and goes on until its profiles are written.
    """
    step_count, started = training.steps, time.monotonic()
    memory_mib, busy_percent, first_step, done = [], [], None, 0
    with (
        (folder / "console.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=variables) as process,
    ):
        while process.poll() is None and (done < step_count + more_steps or any(folder.glob(PROFILING))):
            time.sleep(0.2)
            done = count_steps(folder)
            if done and first_step is None:
                first_step = time.monotonic() - started
            if done <= step_count and (reading := query_gpu("memory.used", "utilization.gpu")):
                memory_mib.append(int(reading[0]))
                busy_percent += [int(reading[1])] if COLD_STEPS <= done < step_count else []
        if process.poll() is None:
            kill_process_tree(process)
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    if done < step_count:
        return {"error": f"it failed; see {log.name}"}
    steps = read_steps(folder)[:step_count]
    for number, step in enumerate(steps, 1):
        if step["changed_tensors"] is None or trained_nothing(step):
            return {"error": f"step {number} {TRAINED_NOTHING}, so its speed means nothing"}
    # The batches that were sampled together with the first one say nothing about the steady pace either.
    if not (steady := paces(steps[max(COLD_STEPS, training.max_staleness + 1) :], training.max_staleness)):
        return {"error": "it has no steady step; raise --steps"}
    speeds = [each["tokens_per_second"] for each in steady]
    return {
        "tokens_per_second": {"median": statistics.median(speeds), "min": min(speeds), "max": max(speeds)},
        "steady_step_seconds": statistics.median(step["step_seconds"] for step in steady),
        "cold_step_seconds": [step["step_seconds"] for step in steps[:COLD_STEPS]],
        "seconds_to_first_step": first_step,
        "peak_gpu_gib": max(memory_mib) / 1024 if memory_mib else None,
        "gpu_idle_fraction": 1 - statistics.fmean(busy_percent) / 100 if busy_percent else None,
        "steps": steps,
    }
