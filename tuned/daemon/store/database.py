"""The SQLite file: its format version, durable writes, and errors that say what to do.

Writes run on one thread of their own, so a slow disk never holds up the event loop. A file that
cannot be used is left exactly as it was found.

The store is whatever file is at its path: if that is deleted, replaced or overwritten, the next
read or write opens the new one. The write-ahead log is emptied after every write, so that the file
alone is a whole backup, and no old log is ever played over a restored one.
"""

import asyncio
import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tuned.errors import Refused, StoreError

T = TypeVar("T")

FILE = "store.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"gemt")
_CACHE_KIB = 16 * 1024
"""Enough for the largest request's pages, which are otherwise written more than once."""
_PAGE_BYTES = 8192
"""For a new file. A result is just over half of SQLite's usual page, and would waste the rest."""
_STILL_S = 0.05
"""For how long a file that has changed must lie still. A copy may be under way."""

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


def check(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is new. Raises unless it is that, or ours and whole."""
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
        raise StoreError(f"{path} is not a gemm-tuned store: move it away")
    if version != FORMAT_VERSION:
        raise StoreError(
            f"the store {path} has format version {version}, and this gemm-tuned "
            f"reads version {FORMAT_VERSION}: upgrade gemm-tuned, or move the file away"
        )
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(" ".join(verdict.split()))
    return False


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


def _stamp(path: Path) -> _Stamp | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return _Stamp(stat.st_ino, stat.st_size, stat.st_mtime_ns)


def _inode(path: Path) -> int | None:
    return stamp.inode if (stamp := _stamp(path)) else None


def _connect(uri: str) -> sqlite3.Connection:
    db = sqlite3.connect(uri, uri=True, check_same_thread=False)
    db.text_factory = lambda text: text.decode(errors="replace")  # one bad row fails no query
    return db


class Database:
    def __init__(self, path: Path, claim: Callable[[], object] = lambda: None) -> None:
        """`claim` makes sure that the folder exists and is this daemon's."""
        self.path = path.absolute()
        self.trouble: str | None = None
        """Why the last write failed, until one succeeds."""
        self.replacements = 0
        """How often another file has taken this one's place."""
        self._claim = claim
        self._log, self._index = Path(f"{self.path}-wal"), Path(f"{self.path}-shm")
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._seen: _Stamp | None = None
        self._refusal: Exception | None = None
        """What is wrong with the file as it was last seen, which need not be checked again."""
        self._companions: dict[Path, int | None] = {}
        # Whoever holds `_writing` may open the file again, and takes `_reading` to do so.
        self._writing, self._reading = threading.Lock(), threading.Lock()
        with self._explained():
            self._open()
        self._thread = ThreadPoolExecutor(1, "store")

    def _open(self, checked: bool = False) -> None:
        """Where nothing can be written, as on a full disk, it opens the file for reading alone."""
        try:
            self._open_for_writing(checked)
        except sqlite3.OperationalError as error:
            self._close()
            self.trouble = self._unusable(error)
            self._reader = self._open_for_reading(checked)
        finally:
            self._seen = _stamp(self.path)

    def _open_for_writing(self, checked: bool) -> None:
        uri = self.path.as_uri()
        if not checked and self.path.exists():
            with contextlib.closing(_connect(f"{uri}?mode=ro")) as db:
                check(db, self.path)
        self._writer = _connect(uri)
        self._writer.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        self._writer.execute("PRAGMA journal_mode = WAL")
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        if not self._writer.execute("SELECT 1 FROM sqlite_master").fetchall():
            self._writer.executescript(_SCHEMA)
        self._empty_log(self._writer)
        self._reader = _connect(uri)
        self._companions = {path: _inode(path) for path in (self._log, self._index)}

    def _open_for_reading(self, checked: bool) -> sqlite3.Connection:
        if (file := _stamp(self.path)) and file.size:
            # Either way needs no index file, for which there is no room.
            logged = (log := _stamp(self._log)) and log.size
            with contextlib.ExitStack() as undo:
                db = _connect(self.path.as_uri() + ("" if logged else "?immutable=1"))
                undo.callback(db.close)
                db.execute("PRAGMA locking_mode = EXCLUSIVE")
                if not checked:
                    check(db, self.path)
                if db.execute("SELECT 1 FROM sqlite_master").fetchall():
                    undo.pop_all()
                    return db
        db = _connect("file::memory:")
        db.executescript(_SCHEMA)
        return db

    @staticmethod
    def _empty_log(db: sqlite3.Connection) -> None:
        # What is in the log is safe, so this gives way to a full disk, or to an outside reader.
        db.execute("PRAGMA busy_timeout = 100")
        with contextlib.suppress(sqlite3.OperationalError):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        db.execute("PRAGMA busy_timeout = 5000")

    def _close(self) -> None:
        for db in (self._reader, self._writer):
            if db:
                db.close()
        self._reader = self._writer = None
        self._companions = {}

    def _follow(self, to_write: bool) -> None:
        """Makes sure that what is open is the file at the path. Hold `_writing`."""
        now = _stamp(self.path)
        replaced = now != self._seen
        whole = all(_inode(path) == inode for path, inode in self._companions.items())
        if not replaced and whole and (self._writer or not to_write):
            return
        if not replaced and self._reader is None and self._refusal:
            raise self._refusal.with_traceback(None)
        for _ in range(20 * replaced):
            time.sleep(_STILL_S)
            before, now = now, _stamp(self.path)
            if now == before:
                break
        with self._reading:
            checked, companions = not replaced and self._reader is not None, self._companions
            moved = (now and now.inode) != (self._seen and self._seen.inode)
            self._close()
            self.replacements += replaced
            self._seen, self._refusal = now, None
            self._claim()
            for path, inode in companions.items():  # SQLite leaves those of a file that has gone
                if moved and _inode(path) == inode:
                    path.unlink(missing_ok=True)
            try:
                self._open(checked)
            except (StoreError, sqlite3.DatabaseError) as error:
                self._close()
                if not isinstance(error, sqlite3.OperationalError):
                    self._refusal = error
                raise

    def _unusable(self, error: Exception) -> str:
        return (
            f"cannot use the store {self.path} ({error}): free some disk space, and check "
            "the folder's permissions"
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, Refused) as error:
            self.trouble = str(error)
            raise StoreError(self.trouble) from None
        except (sqlite3.OperationalError, OSError) as error:
            self.trouble = self._unusable(error)
            raise StoreError(self.trouble) from None
        except sqlite3.DatabaseError as error:
            self.trouble = (
                f"the store {self.path} is damaged ({error}), and was left as it is: restore it, "
                "or move it away to start afresh"
            )
            raise StoreError(self.trouble) from None

    def look(self) -> None:
        """Notices a file that was replaced. A write that is under way does so itself."""
        if self._writing.acquire(blocking=False):
            try:
                with self._explained():
                    self._follow(to_write=False)
            finally:
                self._writing.release()

    def read(self, query: str, *values: object) -> list[Any]:
        self.look()
        with self._explained(), self._reading:
            if self._reader is None:
                raise StoreError(self.trouble or "the store is closed: start the daemon again")
            return self._reader.execute(query, values).fetchall()

    async def write(
        self, change: Callable[[sqlite3.Connection], T], then: Callable[[], object] = lambda: None
    ) -> T:
        """Runs `change` as one transaction, which is on disk when this returns. That, and `then`
        after it, happen on the store's thread even if the caller is cancelled."""

        def transact() -> T:
            with self._writing, self._explained():
                while True:
                    self._follow(to_write=True)
                    if (db := self._writer) is None:
                        raise StoreError(self.trouble or "")
                    outcome, arrived = self._commit(db, change)
                    then()
                    if arrived:
                        return outcome

        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(transact)))

    def _commit(
        self, db: sqlite3.Connection, change: Callable[[sqlite3.Connection], T]
    ) -> tuple[T, bool]:
        """The outcome, and whether the file that took it is still the one at the path."""
        before = db.total_changes
        try:
            with db:
                outcome = change(db)
            if isinstance(outcome, sqlite3.Cursor):
                # Freed on the caller's thread, it would reset a statement that a later write runs.
                outcome.close()
            if db.total_changes != before:
                self.trouble = None
                self._empty_log(db)
        finally:
            now = _stamp(self.path)
            if arrived := bool(now and self._seen and now.inode == self._seen.inode):
                self._seen = now
        return outcome, arrived

    def close(self) -> None:
        self._thread.shutdown()
        self._close()
