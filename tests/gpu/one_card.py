"""Puts all of vLLM's tensor- and data-parallel workers on the first GPU, for `--worker-cls`."""

import contextlib
import os
from pathlib import Path

from vllm.v1.worker import gpu_worker


class Worker(gpu_worker.Worker):
    def init_device(self):
        # NCCL takes two ranks on one GPU only from what it believes are two machines.
        os.environ["NCCL_HOSTID"] = f"worker-{os.getpid()}"
        os.environ |= {"VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"}
        self.local_rank = -self.parallel_config.get_local_gpu_index(0)
        super().init_device()

    def update_weights(self, update_info):
        """The first worker to find the file `$FAULT` sends the signal in it, to the process in it or else itself."""
        with contextlib.suppress(KeyError, FileNotFoundError):
            taken = Path(os.environ["FAULT"]).rename(f"{os.environ['FAULT']}.taken")
            number, pid = map(int, taken.read_text().split())
            os.kill(pid or os.getpid(), number)
        super().update_weights(update_info)
