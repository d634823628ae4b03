"""The flags of `vllm serve` that a run depends on, and so keeps out of `inference.extraArgs`."""

_OURS = "a run depends on its own value"

OWNED = {
    "--model": "set model.name",
    "--revision": "set model.revision",
    "--max-model-len": "set inference.maxModelLen",
    "--tensor-parallel-size": "set inference.gpus",
    "-tp": "set inference.gpus",
    "--data-parallel-size": "set inference.dataParallel",
    "-dp": "set inference.dataParallel",
    "--gpu-memory-utilization": "set inference.gpuMemoryUtilization",
    "--kv-cache-memory-bytes": "set inference.gpuMemoryUtilization",
    "--enable-sleep-mode": "set weightSync.sleep",
    "--pipeline-parallel-size": "pipeline parallelism is not supported",
    "-pp": "pipeline parallelism is not supported",
    **dict.fromkeys(
        """
        --host --port --uds --api-key --api-server-count --config --dtype --logprobs-mode --max-num-seqs
        --enable-scale-out --middleware --worker-extension-cls --scheduler-cls --async-scheduling
        --weight-transfer-config --enable-lora --max-loras --max-cpu-loras --max-lora-rank
        --disable-uvicorn-access-log
        """.split(),  # noqa: SIM905
        _OURS,
    ),
}
OWNED_WITH_WINDOW = dict.fromkeys(["--compilation-config", "-cc"], "the model's sliding window needs ours")
OWNED_WITH_EXPERTS = {
    "--moe-backend": "other kernels rearrange the experts' weights, which a sync must reach",
    **dict.fromkeys(["--enable-expert-parallel", "-ep"], "expert parallelism is not supported"),
}
OWNED_WITH_FOLDER = {"--load-format": "vLLM is given a folder that the run writes"}


def spelling_in(argument: str, flag: str) -> str | None:
    """Returns the argument's name if vLLM reads it as `flag`: with underscores, a dotted key, negated, or shortened."""
    name = argument.split()[0].partition("=")[0] if argument.strip() else ""
    given = name.partition(".")[0].replace("_", "-").replace("--no-", "--", 1)
    cut_short = len(given) > 2 and given.startswith("--") and flag.startswith(given)
    return name if given == flag or cut_short else None


def check_extra_args(arguments: list[str], *, owned_flags: dict[str, str] = OWNED) -> list[str]:
    for argument in arguments:
        for owned, advice in owned_flags.items():
            if name := spelling_in(argument, owned):
                raise ValueError(f"{name} cannot be passed: {advice}")
    return arguments
