"""Keeps every live replica on the trainer's weights, and publishes a version only once it is proved."""

import logging
import time
from dataclasses import dataclass

from grpo.errors import FatalError, RunError
from grpo.inference.client import ReplicaControl
from grpo.rollout.client import RolloutClient
from grpo.rollout.messages import Replica, Version
from grpo.settings import Settings
from grpo.sync import proof
from grpo.sync.gloo import GlooLink
from grpo.sync.link import Link, Weights
from grpo.sync.shared import SharedLink
from grpo.waiting import Deadline

log = logging.getLogger(__name__)


@dataclass
class Member:
    control: ReplicaControl
    link: Link | None = None
    version: Version | None = None


class Fleet:
    def __init__(self, settings: Settings, rollout: RolloutClient, weights: Weights) -> None:
        self._settings, self._rollout, self._weights = settings, rollout, weights
        self._members: dict[str, Member] = {}
        self._published: tuple[Version, list[str]] | None = None

    def publish(self, version: Version) -> float:
        """Sync the replicas that lack `version`, which must be the trainer's present weights.

        With nothing new it costs one request, so the trainer also calls it while it waits, for newcomers.
        Returns the seconds that the syncs took.
        """
        deadline = Deadline("an inference replica")
        while True:
            started = time.monotonic()
            holders = self._sync_all(version)
            seconds = time.monotonic() - started
            if (version, holders) != self._published and (holders or self._published):
                self._rollout.publish(version, holders)
                self._published = (version, holders)
            if holders:
                return seconds
            deadline.check(pause=0.2)

    def _sync_all(self, version: Version) -> list[str]:
        self._members = {
            each.id: self._member(each, version) for each in self._rollout.replicas()
        } | self._members
        behind = {name: member for name, member in self._members.items() if member.version != version}
        expected = proof.fingerprints(self._weights.tensors) if behind else {}
        for name, member in behind.items():
            try:
                self._sync(member, version, expected)
            except (RunError, RuntimeError) as error:
                if member.control.is_up():
                    raise
                log.warning("going on without %s: %s", member.control.name, error)
                del self._members[name]
        return sorted(self._members)

    def _member(self, replica: Replica, version: Version) -> Member:
        return Member(ReplicaControl(replica.url, self._settings.token, version.attempt))

    def _sync(self, member: Member, version: Version, expected: proof.Fingerprints) -> None:
        replica = member.control
        replica.pause()
        member.link = member.link or self._connect(replica)
        for _ in range(2):
            member.link.send()
            mismatch = proof.first_mismatch(
                expected, self._weights.aliases, replica.call_workers("grpo_fingerprints")
            )
            if not mismatch:
                replica.resume(version)
                member.version = version
                return
            log.warning("after a sync of %s, %s", replica.name, mismatch)
        raise FatalError(f"{replica.name} failed the proof of version {version.step} twice: {mismatch}")

    def _connect(self, replica: ReplicaControl) -> Link:
        plan, inference = self._settings.plan, self._settings.spec.inference
        if plan.sync_mode == "shared":
            return SharedLink(replica, self._weights)
        if plan.engine == "transformers":
            return GlooLink(replica, self._weights)
        from grpo.sync.nccl import NcclLink  # it needs vLLM

        return NcclLink(replica, self._weights, inference.gpus * inference.data_parallel)
