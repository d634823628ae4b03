"""The durable record of a run's work: every task, its lease, and the group that settled it.

A slot of a batch holds one group, sampled for a row or pushed by Atropos. It is open while it has no group or live
lease. Dropping its group records the cause and leaves the slot open for its next try. A commit deletes what a
checkpoint has made final, and a new attempt deletes whatever came from weights that its checkpoint does not have.
With `stragglers: replace`, the slots of a batch are not leased, and `Draws` fills them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from pydantic_core import to_json

from grpo.clients.messages import (
    AttemptRequest,
    Group,
    Kind,
    Late,
    Publication,
    RowResult,
    Schedule,
    Task,
    Version,
)
from grpo.outputs.record import revisions_that_hold
from grpo.rollout.database import open_database
from grpo.rollout.draws import TABLES as DRAW_TABLES
from grpo.rollout.draws import THE_DRAW, Draws
from grpo.spec import RunSpec
from grpo.spec.mix import place_of

FORMAT = 1

SCHEMA = """
CREATE TABLE run (id INTEGER PRIMARY KEY CHECK (id = 0), state TEXT NOT NULL);
CREATE TABLE slots (
    kind TEXT NOT NULL,
    step INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    outside INTEGER,  -- The environment whose group fills it. Null if the slot itself is leased.
    digest BLOB UNIQUE,  -- The hash of a pushed group, by which a repeat is recognised.
    dropped TEXT NOT NULL DEFAULT '[]',  -- Each dropped try so far: its cause, or that and its result.
    leased_until REAL NOT NULL DEFAULT 0,
    newest INTEGER,  -- The newest policy version in the group. Null until there is a group.
    scored_group BLOB,
    PRIMARY KEY (kind, step, slot)
);
CREATE INDEX unsettled ON slots (kind, step, slot) WHERE newest IS NULL;
"""

LATER_TABLES = """
CREATE TABLE IF NOT EXISTS solved (environment TEXT, row INTEGER, step INTEGER, PRIMARY KEY (environment, row));
CREATE INDEX IF NOT EXISTS solved_by_step ON solved (step);
"""
"""A ledger from release 0.1.0 lacks these."""

THE_TASK = (
    "kind = :kind AND step = :step AND slot = :slot "
    "AND json_array_length(dropped) = :tries AND newest IS NULL AND outside IS NULL"
)


class Conflict(Exception):
    """The request contradicts the ledger, which stays as it was."""


class State(BaseModel, frozen=True):
    attempt: int = 0
    schedule: Schedule = Schedule(steps=1, prompts_per_step=1, max_staleness=0)
    committed: int = 0
    published: int | None = None
    replicas: list[str] = []
    revisions: dict[str, str] = {}
    dataset_sources: dict[str, str] = {}
    """The datasets to which `revisions` belong."""


class Ledger:
    def __init__(self, file: Path, lease_seconds: float) -> None:
        self._db = open_database(file, SCHEMA, FORMAT)
        self._db.executescript(LATER_TABLES + DRAW_TABLES)
        self._draws = Draws(self._db)
        self._lease_seconds = lease_seconds
        self._unflushed: list[tuple[Task, Group]] = []
        stored = self._db.execute("SELECT state FROM run").fetchone()
        self.state = State.model_validate_json(stored[0]) if stored else State()

    def close(self) -> None:
        self._db.close()

    def pin(self, revisions: dict[str, str]) -> None:
        """Records hub commits. The first one for each model or dataset stays."""
        with self._changing(revisions=revisions | self.state.revisions):
            pass

    def unpin_replaced(self, spec: RunSpec) -> None:
        kept = revisions_that_hold(self.state.revisions, self.state.dataset_sources, spec)
        with self._changing(revisions=kept, dataset_sources=spec.dataset_sources):
            pass

    def start_attempt(self, request: AttemptRequest) -> int:
        """Rewinds to the trainer's checkpoint. Nothing is leased until the trainer publishes those weights."""
        self.flush()  # Otherwise a group of the old attempt could land in a slot of the new one.
        attempt = max(self.state.attempt, request.after) + 1
        # Without a checkpoint, nothing ties the old groups to this experiment.
        # Under a lower staleness limit, they may be too old.
        stricter = request.schedule.max_staleness < self.state.schedule.max_staleness
        # Draws are made again from the checkpoint's places, so their groups must go.
        drawn = self.state.schedule.replaces or request.schedule.replaces
        keeps_none = not request.step or request.changed or stricter or drawn
        with self._changing(
            attempt=attempt, schedule=request.schedule, committed=request.step, published=None
        ):
            self._db.execute(
                "DELETE FROM slots WHERE kind = 'eval' OR step <= :step OR :keeps_none"
                " OR newest IS NULL OR newest > :step",
                {"step": request.step, "keeps_none": keeps_none},
            )
            self._db.execute("DELETE FROM solved")
            self._draws.restart(request.places)
        return attempt

    def publish(self, publication: Publication) -> None:
        """Records that these replicas hold a version, and opens the steps that it is fresh enough for."""
        attempt, step = publication.version
        self.require(attempt)
        if step < (self.state.published or self.state.committed):
            raise Conflict(f"version {step} is older than the published one")
        schedule = self.state.schedule
        self.flush()
        with self._changing(published=step, replicas=publication.replicas):
            for ahead in range(step + 1, min(step + 1 + schedule.max_staleness, schedule.steps) + 1):
                self._open("train", ahead, range(schedule.prompts_per_step))
            self._draws.publish(step, schedule)

    def open_evaluation(self, version: Version, rows: int, first: int = 0) -> None:
        self.require(version.attempt)
        if version.step != self.state.published:
            raise Conflict(f"version {version.step} is not the published one")
        with self._db:
            self._db.execute("DELETE FROM slots WHERE kind = 'eval' AND slot < ?", (first,))
            self._open("eval", version.step, range(first, first + rows))

    def add_solved(self, attempt: int, rows: Sequence[tuple[str, int, int]]) -> None:
        self.require(attempt)
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO solved VALUES (?, ?, ?)", rows)

    def solved(self, attempt: int, after: int, until: int) -> list[tuple[str, int, int]]:
        self.require(attempt)
        return self._db.execute(
            "SELECT * FROM solved WHERE step > ? AND step <= ?", (after, until)
        ).fetchall()

    def commit(self, version: Version) -> None:
        self.require(version.attempt)
        with self._changing(committed=max(version.step, self.state.committed)):
            self._db.execute("DELETE FROM slots WHERE step <= ?", (version.step,))
            self._draws.commit(version.step)

    def lease(self, limit: int, now: float) -> list[Task]:
        """Leases open slots: first evaluations, since the trainer waits for them, and then the oldest step."""
        rows = self._db.execute(
            "SELECT kind, step, slot, json_array_length(dropped) FROM slots INDEXED BY unsettled"
            " WHERE newest IS NULL AND outside IS NULL AND leased_until <= ? ORDER BY kind, step, slot LIMIT ?",
            (now, limit),
        )
        tasks = [
            Task(attempt=self.state.attempt, kind=kind, step=step, slot=slot, tries=tries)
            for kind, step, slot, tries in rows
        ]
        tasks += self._draws.lease(limit - len(tasks), self.state.attempt, self.state.published or 0, now)
        self._lease_until(now + self._lease_seconds, tasks)
        return tasks

    def renew(self, tasks: Sequence[Task], now: float) -> None:
        self._lease_until(now + self._lease_seconds, tasks, "AND leased_until > 0")

    def release(self, task: Task) -> None:
        self._lease_until(0, [task])

    def submit(self, task: Task, group: Group) -> None:
        """Queues a task's group, which counts once it is flushed. The first one wins, so a repeat is harmless."""
        self.require(task.attempt)
        oldest, newest = group.versions
        last = task.step if task.kind == "eval" else task.step - 1
        first = last if task.kind == "eval" else last - self.state.schedule.max_staleness
        last = self.state.schedule.steps if task.draw else last
        if oldest < (task.attempt, first) or newest > (task.attempt, last):
            raise Conflict(f"this task takes versions {max(first, 0)} to {last}, not {oldest} to {newest}")
        self._unflushed.append((task, group))

    def flush(self) -> None:
        """Writes all queued groups to disk in one transaction."""
        with self._db:
            for task, group in self._unflushed:
                if task.draw:
                    self._draws.settle(task, group, self.state.published or 0, self.state.schedule)
                else:
                    changes = {"newest": group.versions[1].step, "group": to_json(group)}
                    self._update(task, "newest = :newest, scored_group = :group", changes)
        self._unflushed = []

    def vacancies(self, environment: int) -> int:
        """Returns how many more groups an Atropos environment can push for now."""
        query = "SELECT count(*) FROM slots INDEXED BY unsettled WHERE newest IS NULL AND outside = ?"
        return int(self._db.execute(query, (environment,)).fetchone()[0])

    def depth(self, now: float) -> dict[str, int]:
        """Counts the slots of the coming steps that are open, leased and scored."""
        counts = self._db.execute(
            "SELECT total(newest IS NULL AND leased_until <= :now), total(newest IS NULL AND leased_until > :now),"
            " count(newest) FROM slots WHERE kind = 'train' AND step > :step",
            {"now": now, "step": self.state.published or 0},
        ).fetchone()
        vacant, leased, scored = map(int, counts)
        drawn = self._draws.leased(now)
        return {"open": max(vacant - drawn, 0), "leased": leased + drawn, "scored": scored}

    def pushed(self, environment: int) -> int:
        """Returns how many of an Atropos environment's groups are waiting to be trained on."""
        query = "SELECT count(newest) FROM slots WHERE kind = 'train' AND step > ? AND outside = ?"
        return int(self._db.execute(query, (self.state.published or 0, environment)).fetchone()[0])

    def offer(
        self, environment: int, group: Group, digest: bytes
    ) -> Literal["received", "repeated", "unusable"]:
        """Puts a pushed group in the oldest of its environment's open slots that its versions are valid for."""
        oldest, newest = group.versions
        if self._db.execute("SELECT 1 FROM slots WHERE digest = ?", (digest,)).fetchone():
            return "repeated"
        if not oldest.attempt == newest.attempt == self.state.attempt:
            return "unusable"
        with self._db:
            filled = self._db.execute(
                "UPDATE slots SET newest = :newest, scored_group = :group, digest = :digest WHERE rowid = ("
                " SELECT rowid FROM slots INDEXED BY unsettled WHERE newest IS NULL AND outside = :environment"
                " AND step > :newest AND step <= :last ORDER BY kind, step, slot LIMIT 1)",
                {
                    "environment": environment,
                    "newest": newest.step,
                    "last": oldest.step + 1 + self.state.schedule.max_staleness,
                    "group": to_json(group),
                    "digest": digest,
                },
            ).rowcount
        return "received" if filled else "unusable"

    def drop(self, task: Task, cause: str, result: RowResult | None = None) -> None:
        self.require(task.attempt)
        entry = {"cause": cause, "result": result} if result else cause
        with self._db:
            self._update(
                task,
                "leased_until = 0, dropped = json_insert(dropped, '$[#]', json(:entry))",
                {"entry": to_json(entry).decode()},
            )

    def unsettled(self, attempt: int, kind: Kind, step: int) -> int:
        """Returns how many groups a batch still lacks."""
        self.require(attempt)
        slots, settled = self._db.execute(
            "SELECT count(*), count(newest) FROM slots WHERE kind = ? AND step = ?", (kind, step)
        ).fetchone()
        if not slots:
            raise Conflict(f"there is no {kind} batch for step {step}")
        return int(slots - settled)

    def batch(self, kind: Kind, step: int) -> tuple[list[bytes], list[str], list[object]]:
        """Returns a complete batch's groups as JSON, in slot order, and the causes and results of dropped ones."""
        rows = self._db.execute(
            "SELECT scored_group, dropped FROM slots WHERE kind = ? AND step = ? ORDER BY slot", (kind, step)
        ).fetchall()
        drops = [entry for _, dropped in rows for entry in json.loads(dropped)]
        return (
            [group for group, _ in rows],
            [each if isinstance(each, str) else each["cause"] for each in drops],
            [each["result"] for each in drops if not isinstance(each, str)],
        )

    def late(self, kind: Kind, step: int) -> Late | None:
        return self._draws.late(step) if kind == "train" and self.state.schedule.replaces else None

    def require(self, attempt: int) -> None:
        if attempt != self.state.attempt:
            raise Conflict(f"attempt {attempt} is over; the ledger is at attempt {self.state.attempt}")

    def _open(self, kind: Kind, step: int, slots: range) -> None:
        schedule = self.state.schedule

        def outside(slot: int) -> int | None:
            environment, _ = place_of(step, slot, len(slots), schedule.weights, schedule.start)
            return (
                environment
                if kind == "train" and (schedule.replaces or environment in schedule.outside)
                else None
            )

        self._db.executemany(
            "INSERT OR IGNORE INTO slots (kind, step, slot, outside) VALUES (?, ?, ?, ?)",
            ((kind, step, slot, outside(slot)) for slot in slots),
        )

    def _lease_until(self, moment: float, tasks: Sequence[Task], condition: str = "") -> None:
        with self._db:
            for task in tasks:
                if task.attempt == self.state.attempt:
                    self._update(task, "leased_until = :moment", {"moment": moment}, condition)

    def _update(self, task: Task, changes: str, values: Mapping[str, object], condition: str = "") -> None:
        """Changes a task's slot or draw, unless the task is over."""
        table, match = ("draws", THE_DRAW) if task.draw else ("slots", THE_TASK)
        self._db.execute(f"UPDATE {table} SET {changes} WHERE {match} {condition}", {**dict(task), **values})

    @contextmanager
    def _changing(self, **changes: object) -> Iterator[None]:
        """Changes the state, in one transaction with whatever the enclosed block does to the slots."""
        state = self.state.model_copy(update=changes)
        with self._db:
            self._db.execute("REPLACE INTO run VALUES (0, ?)", (state.model_dump_json(),))
            yield
        self.state = state
