"""Where files lie, telling that one has changed without reading it, and writing one whole."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tuned.errors import TunedError


def file_stamp(path: str | None) -> tuple[int, int, int] | None:
    try:
        stat = Path(path or "").stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


class Mount(NamedTuple):
    shown: Path
    """The folder of the file system that is mounted."""
    place: Path
    kind: str
    options: list[str]


def mounts(root: Path = Path("/")) -> Iterator[Mount]:
    def path_of(word: bytes) -> Path:
        return Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), word)))

    with contextlib.suppress(OSError):
        for line in (root / "proc/self/mountinfo").read_bytes().splitlines():
            where, what = (part.split(b" ") for part in line.split(b" - ", 1))
            kind, options = os.fsdecode(what[0]), os.fsdecode(what[-1]).split(",")
            yield Mount(path_of(where[3]), path_of(where[4]), kind, options)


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
    part = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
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
