"""Skips vLLM's per-token handling for ordinary tokens, and passes them to its HTTP front end in bundles.

With a small model, the Python that vLLM's scheduler and front end run for each token is slower than the GPU. No
response of a replica is streamed, so nothing is lost by waiting. vLLM still handles a request's first and last
token, so that both record the weight version that made them. It also handles one token in every `BUNDLE_TOKENS`,
and the tokens held back before that one are sent with it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

BUNDLE_TOKENS = 64

Held = tuple[int, float, int]
"""A position's token, logprob and rank."""


class _Bundle(NamedTuple):
    stop_ids: set[int]
    last_length: int
    """With this many tokens, the request is one short of its limit."""
    held: list[Held]
    """The positions that have not been sent yet."""
    routing: list[np.ndarray]
    """Their experts, if vLLM reports those."""


def _inserted(rows: Any, places: list[int], held: list[Held]) -> Any:
    """Return vLLM's `LogprobsLists` with a row for each held token, in front of the row that `places` names."""
    # `np.insert` would take twice as long, and this runs in the scheduler's loop.
    order = np.argsort([*places, *range(len(rows.logprobs))], kind="stable")

    def joined(added: tuple[Any, ...], own: np.ndarray) -> np.ndarray:
        both = np.empty((len(order), *own.shape[1:]), own.dtype)
        both[: len(added)].T[:], both[len(added) :] = added, own
        return both[order]

    tokens, logprobs, ranks = zip(*held, strict=True)
    return rows._replace(
        logprob_token_ids=joined(tokens, rows.logprob_token_ids),
        logprobs=joined(logprobs, rows.logprobs),
        sampled_token_ranks=joined(ranks, rows.sampled_token_ranks),
    )


class Bundler:
    """Holds tokens back and adds them later, using vLLM's `Request`, `ModelRunnerOutput` and `EngineCoreOutput`."""

    def __init__(
        self, unfinished: Mapping[str, Any], max_model_len: int, running: Any, routing: Any = None
    ) -> None:
        """`routing` is vLLM's `AuxOutputSchedulerConnector`, if it reports the experts of each token."""
        self._unfinished, self._max_model_len, self._running = unfinished, max_model_len, running
        self._routing = routing
        self._bundles: dict[str, _Bundle] = {}

    def hold_ordinary(self, scheduled: dict[str, int], sampled: Any) -> dict[str, int]:
        """Hold the ordinary tokens back, and return the part of `scheduled` left for vLLM's `update_from_output`."""
        rows = sampled.logprobs
        # With these counts a request may have several rows, which bundling does not handle.
        if not rows or rows.cu_num_generated_tokens is not None:
            return scheduled
        left = dict(scheduled)
        columns = (rows.logprobs[:, 0].tolist(), rows.sampled_token_ranks.tolist())
        for name, tokens, logprob, rank in zip(
            sampled.req_ids, sampled.sampled_token_ids, *columns, strict=False
        ):
            bundle, request = self._bundles.get(name), self._unfinished.get(name)
            if (
                bundle
                and request
                and scheduled[name] == len(tokens) == 1
                and request.status is self._running
                and not request.num_stale_output_tokens
                and tokens[0] not in bundle.stop_ids
                and (length := request.num_tokens) < bundle.last_length
                and length % BUNDLE_TOKENS
            ):
                # These are all the changes that vLLM itself would make for this token.
                request.append_output_token_ids(tokens[0])
                request.num_in_flight_tokens -= 1
                request.num_output_placeholders -= 1
                request.num_output_placeholder_steps -= 1
                bundle.held.append((tokens[0], logprob, rank))
                if self._routing:
                    bundle.routing.append(
                        self._routing.take_output(request, sampled.aux_output_connector_output)
                    )
                del left[name]
        return left

    def add_held(self, message: Any) -> None:
        """Put each request's held tokens in front of its output, in a message that vLLM is about to send."""
        # vLLM 0.35 gives each output its logprobs, while 0.36 packs those of the whole message together.
        if not hasattr(message, "packed_logprobs"):
            for output in message.outputs:
                if output.new_logprobs and (held := self._take_held(output)):
                    output.new_logprobs = _inserted(output.new_logprobs, [0] * len(held), held)
        elif rows := message.packed_logprobs:
            starts, places, added = [], [], list[Held]()
            for output, start in zip(message.outputs, rows.cu_num_generated_tokens, strict=True):
                starts.append(start + len(added))
                added += (held := self._take_held(output))
                places += [start] * len(held)
            if added:
                message.packed_logprobs = _inserted(rows, places, added)._replace(
                    cu_num_generated_tokens=starts
                )

    def _take_held(self, output: Any) -> list[Held]:
        """Move the held tokens into `output`, and return them with their logprobs."""
        if not output.new_token_ids:
            return []
        if (bundle := self._bundles.get(output.request_id)) is None:
            self._begin(output.request_id)
            return []
        held = bundle.held.copy()
        bundle.held.clear()
        output.new_token_ids = [*(token for token, _, _ in held), *output.new_token_ids]
        if bundle.routing:
            output.routed_experts = np.concatenate([*bundle.routing, output.routed_experts])
            bundle.routing.clear()
        return held

    def forget_ended(self) -> None:
        for name in self._bundles.keys() - self._unfinished.keys():
            del self._bundles[name]

    def _begin(self, name: str) -> None:
        if not (request := self._unfinished.get(name)):
            return
        given = request.sampling_params
        sees_each_token = given.stop or given.structured_outputs or given.repetition_detection
        if given.logprobs == 0 and not sees_each_token:
            limit = min(request.num_prompt_tokens + request.max_tokens, self._max_model_len)
            self._bundles[name] = _Bundle({given.eos_token_id, *given.stop_token_ids_set}, limit - 1, [], [])
