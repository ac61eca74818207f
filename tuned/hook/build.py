"""Compiling the hook against the installed torch, once for each torch build.

Ranks that start together take turns on a kernel lock, which a killed build cannot leave behind,
and the library appears under its name only when it is whole.
"""

import ctypes
import fcntl
import os
import platform
import shlex
import subprocess
import sys
import time
from pathlib import Path

import torch

from tuned import gpus, launcher, paths
from tuned.errors import TunedError
from tuned.native import torch_build
from tuned.results import digest

_TIMEOUT_S = 900


def library_path() -> Path:
    sources = sorted((paths.data_dir() / "csrc").rglob("*.*"))
    texts = [source.read_text() for source in sources]
    key = digest(torch_build(), gpus.is_nvidia(), platform.machine(), texts)
    return paths.cache_dir() / f"hook-{key}.so"


def load() -> ctypes.CDLL:
    path = library_path()
    if not path.exists():
        _build(path)
    try:
        return ctypes.CDLL(str(path))
    except OSError:  # damaged, or built on a system with other libraries
        path.unlink(missing_ok=True)
        _build(path)
        return ctypes.CDLL(str(path))


def _build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists():
            return
        print(
            f"gemm-tuned: compiling the hook for torch {torch.__version__}, once",
            file=sys.stderr,
            flush=True,
        )
        for stale in path.parent.glob(f"{path.stem}.*.part"):
            stale.unlink(missing_ok=True)
        part = path.with_suffix(f".{time.time_ns()}.part")
        _compile(part)
        with part.open("rb") as file:
            os.fsync(file.fileno())
        part.replace(path)


def _compile(output: Path) -> None:
    root, sources = Path(torch.__file__).parent, paths.data_dir() / "csrc"
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-w"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(root / "include"), "-I", str(sources), str(sources / "hook.cpp")),
        *("-L", str(root / "lib"), "-lc10", "-ltorch_cpu", "-o", str(output)),
        *(("-DGT_CUDA", "-ltorch_cuda") if gpus.is_nvidia() else ()),
    ]
    advice = "Install a C++20 compiler as c++, or name one in CXX"
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
            env=launcher.helper_environment(),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TunedError(f"cannot build the hook ({error}). {advice}", "no_hook") from None
    if done.returncode != 0:
        said = [line for line in done.stderr.splitlines() if "error" in line] or ["it failed"]
        raise TunedError(f"cannot build the hook ({command[0]}: {said[0]}). {advice}", "no_hook")
