"""The `nccl` mode broadcasts the weights: over NCCL to vLLM, and over gloo to the transformers engine."""

from grpo.sync.gloo import GlooLink
from grpo.sync.link import Link, LinkOptions


def connect(options: LinkOptions) -> Link:
    if options.engine == "transformers":
        return GlooLink(options)
    from grpo.sync.vllm_nccl import NcclLink  # This imports vLLM, which other runs need not have.

    return NcclLink(options)
