"""Keeps every live replica on the trainer's weights, and publishes a version only once it is proved."""

import contextlib
import functools
import logging
import math
import time
from dataclasses import dataclass

from prometheus_client import Counter, Gauge, Histogram

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Completion, Peer, Version
from grpo.clients.replica import Generation, ReplicaControl
from grpo.clients.rollout import RolloutClient
from grpo.plumbing.errors import FatalError
from grpo.plumbing.http.connection import Unreachable
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import OURS
from grpo.plumbing.waiting import Deadline
from grpo.sync import proof
from grpo.sync.broadcast import Interrupted
from grpo.sync.link import LinkOptions
from grpo.sync.registry import LINKS
from grpo.sync.transfer import Transfer, Weights

_seconds = Histogram(
    "grpo_sync_seconds",
    "A replica's sync, with its proof",
    ["mode"],
    buckets=[0.01 * 2**n for n in range(16)],
    registry=OURS,
)
_bytes = Counter("grpo_sync_bytes", "Weights sent to replicas", ["mode"], registry=OURS)
_failed_proofs = Counter(
    "grpo_sync_failed_proofs", "Syncs after which a replica held other weights", registry=OURS
)
_versions = Gauge(
    "grpo_replica_version", "The step whose weights a replica has proved", ["replica"], registry=OURS
)

log = logging.getLogger(__name__)


@dataclass
class ReplicaState:
    peer: Peer
    control: ReplicaControl
    version: Version | None = None


