"""What the daemon keeps: results, jobs, faults and the quarantine.

A row that cannot be read is reported and passed over, and costs nothing but itself.
"""

import functools
import math
import os
import secrets
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.json import decode, encode

from tuned import life
from tuned.daemon.store.database import FILE, Database
from tuned.daemon.store.task import StoredTask, Task
from tuned.life import State
from tuned.orders import Ready
from tuned.problem import Problem
from tuned.protocol import Ban, Fault, Job, Judged, Results, Rule, Use
from tuned.results import DEFAULT, Environment, Result, Span, digest, subject_of

T = TypeVar("T")

KEPT_JOBS = 10_000
KEPT_FAULTS = 200
BANS_TO_SPREAD = 3
"""A candidate that is quarantined for this many problems is quarantined for all."""
PAGE = 100
_ROWS_AT_ONCE = 80
"""Before SQLite 3.32, a statement takes at most 999 values."""
_RESULT = "key, body, CAST(calls AS INTEGER), CAST(saved_s AS REAL)"
_EVERY_PROBLEM = "*"

recent_subject = functools.lru_cache(2048)(subject_of)
"""An import needs each twice, and they are much of its time."""


def _family(environment: str, problem: Problem) -> str:
    return digest(environment, *problem.operator.family(problem))


def _size(problem: Problem) -> float:
    return problem.m + math.log1p(problem.flops) / 100


def _put_environment(db: Connection, environment: Environment) -> str:
    where, body = digest(environment), encode(environment)
    db.execute("INSERT OR IGNORE INTO environments VALUES (?, ?)", (where, body))
    db.execute("UPDATE environments SET body = ? WHERE id = ? AND body != ?", (body, where, body))
    return where


class _Row(NamedTuple):
    """A result's columns. They are worked out before a write, which then is SQLite's work alone."""

    key: str | None
    environment: str
    problem: str
    winner: str | None
    family: str
    size: float
    unverified: bool
    retries: int
    calls: int
    saved_s: float
    rule: bytes
    body: bytes


def _row(where: str, result: Result) -> _Row:
    state = life.state_of(result)
    return _Row(
        key=result.key,
        environment=where,
        problem=recent_subject(result.problem, None),
        # It gives hints for everyone, so only our own user's verdicts reach it.
        winner=life.winner_of(life.seen_by(result, os.geteuid())),
        family=_family(where, result.problem),
        size=_size(result.problem),
        unverified=state is State.IMPORTED,
        retries=0 if state is State.RACED_QUIET else life.REVISITS,
        calls=0,
        saved_s=0,
        rule=encode(Rule.of(result)),
        body=encode(result),
    )


def _put(db: Connection, rows: list[_Row]) -> int:
    """A result keeps the use of the one that it replaces. Says how many were stored."""
    stored = 0
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some, values = rows[first : first + _ROWS_AT_ONCE], []
        found = db.execute(
            "SELECT key, CAST(retries AS INTEGER), calls, saved_s, unverified FROM results "
            f"WHERE key IN ({','.join('?' * len(some))})",
            [row.key for row in some],
        )
        old = {key: rest for key, *rest in found}
        for row in some:
            if row.key in old:
                retries, calls, saved_s, was_imported = old[row.key]
                if row.unverified and not was_imported:  # no other state gives way to an import
                    continue
                if row.retries and not was_imported:
                    row = row._replace(retries=max(retries - 1, 0))
                row = row._replace(calls=calls, saved_s=saved_s)
            values.append(row)
        if values:
            marks = ",".join([f"(NULL{',?' * len(_Row._fields)})"] * len(values))
            db.execute(f"REPLACE INTO results VALUES {marks}", [*chain.from_iterable(values)])
        stored += len(values)
    return stored


