"""Lets vLLM's worker record the experts of a step's ordinary tokens all at once, and send them as one array.

vLLM makes, stores and pickles an array for each token. With a small model that takes longer than the GPU's work. It
still handles prompts, and each token that begins or ends a block of its store.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Commit = Callable[[Any, Any], dict[str, Any]]
"""The method that takes vLLM's `PendingAuxOutput` of a step, and returns each request's new experts."""


class Rows(NamedTuple):
    """This stands in for vLLM's `AuxRequestOutput`."""

    token_start: int
    rows: np.ndarray


class StepRouting(dict[str, Any]):
    """A step's experts by request. Those of an ordinary token are cut out only when the scheduler asks for them."""

    ordinary: dict[str, tuple[int, int]]
    """For each such token's request, the token's position in its sequence and its row in `rows`."""
    rows: np.ndarray

    def __contains__(self, name: object) -> bool:
        return name in self.ordinary or super().__contains__(name)

    def __missing__(self, name: str) -> Rows:
        position, row = self.ordinary[name]
        return Rows(position, self.rows[row : row + 1])


def install() -> None:
    from vllm.distributed.aux_output_connector import worker

    # vLLM 0.36 has moved the method into this subclass.
    owner = getattr(worker, "InlineAuxOutputWorkerConnector", worker.AuxOutputWorkerConnector)
    owner._commit_output = all_at_once(owner._commit_output)


def all_at_once(commit: Commit) -> Commit:
    def commit_output(connector: Any, step: Any) -> StepRouting:
        buffer, found = connector._buffer, StepRouting()
        starts, sizes = step.query_start_loc[:-1], np.diff(step.query_start_loc)
        offsets = step.token_starts % buffer.block_size
        ordinary = (sizes == 1) & (step.num_sampled == 1) & (step.num_rejected == 0)
        ordinary &= offsets + 1 < buffer.block_size
        found.ordinary, found.rows, slots = {}, step.routed_experts, []
        columns = (np.flatnonzero(ordinary), step.token_starts[ordinary], starts[ordinary])
        for index, position, row in zip(*(each.tolist() for each in columns), strict=True):
            name = step.request_ids[index]
            state, tail = connector._requests[name], buffer._requests.get(name)
            if (
                tail
                and state.capture_cursor == state.emit_cursor == tail.block_start + tail.length == position
            ):
                # These and the copy below are all the changes that vLLM itself would make for this token.
                state.capture_cursor = state.scheduled_cursor = state.emit_cursor = position + 1
                tail.length += 1
                slots.append(tail.slot)
                found.ordinary[name] = position, row
            else:
                ordinary[index] = False
        buffer._rows[slots, offsets[ordinary]] = step.routed_experts[starts[ordinary]]
        if (rest := ~ordinary).any():
            others = dataclasses.replace(
                step,
                request_ids=[step.request_ids[index] for index in np.flatnonzero(rest)],
                query_start_loc=np.append(0, sizes[rest].cumsum()),
                routed_experts=step.routed_experts[rest.repeat(sizes)],
                **{
                    name: getattr(step, name)[rest]
                    for name in ("token_starts", "num_sampled", "num_rejected")
                },
            )
            found.update(commit(connector, others))
        return found

    return commit_output
