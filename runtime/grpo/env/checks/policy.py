"""What a model's config says about a run of it: what is refused, and what the user should know."""

from collections.abc import Iterator
from typing import Any

from grpo.models.experts import Experts, replayed
from grpo.models.families import PACKED_TYPES, served_from_own_folder, slides_in_every_layer, why_unsyncable
from grpo.models.vision.families import packs_with_images
from grpo.spec import RunSpec, SpecError
from grpo.spec.plan import plan
from grpo.spec.vllm_flags import OWNED_WITH_EXPERTS, OWNED_WITH_FOLDER, OWNED_WITH_WINDOW, check_extra_args


def require_fit(spec: RunSpec, config: Any, max_model_len: int) -> None:
    if reason := why_unsyncable(spec, config):
        raise SpecError(reason)
    if spec.training.lora and spec.training.lora.experts and not Experts.of(config):
        raise SpecError(f"spec.training.lora.experts: {spec.model.name} is no mixture of experts")
    if plan(spec).engine != "vllm":
        return
    # If `extraArgs` repeated a flag that this run sets, vLLM would silently drop one of the two values.
    owned = OWNED_WITH_WINDOW if slides_in_every_layer(config.get_text_config(), max_model_len) else {}
    owned = owned | (OWNED_WITH_EXPERTS if Experts.of(config) else {})
    owned = owned | (OWNED_WITH_FOLDER if served_from_own_folder(spec, config) else {})
    try:
        check_extra_args(spec.inference.extra_args, owned_flags=owned)
    except ValueError as error:
        raise SpecError(f"spec.inference.extraArgs: {error}") from None


def notes_on_training(spec: RunSpec, config: Any, with_images: bool = False) -> Iterator[str]:
    if not (
        packs_with_images(config) if with_images else config.get_text_config().model_type in PACKED_TYPES
    ):
        kind = (config if with_images else config.get_text_config()).model_type
        yield f"Models of type {kind} train by the slower plain path, on which no prompt is shared"
    if Experts.of(config) and spec.training.lora and not spec.training.lora.experts:
        yield "The experts stay as they are, unless spec.training.lora.experts is true"


def warnings_on_training(spec: RunSpec, config: Any) -> Iterator[str]:
    if Experts.of(config) and spec.algorithm.replay_routing and not replayed(spec, config):
        yield (
            f"the sampler's routing cannot be replayed in models of type {config.get_text_config().model_type}, so "
            "the trainer chooses the experts anew; spec.algorithm.replayRouting: false says that you accept this"
        )
