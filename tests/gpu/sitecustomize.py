"""With `$OWN_CARD`, a replica is not told that it shares its GPU, so that vLLM sizes its own cache."""

import os

if os.environ.pop("OWN_CARD", None):
    from grpo.local import machine

    def uncrowded(*arguments, gpu_variables=machine.gpu_variables):
        pods = gpu_variables(*arguments)
        for variables in pods.values():
            del variables["GRPO_CROWDED"]
        return pods

    machine.gpu_variables = uncrowded
