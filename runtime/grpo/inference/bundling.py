"""Has vLLM's engine hand tokens to its HTTP front end in bundles, not one at a time.

The front end is one Python process, and its work on each output that carries logprobs makes it slower than
the GPU. Nothing streams from a replica, so nothing is lost by waiting.
A request's first and last token are never held back, so both keep the weight version that made them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

BUNDLE_TOKENS = 64


class Bundler:
    """Works on vLLM's `EngineCoreOutput` and `Request` objects."""

    def __init__(self) -> None:
        self._held: dict[str, list[tuple[int, float, int]]] = {}
        """The token, logprob and rank of each position that a request has not sent yet."""

    def pass_on(self, outputs: list[Any], unfinished: Mapping[str, Any]) -> list[Any]:
        return [output for output in outputs if self._is_due(output, unfinished)]

    def forget_ended(self, unfinished: Mapping[str, Any]) -> None:
        for request_id in self._held.keys() - unfinished.keys():
            del self._held[request_id]

    def _is_due(self, output: Any, unfinished: Mapping[str, Any]) -> bool:
        held, rows = self._held.get(output.request_id), output.new_logprobs
        if held is None:
            request = unfinished.get(output.request_id)
            # Stop strings are found in the front end, which must then see each token as it comes.
            if (
                rows
                and request
                and request.sampling_params.logprobs == 0
                and not request.sampling_params.stop
            ):
                self._held[output.request_id] = []
            return True
        if not rows:
            return True
        for index, token in enumerate(output.new_token_ids):
            held.append((token, rows.logprobs.item(index, 0), rows.sampled_token_ranks.item(index)))
        if output.finish_reason is None and not output.events and len(held) < BUNDLE_TOKENS:
            return False
        tokens, logprobs, ranks = zip(*held, strict=True)
        held.clear()
        output.new_token_ids = list(tokens)
        output.new_logprobs = rows._replace(
            logprob_token_ids=np.array(tokens, np.int32)[:, None],
            logprobs=np.array(logprobs, np.float32)[:, None],
            sampled_token_ranks=np.array(ranks),
        )
        return True