class Store:
    def __init__(
        self,
        folder: Path,
        claim: Callable[[], object] = lambda: None,
        on_bad_row: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.database = Database(folder / FILE, claim)
        self._read, self._write = self.database.read, self.database.write
        self._on_bad_row = on_bad_row
        self._bad_rows: set[str] = set()
        self._new_epoch()

    def _new_epoch(self) -> None:
        """After a result is removed. It tells programs to fetch their rules afresh."""
        self._epoch = secrets.token_hex(4)

    def _report(self, row: str, reason: object) -> None:
        if row not in self._bad_rows:
            self._bad_rows.add(row)
            self._on_bad_row(f"the stored {row} is damaged, and is passed over ({reason})")

    def _decode(self, kind: type[T], name: object, body: bytes) -> T | None:
        try:
            return decode(body, type=kind)
        except (msgspec.DecodeError, TypeError, ValueError, RecursionError) as error:
            self._report(f"{kind.__name__.removeprefix('Stored').lower()} {name}", error)
            return None

    def _all(self, kind: type[T], query: str) -> dict[Any, T]:
        """The query gives each row's name and its body."""
        rows = ((name, self._decode(kind, name, body)) for name, body in self._read(query))
        return {name: value for name, value in rows if value is not None}

    def _result(self, key: str, body: bytes, calls: int, saved_s: float) -> Result | None:
        if (result := self._decode(Result, key, body)) is None:
            return None
        if min(result.default_us or 0, result.best_us or 0, result.speedup or 0) < 0:
            self._report(f"result {key}", "it has a negative time")
            return None
        result.cached, result.calls, result.saved_s = True, calls, saved_s
        return result

    async def probe(self) -> None:
        """A small write, to learn whether trouble has passed."""
        row = (secrets.token_hex(4),)
        await self._write(lambda db: db.execute("REPLACE INTO devices VALUES ('', ?, '')", row))

    # Devices

    def known_device(self, name: str, stamp: str) -> Ready | None:
        rows = self._read("SELECT body FROM devices WHERE name = ? AND stamp = ?", name, stamp)
        return self._decode(Ready, name, rows[0][0]) if rows else None

    async def remember_device(self, name: str, stamp: str, ready: Ready) -> None:
        row = (name, stamp, encode(ready))
        await self._write(lambda db: db.execute("REPLACE INTO devices VALUES (?, ?, ?)", row))

    def environments(self) -> dict[str, Environment]:
        return self._all(Environment, "SELECT id, body FROM environments")

    # Results

    def result(self, key: str) -> Result | None:
        rows = self._read(f"SELECT {_RESULT} FROM results WHERE key = ?", key)
        return self._result(*rows[0]) if rows else None

    def results(self, after: int, limit: int = PAGE) -> Results:
        query = f"SELECT {_RESULT}, seq FROM results WHERE seq > ? ORDER BY seq LIMIT ?"
        rows = self._read(query, after, limit)
        following = rows[-1][-1] if len(rows) == limit else None
        return Results([each for row in rows if (each := self._result(*row[:-1]))], following)

    def rules(
        self, environment: Environment, cursor: str, uid: int = 0, margin: float | None = None
    ) -> tuple[list[Rule], str, bool, bool]:
        """A user's rules after `cursor`, the next cursor, if they start anew, and if more wait."""
        where = digest(environment)
        era, _, seen = cursor.partition(":")
        self.database.look()
        # Before the rows: one that is removed meanwhile must not be sent under the next epoch.
        epoch = f"{self._epoch}{where}{self.database.replacements}-{margin}"
        reset = era != epoch or not (seen.isdecimal() and len(seen) < 19)
        after = 0 if reset else int(seen)
        rows = self._read(
            "SELECT key, rule, seq FROM results WHERE environment = ? AND seq > ? "
            "AND NOT unverified ORDER BY seq LIMIT ?",
            *(where, after, 10 * PAGE),
        )
        stored = (self._rule(key, body) for key, body, _ in rows)
        rules = [life.for_programs(rule, uid, margin) for rule in stored if rule]
        return rules, f"{epoch}:{rows[-1][-1] if rows else after}", reset, len(rows) == 10 * PAGE

    def _rule(self, key: str, body: bytes) -> Rule | None:
        if rule := self._decode(Rule, key, body):
            return rule
        return Rule.of(result) if (result := self.result(key)) else None

    def hints(self, environment: Environment, problem: Problem, near: bool = False) -> list[str]:
        """The winners of the nearest problems on either side, nearest first. With `near`, only
        those whose rows are within a neighbouring bucket's."""
        size, reach = _size(problem), 3 if near else math.inf
        query = (
            "SELECT size, winner FROM results WHERE family = ? AND size >= ? AND size < ? "
            "AND (winner != ? OR NOT ?) ORDER BY size {} LIMIT 2"
        )
        family = _family(digest(environment), problem)
        rows = self._read(query.format("ASC"), family, size, (size + 1) * reach, DEFAULT, near)
        rows += self._read(query.format("DESC"), family, size / reach, size, DEFAULT, near)
        named = [row for row in rows if isinstance(row[1], str) and row[1] != DEFAULT]
        return [winner for _, winner in sorted(named, key=lambda row: abs(row[0] - size))]

    def _before_change(self, db: Connection, key: str | None) -> Result | None:
        """Read within a write, so that no other comes between."""
        row = db.execute("SELECT body FROM results WHERE key = ?", (key,)).fetchone()
        return self._decode(Result, key, row[0]) if row else None

    async def add_verdicts(self, uid: int, verdicts: list[Judged]) -> None:
        """They go with the results that they are about, and programs are sent those again."""

        def change(db: Connection) -> None:
            for each in verdicts:
                stored = self._before_change(db, each.key)
                if stored is None or stored.created != each.created:
                    continue
                result = life.after_verdict(stored, msgspec.structs.replace(each.live, uid=uid))
                if result is not stored:
                    row = _row("", result)
                    db.execute(
                        "REPLACE INTO results SELECT NULL, key, environment, problem, ?, family, "
                        "size, unverified, retries, calls, saved_s, ?, ? FROM results "
                        "WHERE key = ?",
                        (row.winner, row.rule, row.body, each.key),
                    )

        await self._write(change)

    def to_revisit(self, environment: Environment, most: int = -1) -> list[str]:
        """The keys of the results that are still to be verified here, or raced in quiet."""
        query = "SELECT key FROM results WHERE environment = ? AND retries > 0"
        rows = self._read(f"{query} ORDER BY retries DESC LIMIT ?", digest(environment), most)
        return [key for (key,) in rows]

    def is_to_be_revisited(self, key: str) -> bool:
        return bool(self._read("SELECT 1 FROM results WHERE key = ? AND retries > 0", key))

    def kin(self, environment: Environment, problem: Problem, rows: range) -> Iterator[Rule]:
        """Results of the problem's type and layout whose m is in `rows`, under any settings."""
        found = self._read(
            "SELECT key, rule FROM results WHERE family = ? AND size >= ? AND size < ? LIMIT ?",
            *(_family(digest(environment), problem), rows.start, rows.stop, 50 * PAGE),
        )
        return (rule for key, body in found if (rule := self._rule(key, body)))

    def alike(self, environment: Environment, problem: Problem, bucket: Span | None) -> list[Rule]:
        """The results for the same bucket, or else for the same problem, under any settings."""
        low, high = (bucket.low.m, bucket.high.m) if bucket else (problem.m, problem.m)
        found = self._read(
            "SELECT key, rule FROM results WHERE family = ? AND size >= ? AND size < ? "
            "AND (instr(rule, ?) OR problem = ?) LIMIT ?",
            *(_family(digest(environment), problem), low, high + 1),
            *(b'"bucket":' + encode(bucket), subject_of(problem, None), PAGE),
        )
        subjects = subject_of(problem, bucket), subject_of(problem, None)
        rules = (rule for key, body in found if (rule := self._rule(key, body)))
        return [rule for rule in rules if subject_of(rule.problem, rule.bucket) in subjects]

    async def stop_revisiting(self, key: str | None) -> None:
        query = "UPDATE results SET retries = 0 WHERE key = ?"
        await self._write(lambda db: db.execute(query, (key,)))

    async def add_imported(self, environment: Environment, results: list[Result]) -> int:
        """Adds those that no result measured or verified here is in the way of."""

        where = digest(environment)
        rows = [_row(where, result) for result in results]

        def change(db: Connection) -> int:
            if added := _put(db, rows):
                _put_environment(db, environment)
            return added

        return await self._write(change)

    async def forget(self, key: str | None) -> int:
        """Removes one result, or with None all."""
        query = "DELETE FROM results" + ("" if key is None else " WHERE key = ?")
        values = () if key is None else (key,)
        return await self._write(lambda db: db.execute(query, values).rowcount, self._new_epoch)

    async def count_uses(self, uses: list[Use]) -> None:
        query = "UPDATE results SET calls = calls + ?, saved_s = saved_s + ? WHERE key = ?"
        rows = [(use.calls, use.saved_s, use.key) for use in uses]
        await self._write(lambda db: db.executemany(query, rows))

    # Jobs

    async def add_jobs(self, tasks: dict[str, Task]) -> None:
        rows = [(job_id, encode(StoredTask.of(task))) for job_id, task in tasks.items()]
        await self._write(lambda db: db.executemany("REPLACE INTO jobs VALUES (?, ?)", rows))

    async def finish_jobs(self, jobs: list[Job], environment: Environment | None = None) -> None:
        """With `environment`, the jobs' results are stored too, in the same transaction. Each job
        is then left with the result that stands, except that a race in quiet hides no new one."""

        def change(db: Connection) -> None:
            for job in jobs:
                if environment and job.result:
                    where = _put_environment(db, environment)
                    result = life.after_job(self._before_change(db, job.result.key), job.result)
                    _put(db, [_row(where, result)])
                    job.result = job.result if life.is_final(result) else result
                db.execute("DELETE FROM jobs WHERE id = ?", (job.id,))
                row = db.execute("REPLACE INTO finished VALUES (NULL, ?, ?)", (job.id, encode(job)))
                db.execute("DELETE FROM finished WHERE seq <= ? - ?", (row.lastrowid, KEPT_JOBS))

        await self._write(change)

    def unfinished_jobs(self) -> dict[str, Task]:
        stored = self._all(StoredTask, "SELECT id, task FROM jobs ORDER BY rowid")
        return {job_id: each.task() for job_id, each in stored.items()}

    def finished_job(self, job_id: str) -> Job | None:
        rows = self._read("SELECT body FROM finished WHERE id = ?", job_id)
        return self._decode(Job, job_id, rows[0][0]) if rows else None

    def finished_like(self, problem: Problem) -> Iterator[Job]:
        """The latest jobs with the problem's n and k, newest first."""
        query = "SELECT id, body FROM finished WHERE instr(body, ?) ORDER BY seq DESC LIMIT ?"
        rows = self._read(query, f'"n":{problem.n},"k":{problem.k},'.encode(), PAGE)
        return (job for name, body in rows if (job := self._decode(Job, name, body)))

    # Faults and the quarantine

    async def add_fault(self, fault: Fault) -> None:
        """Gives the fault its id or, if it has one, replaces the record."""

        def change(db: Connection) -> None:
            row = db.execute("REPLACE INTO faults VALUES (?, ?)", (fault.id or None, encode(fault)))
            fault.id = row.lastrowid or 0
            db.execute("DELETE FROM faults WHERE id <= ?", (fault.id - KEPT_FAULTS,))

        await self._write(change)

    def faults(self) -> list[Fault]:
        faults = self._all(Fault, "SELECT id, body FROM faults ORDER BY id")
        return [msgspec.structs.replace(fault, id=id) for id, fault in faults.items()]

    async def ban(self, bans: list[Ban], may_spread: bool = True) -> None:
        """Quarantines candidates, and removes the results that they had won or are on trial in."""

        def add(db: Connection, ban: Ban) -> None:
            problem = subject_of(ban.problem, None) if ban.problem else _EVERY_PROBLEM
            row = (ban.environment, ban.candidate, problem)
            db.execute("INSERT OR IGNORE INTO quarantine VALUES (?, ?, ?, ?)", (*row, encode(ban)))
            db.execute(
                "DELETE FROM results WHERE environment = ? AND (winner = ? OR instr(rule, ?)) "
                "AND ? IN (problem, '*')",
                (ban.environment, ban.candidate, encode(ban.candidate), problem),
            )

        def change(db: Connection) -> None:
            for ban in bans:
                add(db, ban)
                query = "SELECT count(*) FROM quarantine WHERE environment = ? AND candidate = ?"
                (count,) = db.execute(query, (ban.environment, ban.candidate)).fetchone()
                if count >= BANS_TO_SPREAD and may_spread:
                    reason = f"failed on {count} problems"
                    add(db, msgspec.structs.replace(ban, problem=None, reason=reason))

        await self._write(change, self._new_epoch)

    def banned(self, environment: Environment, problem: Problem) -> dict[str, Ban]:
        rows = self._read(
            "SELECT candidate, body FROM quarantine WHERE environment = ? AND problem IN (?, ?)",
            *(digest(environment), subject_of(problem, None), _EVERY_PROBLEM),
        )
        # The candidate stays in quarantine even if the reason is lost.
        return {
            candidate: self._decode(Ban, candidate, body)
            or Ban(digest(environment), candidate, problem, "its record is damaged", 0)
            for candidate, body in rows
        }

    def quarantine(self) -> list[Ban]:
        return list(self._all(Ban, "SELECT rowid, body FROM quarantine ORDER BY rowid").values())

    async def clear_quarantine(self) -> int:
        return await self._write(lambda db: db.execute("DELETE FROM quarantine").rowcount)
