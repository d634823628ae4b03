"""Python loads this into each process of a case that `versus-trl --profile` runs.

Each process that uses the GPU records its kernels during step `$PROFILED_STEP`, and writes their seconds by name into
the folder `$PROFILED_RUN`.
"""

import collections
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

FOLDER, STEP = Path(os.environ["PROFILED_RUN"]), int(os.environ["PROFILED_STEP"])


def wait_for(step: int) -> None:
    while not (file := FOLDER / "metrics.jsonl").exists() or file.read_bytes().count(b"\n") < step:
        time.sleep(0.02)


def profile() -> None:
    wait_for(STEP - 3)
    if not (torch := sys.modules.get("torch")) or not torch.cuda.is_initialized():
        return
    (partial := FOLDER / f"profile-{os.getpid()}.partial").touch()  # The benchmark waits while this exists.
    try:
        if (found := record(torch))["kernels"]:
            partial.with_suffix(".json").write_text(json.dumps(found, indent=1))
    finally:
        partial.unlink()


def record(torch: Any) -> dict[str, Any]:
    wait_for(STEP - 2)
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    profiler.prepare_trace()  # This takes seconds, and so has a step to itself.
    wait_for(STEP - 1)
    profiler.start_trace()
    started = time.monotonic()
    wait_for(STEP)
    seconds, kernels = time.monotonic() - started, collections.Counter()
    profiler.stop_trace()
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() == torch.profiler.DeviceType.CUDA:
            kernels[event.name()] += event.duration_ns() / 1e9
    return {"command": sys.argv[:3], "seconds": seconds, "kernels": dict(kernels.most_common())}


def start() -> None:
    threading.Thread(target=profile, daemon=True).start()


start()
os.register_at_fork(after_in_child=start)
