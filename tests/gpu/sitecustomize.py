"""Changes a run's processes for the tests beside this file.

With `$OWN_CARD`, a replica is not told that it shares its GPU, so that vLLM sizes its own cache.
With `$VLLM_ON_CPU`, a run without GPUs samples with vLLM.
"""

import dataclasses
import importlib
import os

if os.environ.pop("OWN_CARD", None):
    from grpo.local import machine

    def uncrowded(*arguments, gpu_variables=machine.gpu_variables):
        pods = gpu_variables(*arguments)
        for variables in pods.values():
            del variables["GRPO_CROWDED"]
        return pods

    machine.gpu_variables = uncrowded

if os.environ.get("VLLM_ON_CPU"):
    planning = importlib.import_module("grpo.spec.plan")
    planning.plan = lambda spec, plan=planning.plan: dataclasses.replace(plan(spec), engine="vllm")
