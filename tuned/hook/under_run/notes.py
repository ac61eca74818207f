"""What the processes of one `gemm-tuned run` leave in its folder, for it to read when they end.

startup/_gemm_tuned_startup.py repeats some of these names, since it may be unable to import them.
"""

import contextlib
import os
import threading
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")

STATS = ".json"
SUMMARY = ".txt"
"""The same as words, which `run` prints as they are for a program of one process."""
OPERATORS = ".operators"
"""For `compare`: the time in each operator that we do not cover."""
# The rest is only for `--tune`.
WANTED = ".wanted"
"""What the process would still ask the daemon for."""
OBSTACLE = ".obstacle"
"""Why some of its shapes cannot be tuned, as plain text."""
SAW_PYTHON, SAW_TORCH = "saw-python", "saw-torch"
"""Empty files that show how far any process got."""


_name = ""
"""More than the pid, which the system reuses, and which an exec keeps."""


def _take_new_name() -> None:
    global _name
    _name = f"{os.getpid()}-{os.urandom(4).hex()}"


_take_new_name()
os.register_at_fork(after_in_child=_take_new_name)


def are_read() -> bool:
    return bool(os.environ.get("GEMM_TUNED_RUN"))


def is_tuned_afterwards() -> bool:
    return are_read() and bool(os.environ.get("GEMM_TUNED_RUN_TUNE"))


def are_operators_timed() -> bool:
    return are_read() and bool(os.environ.get("GEMM_TUNED_RUN_OPERATORS"))


def _write(kind: str, data: bytes) -> None:
    with contextlib.suppress(OSError, KeyError):  # a process may outlive `run`
        folder = Path(os.environ["GEMM_TUNED_RUN"])
        part = folder / f"{_name}-{threading.get_native_id()}.part"
        part.write_bytes(data)
        part.replace(folder / f"{_name}{kind}")


def leave(kind: str, note: object) -> None:
    """Replaces this process's earlier one."""
    _write(kind, msgspec.json.encode(note))


def leave_summary(text: str) -> None:
    _write(SUMMARY, text.encode(errors="replace"))


def leave_obstacle(reason: str) -> None:
    if is_tuned_afterwards():
        _write(OBSTACLE, reason.encode(errors="replace"))


def read(folder: Path, kind: str, of: type[T]) -> list[T]:
    return [msgspec.json.decode(file.read_bytes(), type=of) for file in folder.glob(f"*{kind}")]


def obstacles(folder: Path) -> list[str]:
    files = folder.glob(f"*{OBSTACLE}")
    return sorted({file.read_bytes().decode(errors="replace") for file in files})
