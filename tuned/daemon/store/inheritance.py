"""A node's first store, made from the one that the nodes of a shared home used to have together."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

import msgspec
import structlog

from tuned import life
from tuned.daemon.store.database import FILE, check
from tuned.errors import StoreError
from tuned.results import Result

log = structlog.get_logger()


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
