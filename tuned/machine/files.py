"""Telling that a file has changed without reading it, and writing one whole."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tuned.errors import TunedError


def file_stamp(path: str | None) -> tuple[int, int, int] | None:
    try:
        stat = Path(path or "").stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def is_writable(folder: Path) -> bool:
    """Whether it is, or could be made."""
    nearest = next((p for p in (folder, *folder.parents) if os.access(p, os.F_OK)), Path("/"))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one."""
    if path.exists() and not path.is_file():  # /dev/stdout, a pipe
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    part = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with part.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    except TunedError:  # of which one is an OSError too
        raise
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            part.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
