"""Fits the sampler of a vLLM worker to a run's requests. Neither change alters what is sampled."""

from typing import Any

LOGITS_AT_ONCE = 8192


def install() -> None:
    from vllm import SamplingParams
    from vllm.v1.worker.gpu.sample import logprob

    # vLLM would compile its kernels for top-k, top-p and penalties as it starts, and no run asks for those.
    SamplingParams.for_sampler_warmup = staticmethod(lambda: SamplingParams(temperature=0.9, logprobs=0))
    if kernel := getattr(logprob, "_topk_log_softmax_kernel", None):
        logprob._topk_log_softmax_kernel = WiderBlocks(kernel)


class WiderBlocks:
    """Launches the kernel for logprobs with larger blocks. It walks each row alone, however few rows there are."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def __getitem__(self, grid: Any) -> Any:
        def launch(*arguments: Any, **named: Any) -> Any:
            wider = {"BLOCK_SIZE": LOGITS_AT_ONCE, "num_warps": 8} if "BLOCK_SIZE" in named else {}
            return self._kernel[grid](*arguments, **named | wider)

        return launch
