"""Proves at the start that the trainer's way through a model gives an image what the model's own forward pass does."""

import inspect
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from grpo.clients.messages import Placed
from grpo.models.forward.checks import episodes_for
from grpo.models.forward.prefix_tree import Episode, Shown
from grpo.models.tokenizer import load_tokenizer
from grpo.models.vision.tower import Tower

WIDTH, HEIGHT = 150, 40


def episode_with_an_image(model: Any, tower: Tower) -> Episode:
    tokenizer = load_tokenizer(tower.source).inner
    noise = np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "PNG")
    expansion, text = (
        tower.sight.expansion(WIDTH, HEIGHT),
        episodes_for(model.config.get_text_config().vocab_size)[0],
    )
    # The model's own forward pass would take that token for a part of the image.
    prompt_ids, token_ids = (
        [each for each in own if each != model.config.image_token_id] for own in text[:2]
    )
    text = text._replace(prompt_ids=prompt_ids, token_ids=token_ids)
    ids, start = tokenizer.encode(expansion.tokens, add_special_tokens=False), len(text.prompt_ids)
    shown = Shown(Placed("", start, start + len(ids), expansion.columns), file.getvalue())
    return text._replace(prompt_ids=text.prompt_ids + ids + text.prompt_ids, images=[shown])


def own_logprobs(model: Any, tower: Tower, episode: Episode) -> Callable[[], Tensor]:
    ids = torch.tensor([episode.prompt_ids + episode.token_ids], device=model.device)
    taken, count = inspect.signature(model.forward).parameters, len(episode.token_ids)
    kinds = {
        name: (ids == model.config.image_token_id).long() for name in ("mm_token_type_ids", "token_type_ids")
    }
    inputs = tower.pixels(episode.images[0].content) | {name: kinds[name] for name in kinds if name in taken}

    def compute() -> Tensor:
        logits: Tensor = model(input_ids=ids, use_cache=False, logits_to_keep=count + 1, **inputs).logits
        return logits[0, :-1].float().log_softmax(-1).gather(1, ids[0, -count:, None])[:, 0]

    return compute
