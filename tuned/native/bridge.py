"""Between our Python types and the native module. It works without importing torch."""

import runpy
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Final

from tuned.machine.host import processor
from tuned.native.module import _native, foreseen_capability
from tuned.native.torch_files import torch_folder
from tuned.operators import EVERY_OPERATOR
from tuned.operators.views import bucket_ends
from tuned.problem import Problem, Sizes
from tuned.results import Environment, Mode, Span

if TYPE_CHECKING:
    from tuned.machine.topology import Topology

__all__ = ["_native"]

PRECISIONS: Final = ("ieee", "tf32", "bf16")
OPENBLAS_TIMEOUT: Final = ("OPENBLAS_THREAD_TIMEOUT", "4")
"""A variable that OpenBLAS reads as it is loaded. Without it, its threads spin after each call, on
the cores that torch's need next."""


def modules_named(name: str) -> dict[str, ModuleType]:
    """That module of each operator, by the operator's package."""
    return {each.package: import_module(f"{each.package}.{name}") for each in EVERY_OPERATOR}


_CONVERSIONS = modules_named("native")
PACKAGES: dict[type, str] = {module.Native: package for package, module in _CONVERSIONS.items()}
"""By the type of their native problems."""


def native_of(problem: Problem) -> _native.Problem:
    native: _native.Problem = _CONVERSIONS[problem.operator.package].native_of(problem)
    return native


def _problem_of(call: _native.Problem, on_gpu: bool) -> Problem:
    problem: Problem = _CONVERSIONS[PACKAGES[type(call)]].problem_of(call, on_gpu=on_gpu)
    return problem


def problem_of(tally: _native.Tally) -> Problem:
    """The one to tune for its calls."""
    assert tally.problem
    return _problem_of(tally.problem, on_gpu=tally.mode.gpu >= 0)


def exact_problem_of(call: _native.Problem) -> Problem:
    """With the very sizes of a call on the CPU."""
    problem = _problem_of(call, on_gpu=False)
    sizes = sizes_of(problem, call.axes)
    return problem if problem.sizes == sizes else problem.resized(sizes)


def cpu_mode_of(mode: _native.Mode) -> Mode:
    return Mode(
        mode.threads,
        PRECISIONS[mode.precision],
        mode.onednn,
        reproducible=mode.reproducible,
        precision_high=mode.precision_high,
    )


def native_span(problem: Problem, span: Span) -> _native.Span:
    """A stored span has four sizes. Along any other axis it covers the problem's whole bucket."""
    stored = dict(zip(Sizes._fields, zip(span.low, span.high, strict=True), strict=True))
    axes = problem.operator.axes
    ends = [stored.get(axis) or bucket_ends(getattr(problem, axis) or 1) for axis in axes]
    low, high = zip(*ends, *[(0, 0)] * (_native.MOST_AXES - len(axes)), strict=True)
    return _native.Span(low=low, high=high)


def sizes_of(problem: Problem, axes: list[int]) -> Sizes:
    """Those among a native problem's axes that a stored span has."""
    return Sizes(*(axes[problem.operator.axes.index(name)] for name in Sizes._fields))


def libraries_of(configured: dict[str, str]) -> list[_native.Library]:
    """The user's libraries, and the BLAS inside torch."""
    inside = torch_folder() / "lib" / "libtorch_cpu.so"
    users = [
        _native.Library(name=name, path=path, is_users=True) for name, path in configured.items()
    ]
    return [*users, _native.Library(name="torch_blas", path=str(inside), is_users=False)]


def describe_topology(machine: "Topology") -> None:
    _native.describe_topology(**machine.for_planner())


def torch_build() -> str:
    import torch

    return f"{torch.__version__} {torch.version.git_version[:12]}"


def _environment(capability: str, build: str) -> Environment:
    """A virtual machine may hide instructions, or its processor's name, so they are listed."""
    instructions = [name for name in _native.isas() if name != "baseline"] or ["baseline"]
    architecture = f"{' '.join(['amx'] * _native.has_amx() + instructions)}, torch {capability}"
    return Environment(processor(), architecture, build, _native.KERNELS_VERSION)


def cpu_environment() -> Environment:
    import torch

    return _environment(torch.backends.cpu.get_cpu_capability(), torch_build())


def expected_cpu_environment() -> Environment:
    """The same, without importing torch where its choice of instructions can be foreseen."""
    if (capability := foreseen_capability()) is None:
        return cpu_environment()
    version = runpy.run_path(str(torch_folder() / "version.py"))
    return _environment(capability, f"{version['__version__']} {version['git_version'][:12]}")
