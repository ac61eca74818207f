"""The hook's library: one for each torch build, compiled when it is first needed."""

import contextlib
import ctypes
import os
import platform
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import torch

from tuned.connection import launcher
from tuned.errors import TunedError
from tuned.hook.binary import compiler, library, places, probe
from tuned.hook.warn import warn_once
from tuned.machine import paths
from tuned.native import gpus
from tuned.native.bridge import torch_build
from tuned.results import digest

_MOST_STARTS = 3


def _name() -> str:
    sources = sorted((paths.data_dir() / "csrc").rglob("*.*"))
    texts = [source.read_text() for source in sources]
    version = re.sub(r"[^\w.+]", "_", torch.__version__)
    builds = digest(torch_build(), gpus.is_nvidia(), platform.machine(), texts)
    return f"hook-torch{version}-{builds}.so"


def exists() -> bool:
    return bool(places.existing(_name()))


def _opened(candidates: list[Path]) -> tuple[Path, ctypes.CDLL] | None:
    for path in candidates:
        with contextlib.suppress(OSError):  # damaged, or built on a system with other libraries
            return path, library.load(path)
    return None


def built() -> tuple[Path, ctypes.CDLL]:
    """Raises TunedError, with the hook's state, if there is none that loads. It builds nothing."""
    found = places.existing(name := _name())
    if opened := _opened(found):
        return opened
    try:
        if found:
            return found[0], library.load(found[0])
        state = _only_others(name) or f"it is not built for torch {torch.__version__}"
    except OSError as error:
        state = f"it cannot be loaded ({error})"
    compiler.repeat_failure(places.for_new(name, to_keep=False))
    remedy = "run `gemm-tuned build-hook`"
    if not compiler.exists():
        remedy = f"install a C++20 compiler and {remedy}, or a wheel that was made for this torch"
    raise TunedError(f"{state}: {remedy}", "no_hook")


def _only_others(name: str) -> str:
    if not (others := places.others(name)):
        return ""
    return f"the installed hook ({others[0]}) is for another torch than {torch_build()}"


def _made(path: Path) -> tuple[Path, ctypes.CDLL]:
    if os.access(path, os.F_OK) and not _opened([path]):
        with contextlib.suppress(OSError):
            path.unlink()
    try:
        _build(path)
        return path, library.load(path)
    except TunedError as error:
        raise TunedError(
            ", and ".join(filter(None, (_only_others(path.name), str(error)))), "no_hook"
        ) from None
    except OSError as error:
        raise TunedError(f"cannot load the hook: {error}", "no_hook") from None


def keep() -> Path:
    """For `build-hook`, which also tries again at once after a failure."""
    path, beside = places.for_new(name := _name(), to_keep=True), paths.data_dir() / name
    if path == beside:
        with contextlib.suppress(OSError):
            places.list_as_installed(path)
    if opened := _opened([path, beside]):
        return opened[0]
    with contextlib.suppress(OSError):
        path.with_suffix(".failed").unlink()
    return _made(path)[0]


def load() -> ctypes.CDLL:
    name = _name()
    path, hook = _opened(places.existing(name)) or _made(places.for_new(name, to_keep=False))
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
    path, starts = places.for_new(_name(), to_keep=False), 0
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
            if compiler.exists():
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
