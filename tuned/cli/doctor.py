"""`doctor`: whether programs can gain here. It builds nothing, and starts no daemon."""

import ctypes
import os
import platform
import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import msgspec
import typer

import tuned
from tuned import config
from tuned.cli.output import JsonFlag, print_json, printable
from tuned.client import Client
from tuned.connection import transport
from tuned.errors import TunedError
from tuned.machine import paths, switches
from tuned.machine.files import is_writable
from tuned.units import counted

commands = typer.Typer()


class Check(msgspec.Struct):
    name: str
    ok: bool
    detail: str
    """What was found and, unless it is ok, what to do."""


class Diagnosis(msgspec.Struct):
    ok: bool
    versions: dict[str, str]
    paths: dict[str, str]
    checks: list[Check]


class _Doctor:
    """Each check says what it found, or raises."""

    def __init__(self) -> None:
        self.versions = {"gemm-tuned": tuned.__version__, "python": platform.python_version()}
        self.paths: dict[str, str | Path] = {
            "python": sys.executable,
            "package": Path(tuned.__file__).parent,
        }
        self.checks: list[Check] = []

    def passes(self, name: str, check: Callable[[], str]) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):  # they would repeat what we print
                ok, detail = True, check()
        except TunedError as error:
            ok, detail = False, str(error)
        except Exception as error:
            ok, detail = False, f"{error!r}. Install gemm-tuned and torch again"
        self.checks.append(Check(name, ok, paths.shown(detail)))
        return ok

    def variables(self) -> str:
        if switches.is_disabled():
            raise TunedError(f"{switches.DISABLE} is set, so programs run as stock: unset it")
        is_enabled = switches.value_of(switches.ENABLE)
        if is_enabled is None:
            raise TunedError(f"{switches.ENABLE} is neither 1 nor 0, so it is ignored: set it to 1")
        if not is_enabled:
            return f"{switches.ENABLE} is off, so programs need `gemm-tuned run` or tuned.enable()"
        if "_gemm_tuned_startup" not in sys.modules:
            raise TunedError(
                f"{switches.ENABLE} does nothing, because Python has not read gemm-tuned.pth, as "
                "after `pip install --target`: use `gemm-tuned run --exec`"
            )
        return f"{switches.ENABLE} is on, so every program that imports torch is hooked"

    def settings(self) -> str:
        self.paths["settings"] = file = paths.config_path().path
        self.paths |= {"state": paths.state_dir(), "cache": paths.cache_dir()}
        config.load()
        return "the file is valid" if os.access(file, os.F_OK) else "the defaults"

    def torch(self) -> str:
        if find_spec("torch") is None:
            raise TunedError("this Python has none: install gemm-tuned where your torch is")
        import torch

        from tuned.native.bridge import cpu_environment

        here = cpu_environment()
        self.versions |= {"torch": here.torch, "kernels": here.kernels}
        self.paths["torch"] = Path(torch.__file__).parent
        return f"{counted(torch.get_num_threads(), 'thread')} on {here.device}; {here.architecture}"

    def openmp(self) -> str:
        """Two runtimes would be two pools of threads, which take each other's cores."""
        import torch

        from tuned.native.bridge import _native

        libraries = _native.__file__, Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
        entries = (ctypes.CDLL(str(each)).omp_get_max_threads for each in libraries)
        if len({ctypes.cast(entry, ctypes.c_void_p).value for entry in entries}) > 1:
            raise TunedError(
                "our kernels have another OpenMP than torch, and so a second pool of threads: "
                "build gemm-tuned from source, in this environment"
            )
        return "our kernels run on torch's threads"

    def hook(self) -> str:
        from tuned.hook.binary import build, library
        from tuned.native.bridge import _native

        path, hook = build.built()
        self.paths["hook"] = path
        left_out = build.left_out(path)
        library.leave_out(hook, left_out)
        library.activate(hook, _native.router_api(False))
        library.activate(hook, None)
        left = f", but leaves {', '.join(left_out)} to PyTorch" if left_out else ""
        return f"it is built for this torch, and loads{left}"

    def daemon(self) -> str:
        from tuned.hook.under_run import required
        from tuned.native.bridge import cpu_environment

        self.paths["socket"] = socket = transport.client_socket()
        if not transport.is_listening(socket):
            for folder in (paths.state_dir(), socket.parent):
                if not is_writable(folder):
                    raise TunedError(
                        f"none can start, because {folder} cannot be written: set "
                        "GEMM_TUNED_STATE_DIR and GEMM_TUNED_SOCKET, or pin a file with --results"
                    )
            return "none is running, and the first program starts one"
        with Client(start=False, timeout=10) as client:
            health = client.health()
        self.versions["daemon"] = health.daemon.version
        if health.status == "failing":
            raise TunedError("it is failing: see `gemm-tuned health`")
        required.check_against_daemon(cpu_environment())
        return f"pid {health.daemon.pid} can tune for this environment; health {health.status}"

    def results(self, file: Path) -> str:
        import torch

        from tuned.hook.rules.pinned import Pinned

        self.paths["results"] = file.absolute()
        pinned, threads = Pinned(file, None), torch.get_num_threads()
        pinned.check_use()
        counts = sorted({rule.mode.threads for rule in pinned.rules_for("cpu")})
        listed = ", ".join(map(str, counts))
        if counts and threads not in counts:
            raise TunedError(
                f"the file is for threads={listed}, and torch takes {threads} here: set "
                f"OMP_NUM_THREADS to the program's count, or tune with `run --tune --threads "
                f"{threads}` and export again"
            )
        found = f"{counted(len(pinned.rules_for('cpu')), 'result')} verified, for threads={listed}"
        return "; ".join([found if counts else "its results are for a GPU", *pinned.unfit()])


def _diagnose(results: Path | None) -> Diagnosis:
    doctor = _Doctor()
    doctor.passes("variables", doctor.variables)
    has_settings = doctor.passes("settings", doctor.settings)
    if doctor.passes("torch", doctor.torch):
        doctor.passes("openmp", doctor.openmp)
        doctor.passes("hook", doctor.hook)
        if has_settings and results:
            doctor.passes("results", lambda: doctor.results(results))
        elif has_settings:
            doctor.passes("daemon", doctor.daemon)
    shown = {name: paths.shown(path) for name, path in doctor.paths.items()}
    return Diagnosis(all(each.ok for each in doctor.checks), doctor.versions, shown, doctor.checks)


@commands.command()
def doctor(
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Check this exported file, in place of the daemon."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that programs can gain here, and say what to do if not. Exits 0 or 1."""
    found = _diagnose(results)
    if as_json:
        print_json(found)
    else:
        lines = []
        for title, facts in ("Versions", found.versions), ("Paths", found.paths):
            lines += [title, *(f"  {name:12} {value}" for name, value in facts.items())]
        lines.append("Checks")
        lines += [f"  {c.name:12} {'ok' if c.ok else 'PROBLEM'}: {c.detail}" for c in found.checks]
        print(*map(printable, lines), sep="\n")
    raise typer.Exit(0 if found.ok else 1)
