"""One problem on an NVIDIA GPU: launching its candidates, and finding those worth a race.

A candidate's name is its way (the steps around the multiply, such as `pad+`, or none) and then its
multiply: one of cuBLASLt's configs, or our thin kernel.
"""

import contextlib
import math
import re
import time
from collections.abc import Iterable

import msgspec
import torch

from tuned.errors import TunedError
from tuned.native import gpu_code
from tuned.native.bridge import _native, gemm_of
from tuned.problem import ITEM_SIZES, Problem
from tuned.results import DEFAULT, Mode
from tuned.worker.gpu.bench import GpuBench, Unsupported
from tuned.worker.gpu.operands import Call, Guarded, Launch, Operands

_WORKSPACE_BYTES = 32 * 2**20
"""NVIDIA's advice for its newest GPUs. It applies unless the program has set a size."""
_HOPELESS = 2.5
_LAUNCH_S = 3e-5
_NEARLY_AS_FAST = 1.2
"""A way is explored if its first guesses take at most this many times the fastest's time."""
_FINALISTS = 8


def options_for(problem: Problem, mode: Mode, call: Call, lossy: bool = False) -> _native.Options:
    """Only if `lossy` may the partial sums of a split k be added in 16 bits, as PyTorch allows."""
    narrow = ITEM_SIZES[problem.out_dtype or problem.dtype] == 2 and not lossy
    reductions = _native.REDUCE_IN_COMPUTE_TYPE if narrow else _native.EVERY_REDUCTION
    return _native.Options(
        torch.cuda.current_device(),
        _WORKSPACE_BYTES if mode.workspace_bytes is None else mode.workspace_bytes,
        0 if mode.reduction == "none" else reductions,
        mode.fast_accumulation,
        getattr(_native.Activation, call.activation),
    )


def kernel_for(
    problem: Problem, mode: Mode, call: Call, addresses: list[int], name: str, lossy: bool = False
) -> _native.GpuKernel:
    """Raises Unsupported."""
    gemm = gemm_of(msgspec.structs.replace(problem, bias=call.bias))
    try:
        plain = _native.is_cublaslts(name)
        code = None if plain else gpu_code.for_problem(problem, torch.cuda.current_device())
        options = options_for(problem, mode, call, lossy)
        return _native.GpuKernel(gemm, name, options, addresses, code)
    except (_native.Refusal, TunedError) as refusal:
        raise Unsupported(str(refusal)) from None


def launch_of(kernel: _native.GpuKernel, call: Call, temporary: Guarded | None) -> Launch:
    stream = torch.cuda.current_stream().cuda_stream

    def launch(on: Operands) -> None:
        at = temporary.address if temporary else 0
        try:
            kernel.launch(on.addresses, call.alpha, call.beta, at, stream)
        except _native.Refusal as refusal:
            torch.cuda.synchronize()  # raises if that was no mere refusal
            raise Unsupported(str(refusal)) from None

    return launch


def way_of(name: str) -> str:
    return name[: name.rfind("+") + 1]


