"""Says for each family which tokens stand for an image, and how its processor is bounded. It needs no PyTorch."""

import functools
import json
import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from grpo.images.album import Expansion
from grpo.models.families import PACKED_TYPES, has_vision_tower
from grpo.models.pretrained import Pretrained, cannot_load, read_config
from grpo.spec import SpecError

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")

Size = dict[str, int]


def _grid(processor: Any, config: Any, width: int, height: int) -> Expansion:
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    side, size = processor.patch_size * processor.merge_size, processor.size
    rows, columns = (
        each // side for each in smart_resize(height, width, side, size.shortest_edge, size.longest_edge)
    )
    return Expansion("<|image_pad|>" * rows * columns, columns=columns)


def _square(processor: Any, config: Any, width: int, height: int) -> Expansion:
    if getattr(processor, "do_pan_and_scan", False):
        raise ValueError("the model's processor has do_pan_and_scan, which is not supported")
    return Expansion(
        f"<start_of_image>{'<image_soft_token>' * config.mm_tokens_per_image}<end_of_image>", "\n\n"
    )


def _tiles(processor: Any, config: Any, width: int, height: int) -> Expansion:
    _, rows, columns = processor.get_number_of_image_patches(height, width, {})
    tower, edge = config.vision_config, "<fake_token_around_image>"
    tile = "<image>" * ((tower.image_size // tower.patch_size) ** 2 // config.scale_factor**2)
    lines = [
        "".join(f"{edge}<row_{row + 1}_col_{column + 1}>{tile}" for column in range(columns)) + "\n"
        for row in range(rows)
    ]
    return Expansion("".join(lines) + ("\n" if lines else "") + f"{edge}<global-img>{tile}{edge}")


def _fewer_pixels(processor: Any, max_pixels: int) -> Size:
    """This processor calls its least and its most pixels edges."""
    return {name: min(processor.size[name], max_pixels) for name in ("shortest_edge", "longest_edge")}


def _fewer_tiles(processor: Any, max_pixels: int) -> Size:
    """This processor enlarges even a small image until its longer side has this length."""
    tile = processor.max_image_size["longest_edge"]
    return {
        "longest_edge": min(processor.size["longest_edge"], tile * max(math.isqrt(max_pixels) // tile, 1))
    }


@dataclass(frozen=True)
class VisionFamily:
    processor: str
    """The module and the class of the image processor that uses Pillow, within `transformers.models`.
    In transformers 5.17, `AutoImageProcessor` finds some of these only if torchvision is installed."""
    placeholder: str
    """The token that the chat template writes for an image."""
    expansion: Callable[[Any, Any, int, int], Expansion]
    """Takes the processor, the model's config and an image's width and height."""
    bounded_size: Callable[[Any, int], Size] | None = None
    """Takes the processor and `maxPixels`, and returns the processor's new `size`."""
    bidirectional: bool = False
    """Whether an image's tokens see each other. A pack cannot express that, so such a model takes the plain path."""
    interleaved: bool | None = None
    """If positions have three axes, this says whether the axes take turns among the rotary frequencies."""


_QWEN = VisionFamily(
    "qwen2_vl.image_processing_pil_qwen2_vl:Qwen2VLImageProcessorPil", "<|image_pad|>", _grid, _fewer_pixels
)
VISION_FAMILIES = {
    "qwen2_5_vl": replace(_QWEN, interleaved=False),
    **dict.fromkeys(("qwen3_vl", "qwen3_5", "qwen3_5_moe"), replace(_QWEN, interleaved=True)),
    "gemma3": VisionFamily(
        "gemma3.image_processing_pil_gemma3:Gemma3ImageProcessorPil",
        "<start_of_image>",
        _square,
        bidirectional=True,
    ),
    "idefics3": VisionFamily(
        "idefics3.image_processing_pil_idefics3:Idefics3ImageProcessorPil", "<image>", _tiles, _fewer_tiles
    ),
    "smolvlm": VisionFamily(
        "smolvlm.image_processing_pil_smolvlm:SmolVLMImageProcessorPil", "<image>", _tiles, _fewer_tiles
    ),
}
"""The keys are the `model_type` of the whole model's config."""


_PACKED_DECODERS = PACKED_TYPES | {"qwen2_5_vl_text", "qwen3_vl_text"}


def packs_with_images(config: Any) -> bool:
    family = VISION_FAMILIES[config.model_type]
    return not family.bidirectional and config.get_text_config().model_type in _PACKED_DECODERS


def why_blind(config: Any) -> str | None:
    if not has_vision_tower(config):
        return "the model has no vision tower"
    if config.model_type not in VISION_FAMILIES:
        return (
            f"models of type {config.model_type} cannot be trained on images; the types that can are "
            f"{', '.join(VISION_FAMILIES)}; "
            'an imageField of "" leaves a column of images out'
        )
    # vLLM follows the config in these, where transformers goes by the model's type.
    if (interleaved := VISION_FAMILIES[config.model_type].interleaved) is not None:
        rope = config.get_text_config().rope_parameters
        if "mrope_section" not in rope or rope.get("mrope_interleaved", False) != interleaved:
            return (
                "vLLM would give them other positions than the trainer; the rope_parameters in the model's "
                f"config.json need an mrope_section, and an mrope_interleaved of {json.dumps(interleaved)}"
            )
    return None


class Sight:
    """How one model takes images, within the run's `maxPixels`."""

    def __init__(self, source: Pretrained) -> None:
        assert source.images
        self._source, self._config = source, read_config(source, source.field)
        if reason := why_blind(self._config):
            raise SpecError(f"{source.field}: the run has images, and {reason}")
        self.family, self.max_pixels = VISION_FAMILIES[self._config.model_type], source.images.max_pixels
        self.placeholder = self.family.placeholder

    @functools.cached_property
    def processor(self) -> Any:
        """This one counts an image's tokens. It uses Pillow, and needs neither PyTorch nor torchvision."""
        return self._load(pkgutil.resolve_name(f"transformers.models.{self.family.processor}"))

    def pixel_processor(self) -> Any:
        """Return the processor that vLLM takes, since torchvision scales to slightly other pixels than Pillow."""
        from transformers import AutoImageProcessor
        from transformers.utils import is_torchvision_available

        return self._load(AutoImageProcessor) if is_torchvision_available() else self.processor

    def _load(self, kind: Any) -> Any:
        from transformers.image_utils import SizeDict

        source = self._source
        try:
            found = kind.from_pretrained(source.name, revision=source.revision)
        except Exception as error:
            raise cannot_load(source, source.field, error) from None
        if self.max_pixels and self.family.bounded_size:
            found.size = SizeDict(**self.family.bounded_size(found, self.max_pixels))
        return found

    def expansion(self, width: int, height: int) -> Expansion:
        return self.family.expansion(self.processor, self._config, width, height)


def save_processor(source: Pretrained, folder: Path) -> None:
    """Copies the processor's settings. With `maxPixels` they are changed, so that the model sees as it was trained."""
    from transformers.utils import cached_file

    size = dict(Sight(source).processor.size) if source.images and source.images.max_pixels else None
    folder.mkdir(parents=True, exist_ok=True)
    for name in PROCESSOR_FILES:
        options = {"revision": source.revision, "_raise_exceptions_for_missing_entries": False}
        if not (file := cached_file(source.name, name, **options)):
            continue
        settings = json.loads(Path(file).read_bytes())
        own = settings if name == "preprocessor_config.json" else settings.get("image_processor")
        if size and own:
            own["size"] = size
            for older in ("min_pixels", "max_pixels"):  # These would win over the size.
                own.pop(older, None)
        (folder / name).write_text(json.dumps(settings, indent=2))
