"""Running the C++ compiler for the hook.

`python -m tuned.hook.binary.compiler FILE probe|known OPTION...` does it at the lowest priority,
for a caller that hands down its turn.

Ranks that start together take turns on a kernel lock, which a killed build cannot leave behind,
and the library appears under its name only when it is whole, and has been probed if it must be.
"""

import contextlib
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tuned.connection import launcher
from tuned.errors import TunedError
from tuned.hook.binary import probe
from tuned.machine.files import file_stamp
from tuned.results import digest

_TIMEOUT_S = 900
_FAILED_FOR_S = 3600


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def exists() -> bool:
    return shutil.which(_compiler()[0]) is not None


def _stamp() -> str:
    return digest(_compiler(), file_stamp(shutil.which(_compiler()[0])))


@contextlib.contextmanager
def turn(path: Path, wait: bool) -> Iterator[int | None]:
    """The lock's descriptor, or None if it is another's turn."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("w")
    except OSError as error:
        raise TunedError(
            f"cannot keep the hook in {path.parent} ({error.strerror}): "
            "set GEMM_TUNED_CACHE_DIR to a folder that you can write to",
            "no_hook",
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield None
        else:
            yield lock.fileno()


def repeat_failure(path: Path) -> None:
    """Raises what this compiler said a short while ago, so that every rank does not try again."""
    record = path.with_suffix(".failed")
    with contextlib.suppress(OSError):
        compiler, _, message = record.read_text().partition("\n")
        if compiler == _stamp() and time.time() - record.stat().st_mtime < _FAILED_FOR_S:
            raise TunedError(f"{message}; `gemm-tuned build-hook` tries again", "no_hook")


def build(
    path: Path, options: list[str], probes: bool, timeout_s: float | None = _TIMEOUT_S
) -> None:
    """Only in one's turn."""
    for stale in path.parent.glob(f"{path.stem}.*.part"):
        stale.unlink(missing_ok=True)
    part = path.with_suffix(f".{time.time_ns()}.part")
    try:
        _compile([*_compiler(), *options, "-o", str(part)], timeout_s)
        if probes:
            probe.run(part, path)
    except TunedError as error:
        path.with_suffix(".failed").write_text(f"{_stamp()}\n{error}")
        raise
    with part.open("rb") as file:
        os.fsync(file.fileno())
    part.replace(path)


def _compile(command: list[str], timeout_s: float | None) -> None:
    advice = "Install a C++20 compiler as c++, or name one in CXX"
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            env=launcher.helper_environment(),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TunedError(f"cannot build the hook ({error}). {advice}", "no_hook") from None
    if done.returncode != 0:
        said = [line for line in done.stderr.splitlines() if "error" in line] or ["it failed"]
        raise TunedError(f"cannot build the hook ({command[0]}: {said[0]}). {advice}", "no_hook")


if __name__ == "__main__":
    os.nice(19)
    # A busy program may leave it no time, so it has no limit.
    build(Path(sys.argv[1]), sys.argv[3:], sys.argv[2] == "probe", timeout_s=None)
