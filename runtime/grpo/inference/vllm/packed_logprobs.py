"""Has vLLM's HTTP front end answer with a sample's logprobs as one packed array.

vLLM writes an object for each token. A batch's samples mostly end together, and the trainer waits while it does so.
"""

import base64
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from grpo.clients.messages import MIN_LOGPROB

Render = Callable[..., Awaitable[list[bytes] | None]]
"""vLLM's function that takes a sample's tokens and `FlatLogprobs`, and returns the parts of their JSON."""


def install() -> None:
    from vllm.entrypoints.scale_out.token_in_token_out import serving

    if own := getattr(serving, "render_tokens_logprobs", None):
        serving.render_tokens_logprobs = packing(own)


def packing(own: Render) -> Render:
    async def render(token_ids: Sequence[int], logprobs: Any, *others: Any) -> list[bytes] | None:
        rows = logprobs.rows()
        # vLLM still answers if other tokens' logprobs were asked for, or if it must clamp a value.
        if rows and np.array_equal(rows[0].ravel(), token_ids) and (rows[1] >= MIN_LOGPROB).all():
            return [b'{"packed":"%b"}' % base64.b64encode(rows[1].astype(np.float32).tobytes())]
        return await own(token_ids, logprobs, *others)

    return render
