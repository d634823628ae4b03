"""Runs the sync check against a user's own vLLM server, and then gives the server its weights back."""

import contextlib
import dataclasses
import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from grpo.clients.messages import Completion, Progress, Version
from grpo.clients.replica import Generation
from grpo.clients.stock_replica import StockServer
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tensors.vllm_names import as_vllm_stores
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import FatalError
from grpo.plumbing.http.connection import Refused
from grpo.spec import RunSpec
from grpo.spec.plan import plan
from grpo.spec.sync_modes import SyncMode
from grpo.sync.link import Link, LinkOptions
from grpo.sync.registry import LINKS
from grpo.sync.transfer import Transfer, Weights
from grpo.trainer.checks import sync_check
from grpo.trainer.learning.gathering import for_vllm, weights_of
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import RankGroup


class SingleServer:
    """Lets the sync check use one server in place of a run's `SyncedReplicas`."""

    def __init__(
        self,
        server: StockServer,
        link: Link,
        weights: Weights,
        first_differing: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._server, self._link, self._weights, self._first_differing = (
            server,
            link,
            weights,
            first_differing,
        )
        self._adapter: Version | None = None

    def sync(self, version: Version, at_least: int = 1) -> float:
        """Sync the server and return the seconds taken. They omit the proof, which is far slower than in a run."""
        started, transfer = time.monotonic(), Transfer(version, self._weights, [self._server])
        self._link.prepare(transfer)
        self._server.pause()
        try:
            self._link.send(transfer)
        finally:
            self._link.resume(self._server, version)
        seconds = time.monotonic() - started
        if name := self._first_differing():
            raise FatalError(f"after a sync, the tensor {name} of {self._server.name} is not the trainer's")
        self._adapter = version if version in self._link.adapters(self._server) else None
        return seconds

    def make_way(self) -> None:
        """Do nothing, since a user's server is never put to sleep."""

    def sample_each(self, request: Generation) -> dict[str, list[Completion]]:
        return {self._server.name: self._server.generate(request, self._adapter)}


def run(
    spec: RunSpec,
    mode: SyncMode,
    source: Pretrained,
    server: StockServer,
    outputs: Outputs,
    report: Callable[[Progress], None],
) -> str:
    assert spec.check_sync
    # The temperature is 1 because a server may report its logprobs from before the temperature is applied.
    spec.sampling.temperature = 1
    spec.algorithm.replay_routing = False  # A user's server need not report its experts.
    layout = dataclasses.replace(plan(spec), dtype="float32" if spec.model.dtype == "float32" else "bfloat16")
    rank_group = RankGroup(
        Learner(spec, layout, source, Ranks(torch.device("cuda" if torch.cuda.is_available() else "cpu")))
    )
    # The attempt is random because it is part of an adapter's name, which the server must not have yet.
    attempt = secrets.randbelow(10**9)
    prepare_server = _with_adapters if mode.sends_adapter else _with_other_weights
    with prepare_server(spec, mode, server, rank_group) as single:
        check = sync_check.SyncCheck(spec, rank_group, single, attempt, server.model["max_model_len"])
        message = sync_check.run(check, spec.check_sync.rounds, outputs, report)
    return f"{message}; {server.name} is as it was"


@contextlib.contextmanager
def _with_adapters(
    spec: RunSpec, mode: SyncMode, server: StockServer, rank_group: RankGroup
) -> Iterator[SingleServer]:
    link = _connect(spec, mode, server)
    try:
        yield SingleServer(server, link, weights_of(rank_group, "scaled"))
    finally:
        for version in link.adapters(server):
            server.unload_adapter(version)


@contextlib.contextmanager
def _with_other_weights(
    spec: RunSpec, mode: SyncMode, server: StockServer, rank_group: RankGroup
) -> Iterator[SingleServer]:
    weights, before = for_vllm(rank_group, weights_of(rank_group, "merged")), server.digests()
    config = rank_group.learner.policy.model.config
    if name := first_differing_tensor(before, weights, config):
        raise FatalError(
            f"{server.name} is left alone, since its weights could not be put back: its tensor {name} is not "
            f"that of spec.model.name in {str(rank_group.learner.exported.dtype).removeprefix('torch.')}"
        )
    link = _connect(spec, mode, server)
    try:
        yield SingleServer(
            server, link, weights, lambda: first_differing_tensor(server.digests(), weights, config)
        )
    finally:
        _restore(mode, server, SingleServer(server, link, weights), before)


def _connect(spec: RunSpec, mode: SyncMode, server: StockServer) -> Link:
    return LINKS[mode.name](LinkOptions(spec, "vllm", server.workers))


def _restore(
    mode: SyncMode, server: StockServer, single: SingleServer, before: Mapping[tuple[str, int, int], str]
) -> None:
    if mode.reloads_from_folder:
        # After a reload, vLLM treats that folder as its model's, so the server's original folder is tried first.
        server.pause()
        with contextlib.suppress(Refused):
            server.reload_from(server.model["root"])
        server.resume(Version(0, 0))
    if server.digests() != before:
        single.sync(Version(0, 0))
        if server.digests() != before:
            raise FatalError(f"{server.name} did not take its weights back; restart it")
    if mode.vllm_transfer_backend:
        server.leave_weight_transfer()


def first_differing_tensor(
    digests: Mapping[tuple[str, int, int], str], weights: Weights, config: Any
) -> str | None:
    """Return the name of the first of vLLM's tensors that does not match the trainer's bit for bit, if any."""

    def find(name: str) -> Tensor | None:
        return weights.tensors.get(weights.aliases.get(name, name))

    ranks = 1 + max(rank for _, _, rank in digests)
    for (name, _, rank), digest in digests.items():
        expected = as_vllm_stores(name, find, config, rank, ranks)
        # vLLM keeps a few tensors in fp32, whatever the model's dtype is.
        if expected is None or all(
            _digest(expected.to(each)) != digest for each in (expected.dtype, torch.float32)
        ):
            return name
    return None


def _digest(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.cpu().contiguous().view(torch.uint8).numpy().data).hexdigest()
