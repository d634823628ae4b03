"""Puts all of vLLM's tensor-parallel workers on the first GPU, for `--worker-cls`."""

import os

from vllm.v1.worker import gpu_worker


class Worker(gpu_worker.Worker):
    def init_device(self):
        # NCCL takes two ranks on one GPU only from what it believes are two machines.
        os.environ["NCCL_HOSTID"] = f"worker-{self.rank}"
        os.environ |= {"VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"}
        self.local_rank = 0
        super().init_device()
