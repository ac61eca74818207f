"""Starting a per-user daemon on demand. Losing the race to start it is normal."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from tuned import paths
from tuned.errors import DaemonUnavailable

_START_TIMEOUT_S = 60
_HANDOVER_S = 5
_LOG_BYTES = 8 * 2**20
# What `run` and systemd say to one process, which its helpers must not hear.
_PRIVATE = ("GEMM_TUNED_RUN", "NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_")


def helper_command(module: str, *arguments: str) -> list[str]:
    # -P keeps a folder named tuned or torch in the working directory from being imported.
    return [sys.executable, "-P", "-m", module, *arguments]


def helper_environment(*without: str) -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith(_PRIVATE + without)}


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:  # its backlog is full
            pass
        return True


def start_daemon(path: Path, environment: Mapping[str, str] | None = None) -> None:
    """Returns once a daemon listens at `path`."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.with_name(f"{path.name}.start").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            try:
                _spawn_until_one_listens(path, environment or helper_environment())
            finally:  # closing is not enough if the program has forked meanwhile
                fcntl.flock(turn, fcntl.LOCK_UN)
    except DaemonUnavailable:
        raise
    except OSError as error:
        raise DaemonUnavailable(
            f"cannot start a daemon: {error}. Check GEMM_TUNED_SOCKET and GEMM_TUNED_STATE_DIR"
        ) from None


def _spawn_until_one_listens(path: Path, environment: Mapping[str, str]) -> None:
    """Another daemon may hold the lock and not listen: it is starting, or stopping."""
    deadline = time.monotonic() + _HANDOVER_S
    while not is_listening(path):
        try:
            _spawn(path, environment)
        except DaemonUnavailable as error:
            if "already running" not in str(error) or time.monotonic() > deadline:
                raise


def _spawn(path: Path, environment: Mapping[str, str]) -> None:
    paths.state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    log = paths.state_dir() / "daemon.log"
    if log.exists() and log.stat().st_size > _LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
    places = {"GEMM_TUNED_SOCKET": str(path), "GEMM_TUNED_STATE_DIR": str(paths.state_dir())}
    if (config := paths.config_path()).required:
        places["GEMM_TUNED_CONFIG"] = str(config.path)
    with log.open("ab") as output:
        start = output.tell()
        daemon = subprocess.Popen(
            helper_command("tuned", "serve"),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env={**environment, **places},
            start_new_session=True,
        )
    threading.Thread(target=daemon.wait, daemon=True).start()
    deadline = time.monotonic() + _START_TIMEOUT_S
    while True:
        ended = daemon.returncode is not None or time.monotonic() > deadline
        if is_listening(path):
            return
        if ended:
            said = log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
            reason = said[-1].removeprefix("error: ") if said else f"see {log}"
            raise DaemonUnavailable(f"the daemon did not start: {reason}")
        time.sleep(0.02)