class CublasLtBench(GpuBench):
    has_host_gain = True
    _shared: Guarded | None = None
    """The temporary memory of all launches that are only timed."""

    def _kernel(self, name: str, call: Call | None = None) -> _native.GpuKernel:
        call = call or Call(self.problem.bias)
        return kernel_for(self.problem, self.mode, call, self.copies[0].addresses, name)

    def _suits(self, name: str) -> bool:
        with contextlib.suppress(Unsupported):
            return bool(self._kernel(name))
        return False

    def launcher(self, name: str, call: Call, timed: bool = False) -> tuple[Launch, Guarded | None]:
        if name == DEFAULT:
            return super().launcher(name, call)
        kernel = self._kernel(name, call)
        needed = kernel.temporary_bytes
        if timed and needed > (len(self._shared.data) if self._shared else 0):
            self._shared = Guarded(needed)
        temporary = self._shared if timed else Guarded(needed) if needed else None
        return launch_of(kernel, call, temporary), temporary

    def calls(self, name: str) -> list[Call]:
        """The hook gives a kernel that cannot add to its output no call that does."""
        with contextlib.suppress(Unsupported):
            if name != DEFAULT and not self._kernel(name).can_accumulate:
                return [call._replace(beta=0) for call in super().calls(name)]
        return super().calls(name)

    def _matmul(self, way: str) -> _native.Matmul:
        options = options_for(self.problem, self.mode, Call(self.problem.bias))
        return _native.Matmul(gemm_of(self.problem), way, options, self.copies[0].addresses)

    def _guesses(self, way: str, count: int) -> list[str]:
        try:
            return [way + name for name in self._matmul(way).heuristic(count)]
        except _native.Refusal:  # an old cuBLASLt cannot scale by rows
            return []

    def _thin(self, way: str) -> list[str]:
        batch, rows, columns, _ = self.problem.sizes
        if "transpose" in way:
            rows, columns = columns, rows
        parts = int(split[1]) if (split := re.search(r"split(\d+)", way)) else 1
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        widest = batch * parts * columns // gpu.multi_processor_count
        return [way + name for name in _native.thin_names(rows, widest)]

    def promising(self, ways: list[str], hints: list[str], short: bool) -> Iterable[str]:
        """Those that are likely to beat the default, judged without running any."""
        cliffs = [way for way in ways if way and "transpose" not in way]
        names = [name for way in cliffs[:2] for name in self._guesses(way, 1)]
        plain = self._guesses("", 1) if short else []  # the default's kernel, for less host time
        return filter(self._suits, dict.fromkeys([*self._thin("")[:1], *names, *hints, *plain]))

    def explore(
        self, ways: list[str], hints: list[str], excluded: set[str], seconds: float
    ) -> list[str]:
        """The fastest few that are found in about this time, fastest first."""
        end = time.monotonic() + seconds
        times: dict[str, float] = {}

        def screen(name: str) -> float | None:
            if name not in times and name not in excluded:
                self.announce("screen", name)
                with contextlib.suppress(Unsupported):
                    timer, fastest = self.timer(name), min(times.values(), default=math.inf)
                    hopeless = timer.rough_s > _HOPELESS * fastest + _LAUNCH_S
                    samples = (timer.seconds() for _ in range(2))
                    times[name] = timer.rough_s if hopeless else min(samples)
            return times.get(name)

        def screen_for_a_while(names: Iterable[str]) -> None:
            for name in names:
                if not times or time.monotonic() < end - seconds / 2:
                    screen(name)

        def best(way: str) -> float:
            return min((times[name] for name in times if way_of(name) == way), default=math.inf)

        for way in ways:
            for name in (*self._guesses(way, 1), *self._thin(way)[:1]):
                screen(name)
        screen_for_a_while(name for name in hints if way_of(name) in ways)
        ranked = sorted(ways, key=best)
        close = [way for way in ranked[:2] if best(way) <= _NEARLY_AS_FAST * best(ranked[0])]
        for thin in filter(None, map(self._thin, close)):
            if times.get(thin[0], math.inf) < _HOPELESS * best(ranked[0]):
                screen_for_a_while(thin)
        # With nothing timed, the heuristic has no guess, and only a search can find a config.
        close = close if times else [""]
        for place, way in enumerate(close):
            share = (end - time.monotonic()) / (len(close) - place)
            configs = [name.removeprefix(way_of(name)) for name in hints]
            with contextlib.suppress(_native.Refusal):
                timed = lambda name, way=way: screen(way + name)  # noqa: E731
                self._matmul(way).explore(configs, timed, max(share, 1e-3))
        fastest_first = sorted(times, key=times.__getitem__)
        # A single launch may still win on the host's time where several steps are faster.
        single = [name for name in fastest_first if not way_of(name)][:1]
        return list(dict.fromkeys([*fastest_first[: _FINALISTS - 1], *single, *fastest_first]))[
            :_FINALISTS
        ]
