"""Where the socket, the state and the settings are."""

import functools
import os
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tuned.errors import BadInput
from tuned.machine import host
from tuned.machine.files import is_writable
from tuned.results import digest

APP = "gemm-tuned"
SYSTEM_SOCKET = Path("/run/gemm-tuned/daemon.sock")
MAX_SOCKET_BYTES = 107
PLACES = ("GEMM_TUNED_SOCKET", "GEMM_TUNED_STATE_DIR", "GEMM_TUNED_CONFIG", "GEMM_TUNED_CACHE_DIR")

_is_shared = functools.cache(host.is_shared)


def override(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def shown(path: str | Path) -> str:
    """As text that JSON can hold, which a file's name need not be."""
    return os.fsencode(path).decode(errors="backslashreplace")


def shared_state_dir() -> Path | None:
    """The default state folder, if other machines may see it too."""
    if override("GEMM_TUNED_STATE_DIR"):
        return None
    usual = platformdirs.user_state_path(APP)
    return usual if _is_shared(usual) else None


def state_dir() -> Path:
    """A store, its lock and its daemon belong to one machine."""
    if shared := shared_state_dir():
        return shared / "nodes" / os.uname().nodename
    if named := override("GEMM_TUNED_STATE_DIR"):
        return named
    usual = platformdirs.user_state_path(APP)
    if is_writable(usual) or os.access(usual / "daemon.sock", os.F_OK):
        return usual
    return _temporary_dir() or usual


def _temporary_dir() -> Path | None:
    """For a container or a service with no home. Anyone could have taken its name first."""
    try:
        folder = Path(tempfile.gettempdir(), f"{APP}-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    is_private = (
        found.st_uid == os.geteuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077
    )
    return folder if is_private else None


def has_store() -> bool:
    return any(
        os.access(f / "store.sqlite", os.F_OK) for f in (state_dir(), shared_state_dir()) if f
    )


def cache_dir() -> Path:
    return override("GEMM_TUNED_CACHE_DIR") or platformdirs.user_cache_path(APP)


class ConfigPath(NamedTuple):
    path: Path
    required: bool


def config_path() -> ConfigPath:
    if named := override("GEMM_TUNED_CONFIG"):
        return ConfigPath(named, True)
    return ConfigPath(platformdirs.user_config_path(APP) / f"{APP}.toml", False)


def _runtime_dir() -> Path | None:
    """A batch job inherits the name of one that its node lacks, and `su` another user's."""
    if (folder := override("XDG_RUNTIME_DIR")) is None:
        return None
    try:
        ours = folder.stat().st_uid == os.geteuid() and os.access(folder, os.W_OK | os.X_OK)
    except OSError:
        return None
    return folder if ours and folder.is_dir() and not _is_shared(folder) else None


def state_socket() -> Path | None:
    """Where all who share the state find its daemon, whatever their runtime folders."""
    return None if override("GEMM_TUNED_SOCKET") else state_dir() / "daemon.sock"


def _runtime_socket(runtime: Path) -> Path:
    state = override("GEMM_TUNED_STATE_DIR")
    return runtime / APP / (f"{digest(shown(state))}.sock" if state else "daemon.sock")


def own_socket() -> Path:
    """Where a daemon that this user starts listens. Each state folder has a socket of its own."""
    if named := override("GEMM_TUNED_SOCKET"):
        return checked_socket(named)
    runtime = _runtime_dir()
    return _runtime_socket(runtime) if runtime else state_dir() / "daemon.sock"


def is_own(path: Path) -> bool:
    """Whether `own_socket` gives this path, or did before a logout took the runtime folder."""
    if named := override("GEMM_TUNED_SOCKET"):
        return path == named
    runtime = override("XDG_RUNTIME_DIR")
    return path in (state_socket(), runtime and _runtime_socket(runtime))


def has_chosen() -> bool:
    """Whether the user has said which daemon to use."""
    return bool(override("GEMM_TUNED_SOCKET") or override("GEMM_TUNED_STATE_DIR"))


def is_shut_out() -> bool:
    """Whether the system's daemon would be used, if only it admitted this user."""
    there = os.access(SYSTEM_SOCKET, os.F_OK)
    return there and not has_chosen() and not os.access(SYSTEM_SOCKET, os.W_OK)


def checked_socket(path: Path) -> Path:
    """A socket that the user names is for other clients too, so it must fit in an address."""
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
