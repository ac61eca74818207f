"""The hook's library: one for each torch build, compiled when it is first needed."""

import ctypes
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import torch

from tuned.connection import launcher
from tuned.errors import TunedError
from tuned.hook.binary import compiler, library, probe
from tuned.hook.warn import warn_once
from tuned.machine import paths
from tuned.native import gpus
from tuned.native.bridge import torch_build
from tuned.results import digest

_MOST_STARTS = 3


def _name() -> str:
    sources = sorted((paths.data_dir() / "csrc").rglob("*.*"))
    texts = [source.read_text() for source in sources]
    return f"hook-{digest(torch_build(), gpus.is_nvidia(), platform.machine(), texts)}.so"


def library_path(to_keep: bool = False) -> Path:
    """Beside the package if it is there, or is `to_keep` and can go there: a cache folder is not
    copied to an image's next stage, and belongs to one user. A chosen cache folder goes first."""
    beside = paths.data_dir() / _name()
    is_beside = beside.exists() or (to_keep and os.access(beside.parent, os.W_OK))
    if is_beside and not os.environ.get("GEMM_TUNED_CACHE_DIR"):
        return beside
    return paths.cache_dir() / beside.name


def load(to_keep: bool = False) -> ctypes.CDLL:
    """`to_keep` is for `build-hook`, which also tries again at once after a failure."""
    path = library_path(to_keep)
    if not path.exists():
        if to_keep:
            path.with_suffix(".failed").unlink(missing_ok=True)
        _build(path)
    try:
        hook = ctypes.CDLL(str(path))
    except OSError:  # damaged, or built on a system with other libraries
        path.unlink(missing_ok=True)
        _build(path)
        hook = ctypes.CDLL(str(path))
    if differences := left_out(path):
        library.leave_out(hook, differences)
        listed = "; ".join(f"aten::{name} ({how})" for name, how in differences.items())
        warn_once(
            f"with torch {torch.__version__}, these operators do not behave as stock when hooked, "
            f"and are left to PyTorch: {listed}. A newer gemm-tuned may cover them."
        )
    return hook


def _needs_probe() -> bool:
    return probe.is_needed(torch.version.git_version)


def left_out(path: Path) -> dict[str, str]:
    """How each overload differs from stock, for the library at `path`. One that was copied without
    the probe's record is probed again."""
    if not _needs_probe():
        return {}
    if (differences := probe.kept(path)) is not None:
        return differences
    with compiler.turn(path, wait=True):
        differences = probe.kept(path)
        return probe.run(path, path) if differences is None else differences


def beside_the_program() -> Iterator[bool]:
    """Each step says whether the hook is there, and otherwise makes sure that some process is
    building it. That one takes only time that nobody else wants, and outlives the program."""
    path, starts = library_path(), 0
    while not path.exists():
        with compiler.turn(path, wait=False) as lock:
            if lock is not None and not path.exists():
                compiler.repeat_failure(path)
                if (starts := starts + 1) > _MOST_STARTS:
                    raise TunedError("the hook's build keeps being killed", "no_hook")
                _announce(", beside the program")
                arguments = [str(path), "probe" if _needs_probe() else "known", *_options()]
                builder = subprocess.Popen(
                    launcher.helper_command("tuned.hook.binary.compiler", *arguments),
                    **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),  # type: ignore[call-overload]
                    pass_fds=(lock,),
                    process_group=0,
                    env=launcher.helper_environment(),
                )
                threading.Thread(target=builder.wait, daemon=True).start()
        yield False
    yield True


def _announce(how: str = "") -> None:
    message = f"gemm-tuned: compiling the hook for torch {torch.__version__}, once{how}"
    print(message, file=sys.stderr, flush=True)


def _build(path: Path) -> None:
    with compiler.turn(path, wait=True):
        if not path.exists():
            compiler.repeat_failure(path)
            _announce()
            compiler.build(path, _options(), _needs_probe())


def _options() -> list[str]:
    root, sources = Path(torch.__file__).parent, paths.data_dir() / "csrc"
    return [
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-w"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(root / "include"), "-I", str(sources), str(sources / "hook/hook.cpp")),
        *("-L", str(root / "lib"), "-lc10", "-ltorch_cpu"),
        *(("-DGT_CUDA", "-ltorch_cuda") if gpus.is_nvidia() else ()),
    ]
