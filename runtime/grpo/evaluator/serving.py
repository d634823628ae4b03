"""Gets the weights that are to be evaluated into every replica."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Inputs, Version
from grpo.clients.replica import ReplicaControl
from grpo.clients.rollout import RolloutClient
from grpo.data.cache import digest_of
from grpo.models.families import needs_conversion
from grpo.models.pretrained import Pretrained, locate_model, locate_policy, read_config
from grpo.models.trained.fitting import check_fit
from grpo.models.trained.kinds import START_FROM, Trained, find_trained
from grpo.plumbing.http.connection import Unreachable
from grpo.plumbing.settings import Settings
from grpo.plumbing.waiting import Deadline
from grpo.spec import RunSpec
from grpo.spec.run import POLICY

if TYPE_CHECKING:
    from grpo.sync.replicas import SyncedReplicas


def stamp_of(spec: RunSpec, base: Path, revisions: Mapping[str, str]) -> dict[str, str]:
    """Returns a value that changes when the weights do, so that two models' results are never mixed."""
    model = locate_model(spec, base, revisions)
    folders = {POLICY: Path(model.name)} if Path(model.name).is_absolute() else {}
    if spec.training.start_from:
        folders[START_FROM] = find_trained(spec.training.start_from, START_FROM, base).folder
    stamps = {POLICY: digest_of(model.revision)}
    for field, folder in folders.items():
        files = sorted(folder.glob("*.safetensors"))
        stamps[field] = digest_of(
            [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
        )
    return stamps


class Served:
    """A replica loads an ordinary model by itself. Any other weights are sent and proved, as a trainer's are."""

    def __init__(
        self, settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat, inputs: Inputs
    ) -> None:
        self._settings, self._rollout, self._heartbeat = settings, rollout, heartbeat
        self._opened: list[str] = []
        self._synced: SyncedReplicas | None = None
        model, name = locate_policy(settings.spec, settings.base, inputs), settings.spec.training.start_from
        config = read_config(model, POLICY)
        if name:
            list(check_fit(trained := find_trained(name, START_FROM, settings.base), model, config, None))
            self._synced = self._sender(trained, model)
        elif needs_conversion(config):
            self._synced = self._sender(None, model)

    def publish(self, version: Version) -> None:
        """Lets every replica that is up generate. It is called again and again, for replicas that start later."""
        if self._synced:
            self._synced.publish(version)
            return
        deadline = Deadline("an inference replica")
        while not (holders := self._open_all(version)):
            deadline.check(pause=0.2)
        if holders != self._opened:
            self._rollout.publish(version, holders)
            self._opened = holders

    def _open_all(self, version: Version) -> list[str]:
        holders = []
        for peer in self._rollout.roster().replicas:
            try:
                if peer.id not in self._opened:
                    control = ReplicaControl(peer.url, self._settings.token, version.attempt)
                    self._heartbeat.call_while_alive(peer.url, functools.partial(control.resume, version))
            except Unreachable:
                continue
            holders.append(peer.id)
        return sorted(holders)

    def _sender(self, trained: Trained | None, base: Pretrained) -> "SyncedReplicas":
        import torch

        from grpo.models import text_model
        from grpo.models.tensors.names import aliases_of
        from grpo.models.trained.weights import merged
        from grpo.sync.replicas import SyncedReplicas
        from grpo.sync.transfer import Weights

        dtype = getattr(torch, self._settings.plan.dtype)
        if trained:
            model, tensors = merged(trained, base, dtype)
        else:
            model = text_model.load(base, dtype)
            tensors = {name: each.data for name, each in model.named_parameters()}
        return SyncedReplicas(
            self._settings, self._rollout, self._heartbeat, Weights(tensors, aliases_of(model))
        )
