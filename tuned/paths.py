"""Where the socket, the state and the settings are."""

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tuned.errors import BadInput
from tuned.results import digest

APP = "gemm-tuned"
SYSTEM_SOCKET = Path("/run/gemm-tuned/daemon.sock")
MAX_SOCKET_BYTES = 107


def _override(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def state_dir() -> Path:
    return _override("GEMM_TUNED_STATE_DIR") or platformdirs.user_state_path(APP)


def cache_dir() -> Path:
    return _override("GEMM_TUNED_CACHE_DIR") or platformdirs.user_cache_path(APP)


class ConfigPath(NamedTuple):
    path: Path
    required: bool


def config_path() -> ConfigPath:
    if named := _override("GEMM_TUNED_CONFIG"):
        return ConfigPath(named, True)
    return ConfigPath(platformdirs.user_config_path(APP) / f"{APP}.toml", False)


def own_socket() -> Path:
    """Where a daemon that this user starts listens. Each state folder has a socket of its own."""
    if named := _override("GEMM_TUNED_SOCKET"):
        return checked_socket(named)
    runtime = _override("XDG_RUNTIME_DIR")
    folder = runtime / APP if runtime else platformdirs.user_state_path(APP)
    state = _override("GEMM_TUNED_STATE_DIR")
    return checked_socket(folder / (f"{digest(str(state))}.sock" if state else "daemon.sock"))


def client_socket() -> Path:
    """The user's own daemon if there is one, else the system's if it admits them."""
    own = own_socket()
    chosen = _override("GEMM_TUNED_SOCKET") or _override("GEMM_TUNED_STATE_DIR")
    if not chosen and not os.access(own, os.W_OK) and os.access(SYSTEM_SOCKET, os.W_OK):
        return SYSTEM_SOCKET
    return own


def checked_socket(path: Path) -> Path:
    if len(bytes(path)) > MAX_SOCKET_BYTES:
        raise BadInput(
            f"the socket path {path} is too long ({len(bytes(path))} bytes; the limit is "
            f"{MAX_SOCKET_BYTES}): set GEMM_TUNED_SOCKET to a shorter one"
        )
    return path


def data_dir() -> Path:
    """The hook's source and the systemd units, installed beside the native module."""
    from importlib.util import find_spec

    spec = find_spec("tuned._native")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "_data"
