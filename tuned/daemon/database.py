"""The SQLite file: its format version, durable writes, and errors that say what to do.

Writes run on one thread of their own, so a slow disk never holds up the event loop. A file that
cannot be used is left exactly as it was found.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from tuned.errors import StoreError

T = TypeVar("T")

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"gemt")

_SCHEMA = f"""
BEGIN;
CREATE TABLE environments (id TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE devices (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, body BLOB NOT NULL);
CREATE TABLE results (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, environment TEXT NOT NULL,
    problem TEXT NOT NULL, winner TEXT NOT NULL, family TEXT NOT NULL, size REAL NOT NULL,
    unverified INTEGER NOT NULL, retries INTEGER NOT NULL, calls INTEGER NOT NULL DEFAULT 0,
    saved_s REAL NOT NULL DEFAULT 0, rule BLOB NOT NULL, body BLOB NOT NULL);
CREATE INDEX results_in_order ON results (environment, seq);
CREATE INDEX results_by_size ON results (family, size);
CREATE INDEX results_unsettled ON results (environment, retries) WHERE retries > 0;
CREATE TABLE jobs (id TEXT PRIMARY KEY, task BLOB NOT NULL);
CREATE TABLE finished (seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TABLE faults (id INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL);
CREATE TABLE quarantine (
    environment TEXT NOT NULL, candidate TEXT NOT NULL, problem TEXT NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (environment, problem, candidate));
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trouble: str | None = None
        """Why the last write failed, until one succeeds."""
        with self._explained():
            fresh = self._inspect()
            self._writer = sqlite3.connect(path, check_same_thread=False)
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("PRAGMA synchronous = FULL")
            if fresh:
                self._writer.executescript(_SCHEMA)
            self._reader = sqlite3.connect(path)
        self._thread = ThreadPoolExecutor(1, "store")

    def _inspect(self) -> bool:
        """Whether the file is new. Raises unless it is that, or ours and whole."""
        if not self.path.exists():
            return True
        with contextlib.closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as db:
            owner, version, tables = (
                db.execute(query).fetchone()[0]
                for query in (
                    "PRAGMA application_id",
                    "PRAGMA user_version",
                    "SELECT count(*) FROM sqlite_master",
                )
            )
            if (owner, version, tables) == (0, 0, 0):
                return True
            if owner != _APPLICATION_ID:
                raise StoreError(f"{self.path} is not a gemm-tuned store: move it away")
            if version != FORMAT_VERSION:
                raise StoreError(
                    f"the store {self.path} has format version {version}, and this gemm-tuned "
                    f"reads version {FORMAT_VERSION}: upgrade gemm-tuned, or move the file away"
                )
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
        return False

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            self.trouble = (
                f"cannot use the store {self.path} ({error}): free some disk space, and check "
                "the folder's permissions"
            )
            raise StoreError(self.trouble) from None
        except sqlite3.DatabaseError as error:
            self.trouble = (
                f"the store {self.path} is damaged ({error}), and was left as it is: restore it, "
                "or move it away to start afresh"
            )
            raise StoreError(self.trouble) from None

    def read(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._reader.execute(query, values).fetchall()

    async def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `change` as one transaction, which is on disk when this returns."""

        def transact() -> T:
            with self._explained(), self._writer:
                before = self._writer.total_changes
                outcome = change(self._writer)
            if self._writer.total_changes != before:
                self.trouble = None
            return outcome

        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(transact)))

    def close(self) -> None:
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()
