"""Runs a model's vision tower once for each image, and gives its decoder the result in place of the image's tokens.

The model's own forward pass would encode an image again for each sample, and would take a token that the model has
sampled for a part of an image. The start-up check compares the two.
"""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from grpo.images.pictures import opened
from grpo.models.pretrained import Pretrained
from grpo.models.vision.families import Sight
from grpo.plumbing.waiting import in_thread

KEPT_IMAGES = 32
"""A frozen tower's results are kept for this many images, since a group may lie in several micro-batches."""
AHEAD = 6
"""So many images are turned into pixels at once, in threads."""


class Seen(NamedTuple):
    """What the images give the tokens of a batch."""

    features: Tensor
    """This has the shape [levels, rows, width]. Qwen3-VL adds the further levels to its first layers' outputs."""
    rows: Tensor
    """For each token, its row of the features, or -1."""


def tower_parameters(model: Any) -> list[torch.nn.Parameter]:
    text = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    return [each for each in model.base_model.parameters() if each not in text]


class Tower:
    def __init__(self, model: Any, source: Pretrained) -> None:
        assert source.images
        self._model, self.sight, self._trained = model, Sight(source), source.images.train_tower
        self.source, self._processor = source, self.sight.pixel_processor()
        self.recomputes = False
        """Whether a trained tower runs again in the backward pass, instead of keeping its activations."""
        self._frozen = functools.lru_cache(KEPT_IMAGES)(torch.no_grad()(self._encode))
        self._expected: list[bytes] = []
        self._processing = functools.lru_cache(2 * AHEAD)(
            lambda content: in_thread(lambda: self._process(content))
        )

    def expect(self, contents: Iterable[bytes]) -> None:
        """Say which images come next, so that several are processed at once. A GPU would otherwise wait for each."""
        self._expected = list(dict.fromkeys(contents))

    def pixels(self, content: bytes) -> dict[str, Tensor]:
        own = self._processing(content)
        if content in self._expected:
            for each in self._expected[self._expected.index(content) :][:AHEAD]:
                self._processing(each)
        processed = own.result()
        taken = inspect.signature(self._model.base_model.get_image_features).parameters
        return {name: each.to(self._model.device) for name, each in processed.items() if name in taken}

    def see(self, ids: Tensor, images: Sequence[tuple[bytes, np.ndarray]]) -> Seen | None:
        """Each of `images` has a picture, and the places of its tokens in the flattened `ids`."""
        if not images:
            return None
        rows, starts, encoded = torch.full_like(ids, -1), dict[bytes, range](), list[Tensor]()
        is_slot = (ids.flatten() == self._model.config.image_token_id).cpu().numpy()
        for content, places in images:
            if content not in starts:
                first = sum(each.shape[1] for each in encoded)
                encoded.append(self._features(content))
                starts[content] = range(first, first + encoded[-1].shape[1])
            own = starts[content]
            if len(slots := places[is_slot[places]]) != len(own):
                raise ValueError(f"an image has {len(slots)} tokens, and the vision tower gives {len(own)}")
            rows.view(-1)[torch.as_tensor(slots, device=ids.device)] = torch.arange(
                own.start, own.stop, device=ids.device
            )
        return Seen(torch.cat(encoded, 1), rows)

    def decode(self, input_ids: Tensor, seen: Seen | None, **inputs: Any) -> Any:
        """Return the decoder's output for a batch of rows."""
        model, decoder = self._model, self._model.get_decoder()
        embeddings = model.get_input_embeddings()(
            input_ids.masked_fill(seen.rows >= 0, 0) if seen else input_ids
        )
        if self._trained and torch.is_grad_enabled():
            # FSDP needs a gradient for the same tensors on all ranks, also on one that has no image.
            used = sum(each.flatten()[0] for each in tower_parameters(model))
            embeddings = embeddings + 0 * used
        if seen:
            slots = seen.rows >= 0
            first, *deeper = seen.features[:, seen.rows[slots]].to(embeddings.dtype)
            embeddings = embeddings.masked_scatter(slots[..., None], first)
            if deeper:
                inputs |= {"visual_pos_masks": slots, "deepstack_visual_embeds": deeper}
            if self.sight.family.bidirectional:  # The whole model makes the mask for that.
                decoder, inputs["token_type_ids"] = model.base_model, slots.long()
        return decoder(inputs_embeds=embeddings, **inputs)

    def _process(self, content: bytes) -> Any:
        return self._processor(images=[opened(content)], return_tensors="pt")

    def _features(self, content: bytes) -> Tensor:
        if not self._trained:
            return self._frozen(content)
        features: Tensor = (
            checkpoint(self._encode, content, use_reentrant=False)
            if self.recomputes
            else self._encode(content)
        )
        return features

    def _encode(self, content: bytes) -> Tensor:
        output = self._model.base_model.get_image_features(**self.pixels(content), return_dict=True)
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        # A level is a tensor, or a list with one for each image, and either way its rows are the tokens.
        return torch.stack(
            [torch.cat([part.reshape(-1, part.shape[-1]) for part in each]) for each in levels]
        )
