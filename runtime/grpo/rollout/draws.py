"""The ledger's prompts in flight under `stragglers: replace`, where a prompt belongs to no slot until it is done.

A draw is one place in an environment's order of rows. Its group takes that environment's earliest vacant slot that
its weights are fresh enough for. If there is none, a fresher group moves to a later step to make room. If none can,
the group is late, and the row is drawn again. Rows that are late again and again are set aside until there are enough
for a step, which then waits for them, so none is left out.

The ledger calls these methods within its own transactions.
"""

import math
import sqlite3
from collections.abc import Mapping

from grpo.clients.messages import Draw, Group, Late, Place, Schedule, Task

TABLES = """
CREATE TABLE IF NOT EXISTS draws (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- A row that is drawn again gets a new id.
    environment INTEGER NOT NULL,
    position INTEGER NOT NULL,
    times_late INTEGER NOT NULL DEFAULT 0,
    dropped TEXT NOT NULL DEFAULT '[]',
    issued INTEGER NOT NULL DEFAULT 0,  -- Whether workers may lease it.
    due INTEGER,  -- The step that waits for it, if one does.
    version INTEGER,  -- The version that was published when it was leased.
    leased_until REAL NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS next_draws (environment INTEGER PRIMARY KEY, position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS last_steps (
    step INTEGER,
    slot INTEGER,
    last INTEGER NOT NULL,  -- The last step that the slot's group is fresh enough for.
    PRIMARY KEY (step, slot)
);
CREATE TABLE IF NOT EXISTS late (
    draw INTEGER PRIMARY KEY,
    dropped_in INTEGER NOT NULL,  -- The step that reports the drop.
    handed_in INTEGER,  -- The step that reports the lengths. Null until the group has come.
    samples INTEGER,
    tokens INTEGER
);
"""

THE_DRAW = "id = :slot AND json_array_length(dropped) = :tries"

CHANCES = 2
"""A row is set aside once it has been late this often."""

FORGET_STEPS = 1000
"""The lengths of a late group are no longer expected after this many steps."""

_VACANT = (
    "FROM slots INDEXED BY unsettled WHERE newest IS NULL AND kind = 'train' AND outside = :environment"
    " AND step NOT IN (SELECT due FROM draws WHERE environment = :environment AND due IS NOT NULL)"
)
"""The slots that any of an environment's draws may take."""

Slot = tuple[int, int]
"""A step, and a place in its batch."""

_THE_SLOT = "kind = 'train' AND step = ? AND slot = ?"


