"""Fits a spec to this machine: its GPUs, and what is installed."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from grpo.spec import RunSpec, SpecError
from grpo.spec.plan import Plan, Role, Variable, plan


def _torch_version() -> str | None:
    """This process does not import it."""
    return next((found.version for found in importlib.metadata.distributions(name="torch")), None)


def has_nvidia_driver() -> bool:
    """This is a quick hint of what `visible_gpus` will find."""
    return Path("/dev/nvidiactl").exists()


def visible_gpus() -> list[str]:
    """Returns the GPUs that PyTorch sees, as entries of `CUDA_VISIBLE_DEVICES`."""
    if (version := _torch_version()) is None or version.endswith("+cpu"):
        return []
    asked = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(asked, stdout=subprocess.PIPE, check=True).stdout)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(n) for n in range(count)]


def choose_gpus(option: str | None) -> list[str]:
    visible = visible_gpus()
    if option is None:
        return visible
    chosen = option.replace(",", " ").split()
    if unknown := [name for name in chosen if name not in visible]:
        raise SpecError(
            f"--gpus: there is no GPU {unknown[0]} here; PyTorch sees {', '.join(visible) or 'none'}"
        )
    return chosen


def fit(spec: RunSpec, gpus: list[str]) -> Plan:
    """Fills in `training.gpus`, and refuses a run that this machine cannot start."""
    if spec.training.gpus is None:
        spec.training.gpus = 1 if gpus or spec.inference.gpus else 0
    layout = plan(spec)
    if (needed := sum(pod.gpus for pod in layout.pods)) > len(gpus):
        fields = " and ".join(
            f"spec.{name}.gpus" for name in ("training", "inference", "scorer") if getattr(spec, name).gpus
        )
        raise SpecError(f"{fields}: the run needs {needed} GPU(s), and has {len(gpus)} here")
    if _torch_version() is None:
        raise SpecError("training needs PyTorch: install grpo-operator with its `trainer` extra")
    if layout.engine == "vllm" and importlib.util.find_spec("vllm") is None:
        raise SpecError(
            "spec.inference.engine: vLLM is not installed; install grpo-operator with its `vllm` extra, "
            "or set this to transformers"
        )
    needs_8bit = spec.training.optimizer == "adamw_8bit" and not spec.evaluate_only
    if needs_8bit and importlib.util.find_spec("bitsandbytes") is None:
        raise SpecError("spec.training.optimizer: adamw_8bit needs grpo-operator's `8bit` extra")
    return layout


def gpu_variables(layout: Plan, gpus: list[str]) -> dict[str, dict[str, str]]:
    """Returns the variables that give each pod its GPUs. The trainer takes the first, and the replicas the rest."""
    remaining = iter(gpus)
    variables = {}
    for pod in sorted(layout.pods, key=lambda pod: Role.TRAINER not in pod.roles):
        own = [next(remaining) for _ in range(pod.gpus)]
        # CUDA refuses a GPU that is listed twice. A trainer's list is first shared out among its ranks.
        listed = own if Role.TRAINER in pod.roles else dict.fromkeys(own)
        variables[pod.name] = {"CUDA_VISIBLE_DEVICES": ",".join(listed)}
        if len(set(gpus)) < len(gpus):
            # A GPU listed twice stands in for two, which NCCL allows only to what it takes for two machines.
            variables[pod.name] |= {"NCCL_HOSTID": pod.name, Variable.CROWDED: "1"}
    return variables
