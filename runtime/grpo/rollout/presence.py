"""Tracks which roles have sent a heartbeat lately. It is not stored, since heartbeats refill it within seconds."""

from grpo.clients.messages import Beat, Peer, Roster
from grpo.spec.plan import Role


class Presence:
    def __init__(self, silence_seconds: float) -> None:
        self._silence = silence_seconds
        self._heard: dict[str, tuple[float, Beat]] = {}

    def note(self, beat: Beat, now: float) -> bool:
        """Records a heartbeat, and returns whether its sender is new or has made progress since its last one.

        The sender replaces any earlier server at its address.
        """
        news = beat.id not in self._heard or self._heard[beat.id][1].progress != beat.progress
        self._heard = {
            name: (then, other)
            for name, (then, other) in self._heard.items()
            if now - then < self._silence and (name == beat.id or beat.url is None or other.url != beat.url)
        }
        self._heard[beat.id] = (now, beat)
        return news

    def alive(self, now: float, *roles: Role) -> list[Beat]:
        """Returns the latest heartbeat of each live process of these roles, in the order of their arrival."""
        return [
            beat for then, beat in self._heard.values() if now - then < self._silence and beat.role in roles
        ]

    def roster(self, now: float) -> Roster:
        def serving(role: Role) -> list[Peer]:
            return [Peer(id=beat.id, url=beat.url) for beat in self.alive(now, role) if beat.url]

        scorer, leader = (
            peers[-1].url if peers else None for peers in map(serving, (Role.SCORER, Role.TRAINER))
        )
        progress = sum(beat.progress for beat in self.alive(now, *Role))
        return Roster(replicas=serving(Role.INFERENCE), scorer=scorer, leader=leader, progress=progress)
