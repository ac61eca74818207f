"""Starting a per-user daemon on demand. Losing the race to start it is normal."""

import contextlib
import fcntl
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tuned.connection import transport
from tuned.errors import DaemonUnavailable, TunedError
from tuned.machine import paths, switches

_START_TIMEOUT_S = 60
_HANDOVER_S = 5
_TURN_S = 15
_LOG_BYTES = 8 * 2**20
ON_DEMAND = "GEMM_TUNED_ON_DEMAND"
"""Tells a daemon that its limits are some program's, and that nobody meant them for it."""
# What is said to one process, which its helpers must not hear.
_PRIVATE = (ON_DEMAND, switches.ENABLE, "GEMM_TUNED_RUN", "NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_")
# How many threads one program has, and where, says nothing about the others that the daemon serves.
# Whether idle threads may spin is a matter of the machine, and is kept.
_OF_THREADS = re.compile(r"(?!OMP_WAIT_POLICY)(G?OMP_|KMP_|MKL_DYNAMIC|.*_NUM_THREADS)")

is_listening = transport.is_listening


def helper_command(module: str, *arguments: str) -> list[str]:
    # -P keeps a folder named tuned or torch in the working directory from being imported.
    return [sys.executable, "-P", "-m", module, *arguments]


def helper_environment(*without: str) -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith(_PRIVATE + without)}


def start_daemon(path: Path) -> None:
    """Returns once a daemon listens at `path`."""
    try:
        place = paths.own_socket() if paths.is_own(path) else path
        with _turn(place.with_name(f"{place.name}.start")):
            _spawn_until_one_listens(path)
    except DaemonUnavailable:
        raise
    except OSError as error:
        raise DaemonUnavailable(
            f"cannot start a daemon: {error}. Check GEMM_TUNED_SOCKET and GEMM_TUNED_STATE_DIR"
        ) from None


def start_for_program_soon() -> None:
    """Returns at once. Whoever needs the daemon later finds out if it did not start."""

    def start() -> None:
        with contextlib.suppress(TunedError, OSError):
            if not is_listening(path := transport.client_socket()):
                start_daemon(path)

    threading.Thread(target=start, name="gemm-tuned", daemon=True).start()


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Taking turns only saves work, so a starter that is stopped or stuck is not waited for."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    deadline = time.monotonic() + _TURN_S
    with path.open("w") as turn:
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        try:
            yield
        finally:  # closing is not enough if the program has forked meanwhile
            fcntl.flock(turn, fcntl.LOCK_UN)


def _spawn_until_one_listens(path: Path) -> None:
    """Another daemon may hold the lock and not listen: it is starting, or stopping."""
    deadline = time.monotonic() + _HANDOVER_S
    while not is_listening(path):
        try:
            _spawn(path)
        except DaemonUnavailable as error:
            if "already running" not in str(error) or time.monotonic() > deadline:
                raise


def _spawn(path: Path) -> None:
    paths.state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    log = paths.state_dir() / "daemon.log"
    if log.exists() and log.stat().st_size > _LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
    variables = {k: v for k, v in helper_environment().items() if not _OF_THREADS.match(k)}
    variables[ON_DEMAND] = "1"
    # The daemon has another working directory.
    variables |= {name: str(place) for name in paths.PLACES if (place := paths.override(name))}
    variables["SSL_CERT_FILE"] = os.devnull  # aiohttp's import would spend 0.1 s on certificates
    if not paths.is_own(path):
        variables["GEMM_TUNED_SOCKET"] = str(path)
    with log.open("ab") as output:
        start = output.tell()
        daemon = subprocess.Popen(
            helper_command("tuned", "serve"),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=variables,
            start_new_session=True,
        )
    threading.Thread(target=daemon.wait, daemon=True).start()
    deadline = time.monotonic() + _START_TIMEOUT_S
    while True:
        ended = daemon.returncode is not None or time.monotonic() > deadline
        if is_listening(path):
            return
        if ended:
            said = []
            with contextlib.suppress(OSError):
                said = log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
            reason = said[-1].removeprefix("error: ") if said else f"see {log}"
            raise DaemonUnavailable(f"the daemon did not start: {reason}")
        time.sleep(0.02)
