"""Lists the private state of vLLM that our scheduler relies on, and checks that the installed vLLM has it."""

import operator
import pkgutil
from typing import Any

OF_SCHEDULER = """requests max_model_len hash_block_size num_lookahead_tokens aux_output_connector
    kv_cache_manager.allocate_slots kv_cache_manager.empty_kv_cache_blocks
    kv_cache_manager.coordinator.single_type_managers"""

OF_CLASSES = {
    "vllm.v1.request:Request": """status sampling_params max_tokens num_tokens num_prompt_tokens num_computed_tokens
        num_in_flight_tokens num_stale_output_tokens num_output_placeholders num_output_placeholder_steps
        append_output_token_ids""",
    "vllm.v1.request:RequestStatus": "RUNNING",
    "vllm.sampling_params:SamplingParams": """logprobs stop structured_outputs repetition_detection eos_token_id
        stop_token_ids_set""",
    "vllm.v1.core.sched.output:SchedulerOutput": "num_scheduled_tokens",
    "vllm.v1.core.single_type_kv_cache_manager:FullAttentionManager": "block_size",
    "vllm.v1.core.single_type_kv_cache_manager:MambaManager": "block_size",
    "vllm.distributed.aux_output_connector.connector:AuxOutputSchedulerConnector": "take_output",
    "vllm.v1.outputs:ModelRunnerOutput": "req_ids sampled_token_ids logprobs aux_output_connector_output",
    "vllm.v1.outputs:LogprobsLists": "logprob_token_ids logprobs sampled_token_ranks cu_num_generated_tokens",
    "vllm.v1.engine:EngineCoreOutput": "request_id new_token_ids routed_experts",
    "vllm.v1.engine:EngineCoreOutputs": "outputs",
}

LOGPROBS_IN_EITHER = {
    "vllm.v1.engine:EngineCoreOutput": "new_logprobs",
    "vllm.v1.engine:EngineCoreOutputs": "packed_logprobs",
}


def first_missing(scheduler: Any) -> str | None:
    """Name the first thing that our scheduler needs and vLLM lacks, or return None if it has them all."""
    for path in OF_SCHEDULER.split():
        try:
            operator.attrgetter(path)(scheduler)
        except AttributeError:
            return f"Scheduler.{path}"
    for owner, names in OF_CLASSES.items():
        if missing := set(names.split()) - _attributes(owner):
            return f"{owner}.{min(missing)}"
    if not any(name in _attributes(owner) for owner, name in LOGPROBS_IN_EITHER.items()):
        return " or ".join(f"{owner}.{name}" for owner, name in LOGPROBS_IN_EITHER.items())
    return None


def _attributes(owner: str) -> set[str]:
    """Return the names that a class defines, declares as fields, or uses in its constructors."""
    try:
        kind = pkgutil.resolve_name(owner)
    except (AttributeError, ImportError):
        return set()
    constructors = (getattr(each.__init__, "__code__", None) for each in kind.__mro__)
    return {*dir(kind), *(name for code in constructors if code for name in code.co_names)}
