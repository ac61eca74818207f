"""Starting from what was measured under another fingerprint. None of it is used unverified.

A job starts from its shape's winner for another thread count or an earlier release. A node's first
store is made from the one that the nodes of a shared home used to have together.
"""

import contextlib
import math
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec
import structlog

from tuned import life
from tuned.daemon.store.database import FILE, check
from tuned.daemon.store.records import Store
from tuned.errors import StoreError
from tuned.problem import Problem
from tuned.results import DEFAULT, Environment, Mode, Result, Span

log = structlog.get_logger()

_MOST_ENVIRONMENTS = 16


class Inherited(NamedTuple):
    winner: str
    is_for_these_threads: bool


def earlier_winner(
    store: Store, here: Environment, mode: Mode, problem: Problem, bucket: Span | None
) -> Inherited | None:
    """Of the shape on this model of device: for the nearest thread count, and then the newest."""
    kin = [each for each in store.environments().values() if each.device == here.device]
    found = [
        (abs(math.log((rule.mode.threads or 1) / (mode.threads or 1))), -(rule.created or 0), name)
        for environment in {here, *kin[-_MOST_ENVIRONMENTS:]}
        for rule in store.alike(environment, problem, bucket)
        if msgspec.structs.replace(rule.mode, threads=mode.threads) == mode
        and (environment, rule.mode) != (here, mode)
        and (name := life.winner_of(life.seen_by(rule, os.geteuid()))) != DEFAULT
    ]
    if not found:
        return None
    distance, _, winner = min(found)
    return Inherited(winner, distance == 0)


def _unverified(body: bytes) -> bytes:
    try:
        result = msgspec.json.decode(body, type=Result)
    except (msgspec.DecodeError, TypeError, ValueError):
        return body
    own = life.seen_by(result, os.geteuid())
    return msgspec.json.encode(life.imported(life.decided(own) if own.live else own))


def inherit(shared: Path, own: Path) -> None:
    """Any node may have measured those results, so each is verified here before it is used."""
    done = own / "inherited"
    if done.exists() or (own / FILE).exists() or not (shared / FILE).exists():
        return
    try:
        with tempfile.TemporaryDirectory(dir=own) as scratch:
            # Opened in place, its write-ahead log would be shared with another machine.
            for name in (FILE, f"{FILE}-wal"):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(shared / name, Path(scratch, name))
            with contextlib.closing(sqlite3.connect(Path(scratch, FILE))) as db, db:
                check(db, shared / FILE)
                db.create_function("unverified", 1, _unverified)
                db.execute(
                    "UPDATE results SET unverified = 1, retries = 1, body = unverified(body)"
                )
                db.execute("DELETE FROM jobs")
                db.execute("DELETE FROM devices")
            Path(scratch, FILE).replace(own / FILE)
        done.touch()
    except (OSError, sqlite3.Error, StoreError) as error:
        log.warning("starting without the shared store", path=str(shared / FILE), error=str(error))