class SyncedReplicas:
    def __init__(
        self, settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat, weights: Weights
    ) -> None:
        self._settings, self._rollout, self._heartbeat, self._weights = settings, rollout, heartbeat, weights
        plan, inference = settings.plan, settings.spec.inference
        options = LinkOptions(settings.spec, plan.engine, inference.gpus * inference.data_parallel)
        self._link = LINKS[plan.sync_mode](options)
        self._replicas: dict[str, ReplicaState] = {}
        self._dismissed: dict[str, str] = {}
        self._published: tuple[Version, list[str]] | None = None
        self._fingerprints: proof.Fingerprints = {}
        self._changed: dict[Version, int] = {}
        self.pause_seconds = 0.0
        """The longest time that any replica was paused during the last sync."""

    def sync(self, version: Version, at_least: int = 1) -> float:
        """Sync the replicas that lack `version`, which must be the trainer's present weights.

        Returns the seconds that this took, without the wait for replicas to come up.
        """
        deadline = Deadline("an inference replica")
        while True:
            started = time.monotonic()
            self._sync_all(version)
            if len(self._replicas) >= at_least:
                return time.monotonic() - started
            deadline.check(pause=0.2)

    def publish(self, version: Version) -> float:
        """Sync the replicas, and tell the rollout API which of them hold `version`.

        When nothing has changed this costs one request, so the trainer also calls it while it waits for a batch, in
        order to sync replicas that have just started.
        """
        seconds = self.sync(version)
        if (version, holders := sorted(self._replicas)) != self._published:
            self._rollout.publish(version, holders)
            self._published = (version, holders)
        return seconds

    def make_way(self) -> None:
        """With `weightSync.sleep` or `pause`, stop each replica until its next sync, so that the trainer can work."""
        settings = self._settings.spec.weight_sync
        for state in self._replicas.values():
            if settings.sleep:
                self._heartbeat.call_while_alive(state.peer.url, state.control.sleep)
            elif settings.pause:
                with contextlib.suppress(Unreachable):  # The sync goes on without a replica that has gone.
                    self._heartbeat.call_while_alive(state.peer.url, state.control.pause)

    def changed_tensors(self, version: Version) -> int | None:
        """Count the tensors that differ from the previous version's. Both versions must have been synced."""
        return self._changed.get(version)

    def sample_each(self, request: Generation) -> dict[str, list[Completion]]:
        by_name = self._settings.plan.sync.sends_adapter
        return {
            state.control.name: self._heartbeat.call_while_alive(
                state.peer.url,
                functools.partial(state.control.generate, request, state.version if by_name else None),
            )
            for state in self._replicas.values()
        }

    def _sync_all(self, version: Version) -> None:
        self._follow_roster(version.attempt)
        failed_proofs: set[ReplicaControl] = set()
        while behind := {each.control: each for each in self._replicas.values() if each.version != version}:
            with contextlib.suppress(Interrupted):
                for replica, mismatch in self._send_and_prove(version, behind).items():
                    _failed_proofs.inc()
                    log.warning("after a sync of %s, %s", replica.name, mismatch)
                    if replica in failed_proofs:
                        raise FatalError(
                            f"{replica.name} failed the proof of version {version.step} twice: {mismatch}"
                        )
                    failed_proofs.add(replica)

    def _follow_roster(self, attempt: int) -> None:
        for peer in self._rollout.roster().replicas:
            if peer.id in self._dismissed:
                self._rollout.dismiss(attempt, peer, self._dismissed[peer.id])
            elif peer.id not in self._replicas:
                for replaced in [each for each in self._replicas.values() if each.peer.url == peer.url]:
                    self._remove(replaced)
                self._replicas[peer.id] = ReplicaState(
                    peer, ReplicaControl(peer.url, self._settings.token, attempt)
                )

    def _send_and_prove(
        self, version: Version, states: dict[ReplicaControl, ReplicaState]
    ) -> dict[ReplicaControl, str]:
        """Sync the replicas together. Those whose proof fails stay paused, and are returned with the difference."""

        def drop(replica: ReplicaControl, error: BaseException) -> None:
            self._drop(states[replica], f"the sync of version {version.step} failed: {error}")

        link, plan, started = self._link, self._settings.plan, time.monotonic()
        transfer = Transfer(version, self._weights, list(states), self._heartbeat.call_while_alive, drop)
        link.prepare(transfer)
        paused_at = time.monotonic()
        if not transfer.each(ReplicaControl.pause):
            return {}
        link.send(transfer)
        expected = transfer.fingerprints()
        size = plan.dtype_bytes * sum(math.prod(shape) for shape, _ in expected.values())
        _bytes.labels(plan.sync_mode).inc(size * len(transfer.replicas))
        self._note_changes(version, expected)

        mismatches = transfer.each(lambda replica: self._prove_and_resume(replica, version, expected))
        self.pause_seconds = max(self.pause_seconds, time.monotonic() - paused_at)
        for replica in (replica for replica, mismatch in mismatches.items() if not mismatch):
            states[replica].version = version
            _seconds.labels(plan.sync_mode).observe(time.monotonic() - started)
            _versions.labels(replica.url).set(version.step)
        return {replica: mismatch for replica, mismatch in mismatches.items() if mismatch}

    def _prove_and_resume(
        self, replica: ReplicaControl, version: Version, expected: proof.Fingerprints
    ) -> str | None:
        inference, aliases = self._settings.spec.inference, self._weights.aliases
        wholes = {}
        if inference.gpus > 1:
            wholes = {name: expected[aliases.get(name, name)][0] for name in (*expected, *aliases)}
        workers = replica.call_workers(self._link.proof_method, wholes=wholes)
        if not (mismatch := proof.first_mismatch(expected, aliases, workers, inference.data_parallel)):
            self._link.resume(replica, version)
        return mismatch

    def _note_changes(self, version: Version, fingerprints: proof.Fingerprints) -> None:
        if version not in self._changed:
            changed = sum(self._fingerprints.get(name) != each for name, each in fingerprints.items())
            self._changed, self._fingerprints, self.pause_seconds = {version: changed}, fingerprints, 0.0

    def _drop(self, state: ReplicaState, reason: str) -> None:
        """Stop using a replica until it restarts, because part of the failed transfer may still reach it."""
        log.warning("going on without %s: %s", state.control.name, reason)
        self._remove(state)
        _versions.remove(state.peer.url)
        self._dismissed[state.peer.id] = reason

    def _remove(self, state: ReplicaState) -> None:
        state.control.close()
        self._link.forget(state.control)
        del self._replicas[state.peer.id]
