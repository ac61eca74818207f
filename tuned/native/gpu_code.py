"""Our own code for NVIDIA's GPUs (csrc/cuda/device): compiled at its first use, and cached.

The compiler is the NVRTC that came with torch, so no CUDA toolkit is needed.
"""

import contextlib
import functools
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

import torch

from tuned.connection import launcher
from tuned.errors import TunedError
from tuned.machine import paths
from tuned.machine.files import write_atomically
from tuned.native.bridge import _native
from tuned.native.torch_files import torch_folder
from tuned.problem import Problem
from tuned.results import digest

_TIMEOUT_S = 25
_TYPES = {"float16": "float16", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
"""For the thin multiply. The other types need only the copies and sums, which every build has."""


@functools.cache
def _compiler() -> list[str]:
    """The files of torch's own NVRTC, with those that it loads itself first.

    A program may have loaded another, as CuPy does. The choice must not depend on that, or the
    program's fingerprint would not be its worker's.
    """
    major, _, minor = (torch.version.cuda or "").partition(".")
    name = re.compile(rf"libnvrtc(-[0-9a-f]+)?\.so\.{major}(\.\d+)*")

    def builtins(compiler: Path, release: str) -> list[Path]:
        return sorted(compiler.parent.glob(f"libnvrtc-builtins.so.{release}*"))

    def among(files: Iterable[Path]) -> list[Path]:
        """Only the builtins have the minor version in their name."""
        found = (path for path in files if name.fullmatch(path.name))
        return sorted(found, key=lambda path: (not builtins(path, f"{major}.{minor}"), path))

    import psutil  # not at the top, since a program on the CPU would wait for it

    root = torch_folder()
    # Wheels bring it along. Other builds of torch have the system's, which they have loaded.
    found = (
        among(root.glob("lib/libnvrtc*"))
        or among(root.parent.glob("nvidia/*/lib/libnvrtc*"))
        or among(Path(each.path) for each in psutil.Process().memory_maps())
    )
    return [str(path) for path in (*builtins(found[0], major), found[0])] if found else []


def version() -> str:
    """Of the sources and their compiler, whose name tells only its major version."""
    sizes = [Path(path).stat().st_size for path in _compiler()[-1:]]
    return digest(_native.GPU_KERNELS_VERSION, sizes)[:12]


def for_problem(problem: Problem, ordinal: int) -> _native.Code:
    """Raises TunedError."""
    gpu = torch.cuda.get_device_properties(ordinal)
    a, b = (_TYPES.get(t, "bfloat16") for t in (problem.dtype, problem.b_dtype or problem.dtype))
    code = _code(10 * gpu.major + gpu.minor, a, b)
    if isinstance(code, str):
        raise TunedError(f"our own GPU code cannot be compiled: {code}", "no_gpu_code")
    return code


@functools.cache
def _code(capability: int, a: str, b: str) -> "_native.Code | str":
    """Or why there is none, so that a failure is not repeated either."""
    options = [f"-arch=sm_{capability}", "-std=c++17", f"-DGT_A=Type::{a}", f"-DGT_B=Type::{b}"]
    path = paths.cache_dir() / f"gpu-{digest(version(), options)}.cubin"
    with contextlib.suppress(OSError):
        return _native.Code(path.read_bytes(), capability)
    if not _compiler():
        return f"torch has no NVRTC for its CUDA {torch.version.cuda}"
    arguments = str(paths.data_dir() / "gpu"), *_compiler(), "--", *options
    try:
        done = subprocess.run(
            launcher.helper_command("tuned.native.nvrtc", *arguments),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
            env=launcher.helper_environment(),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode != 0 or not done.stdout:
        return done.stderr.decode(errors="replace").strip()[-500:] or "the compiler was killed"
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, done.stdout)
    return _native.Code(done.stdout, capability)