class Draws:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def restart(self, places: Mapping[int, Place]) -> None:
        """Forgets all work, and goes on from each environment's place in a checkpoint."""
        for table in ("draws", "next_draws", "last_steps", "late"):
            self._db.execute(f"DELETE FROM {table}")
        for environment, place in places.items():
            self._db.execute("INSERT INTO next_draws VALUES (?, ?)", (environment, place.next))
            self._db.executemany(
                "INSERT INTO draws (environment, position) VALUES (?, ?)",
                ((environment, each) for each in place.owed),
            )

    def publish(self, published: int, schedule: Schedule) -> None:
        """Gives up the draws that have become too old, and issues others for the slots that have opened."""
        expired = self._db.execute(
            "SELECT id FROM draws WHERE due IS NULL AND version < ?", (published - schedule.max_staleness,)
        )
        for (draw,) in expired.fetchall():
            self._draw_again(draw, published)
        for environment in self._environments():
            self._reserve(environment, min(published + 1 + schedule.max_staleness, schedule.steps))
            self._issue(environment, published, schedule)

    def lease(self, limit: int, attempt: int, published: int, now: float) -> list[Task]:
        """Rows that were late come first, so that they have the most time."""
        rows = self._db.execute(
            "SELECT id, environment, position, due, json_array_length(dropped) FROM draws"
            " WHERE issued AND leased_until <= ? ORDER BY times_late DESC, id LIMIT ?",
            (now, limit),
        ).fetchall()
        self._db.executemany(
            "UPDATE draws SET version = ? WHERE id = ?", ((published, row[0]) for row in rows)
        )
        return [
            Task(
                attempt=attempt,
                kind="train",
                step=due or published + 1,
                slot=draw,
                tries=tries,
                draw=Draw(environment=environment, position=position),
            )
            for draw, environment, position, due, tries in rows
        ]

    def leased(self, now: float) -> int:
        return int(
            self._db.execute("SELECT count(*) FROM draws WHERE leased_until > ?", (now,)).fetchone()[0]
        )

    def settle(self, task: Task, group: Group, published: int, schedule: Schedule) -> None:
        """Puts a group into a slot, or counts it as late. A repeat changes nothing."""
        query = f"SELECT environment, due, dropped FROM draws WHERE {THE_DRAW}"
        if found := self._db.execute(query, task.model_dump()).fetchone():
            environment, due, dropped = found
            oldest, newest = group.versions
            last = oldest.step + 1 + schedule.max_staleness
            if slot := self._room(environment, newest.step, last, published, due):
                self._fill(slot, newest.step, last, group.model_dump_json().encode(), dropped)
                self._db.execute("DELETE FROM draws WHERE id = ?", (task.slot,))
                return
            self._draw_again(task.slot, published)
            self._issue(environment, published, schedule)
        tokens = sum(sample.all_written for sample in group.samples)
        self._db.execute(
            "UPDATE late SET handed_in = ?, samples = ?, tokens = ? WHERE draw = ? AND handed_in IS NULL",
            (self._reporting_step(published), len(group.samples), tokens, task.slot),
        )

    def late(self, step: int) -> Late:
        groups, samples, tokens = self._db.execute(
            "SELECT total(dropped_in = :step), total(samples * (handed_in = :step)),"
            " total(tokens * (handed_in = :step)) FROM late",
            {"step": step},
        ).fetchone()
        return Late(groups=groups, samples=samples, tokens=tokens)

    def commit(self, step: int) -> None:
        self._db.execute("DELETE FROM last_steps WHERE step <= ?", (step,))
        self._db.execute(
            "DELETE FROM late WHERE coalesce(handed_in, dropped_in + ?) <= ?", (FORGET_STEPS, step)
        )

    def _room(self, environment: int, after: int, last: int, published: int, due: int | None) -> Slot | None:
        """Returns a slot that a group may take, in a step from `after + 1` to `last`.

        If none is vacant, the freshest group in those steps is copied to a later one, and its slot is returned.
        """
        names = {"environment": environment, "after": after, "last": last, "due": due, "next": published + 1}
        own = "FROM slots WHERE kind = 'train' AND step = :due AND outside = :environment AND newest IS NULL"
        vacant: Slot | None = self._db.execute(
            f"SELECT step, slot {own if due else _VACANT} AND step > :after AND step <= :last"
            " ORDER BY step, slot LIMIT 1",
            names,
        ).fetchone()
        if vacant or due:
            return vacant
        # The trainer may have taken the next step's batch already, so its groups must stay.
        freshest = self._db.execute(
            "SELECT step, slot, last FROM last_steps JOIN slots USING (step, slot) WHERE kind = 'train'"
            " AND outside = :environment AND step > max(:after, :next) AND step <= :last AND last > :last"
            " ORDER BY last DESC, step DESC, slot LIMIT 1",
            names,
        ).fetchone()
        if not freshest:
            return None
        step, slot, own_last = freshest
        if not (later := self._room(environment, step, own_last, published, None)):
            return None
        newest, group, dropped = self._db.execute(
            f"SELECT newest, scored_group, dropped FROM slots WHERE {_THE_SLOT}", (step, slot)
        ).fetchone()
        self._fill(later, newest, own_last, group, dropped)
        return step, slot

    def _fill(self, slot: Slot, newest: int, last: int, group: bytes, dropped: str) -> None:
        self._db.execute(
            f"UPDATE slots SET newest = ?, scored_group = ?, dropped = ? WHERE {_THE_SLOT}",
            (newest, group, dropped, *slot),
        )
        self._db.execute("REPLACE INTO last_steps VALUES (?, ?, ?)", (*slot, last))

    def _draw_again(self, draw: int, published: int) -> None:
        self._db.execute(
            "INSERT INTO draws (environment, position, times_late, dropped, issued, due)"
            " SELECT environment, position, times_late + 1, dropped, due IS NOT NULL, due FROM draws WHERE id = ?",
            (draw,),
        )
        self._db.execute("DELETE FROM draws WHERE id = ?", (draw,))
        self._db.execute(
            "INSERT INTO late (draw, dropped_in) VALUES (?, ?)", (draw, self._reporting_step(published))
        )

    def _reserve(self, environment: int, step: int) -> None:
        """Gives an environment's slots of a step to the rows that are set aside, if those can fill them all."""
        names = {"environment": environment, "step": step, "chances": CHANCES}
        (vacant,) = self._db.execute(f"SELECT count(*) {_VACANT} AND step = :step", names).fetchone()
        aside = self._db.execute(
            "SELECT id FROM draws WHERE environment = :environment AND NOT issued AND times_late >= :chances"
            " ORDER BY id LIMIT :vacant",
            names | {"vacant": vacant},
        ).fetchall()
        if len(aside) == vacant:
            self._db.executemany(
                "UPDATE draws SET issued = 1, due = ? WHERE id = ?", ((step, draw) for (draw,) in aside)
            )

    def _issue(self, environment: int, published: int, schedule: Schedule) -> None:
        """Keeps a draw in flight for each vacant slot. Those of later steps serve as the next step's spares."""
        names = {"environment": environment, "next": published + 1, "chances": CHANCES}
        vacant, urgent = self._db.execute(f"SELECT count(*), total(step = :next) {_VACANT}", names).fetchone()
        spares = math.ceil(urgent * (schedule.spare_prompts or 0) / schedule.prompts_per_step)
        (in_flight,) = self._db.execute(
            "SELECT count(*) FROM draws WHERE environment = :environment AND issued AND due IS NULL", names
        ).fetchone()
        if (wanted := max(vacant, int(urgent) + spares) - in_flight) <= 0:
            return
        wanted -= self._db.execute(
            "UPDATE draws SET issued = 1 WHERE id IN (SELECT id FROM draws"
            " WHERE environment = :environment AND NOT issued AND times_late < :chances ORDER BY id LIMIT :wanted)",
            names | {"wanted": wanted},
        ).rowcount
        query = "SELECT position FROM next_draws WHERE environment = ?"
        (first,) = self._db.execute(query, (environment,)).fetchone()
        self._db.executemany(
            "INSERT INTO draws (environment, position, issued) VALUES (?, ?, 1)",
            ((environment, position) for position in range(first, first + wanted)),
        )
        self._db.execute("REPLACE INTO next_draws VALUES (?, ?)", (environment, first + wanted))

    def _environments(self) -> list[int]:
        return [each for (each,) in self._db.execute("SELECT environment FROM next_draws")]

    def _reporting_step(self, published: int) -> int:
        """Returns the first step whose batch is not complete, which the trainer therefore cannot have taken."""
        vacant, last = self._db.execute(
            "SELECT (SELECT min(step) FROM slots INDEXED BY unsettled WHERE newest IS NULL AND kind = 'train'),"
            " (SELECT max(step) FROM slots WHERE kind = 'train')"
        ).fetchone()
        return int(vacant or (last or published) + 1)
