"""AMD's GPUs: TunableOp searches, for one key at a time, and its winner then faces our own checks.

The search is one opaque call, so it is announced, and blamed, as a whole.
"""

import copy
import math
import os
import tempfile
from pathlib import Path

import torch
from torch.cuda import tunable

from tuned.errors import Refused, TunedError
from tuned.formats import tunableop
from tuned.formats.tunableop import AMD_LIBRARIES, SEARCHES
from tuned.native.bridge import _native
from tuned.orders import SPENT, Check, Tune
from tuned.problem import Problem, View
from tuned.results import DEFAULT, Candidate, Result
from tuned.worker.gpu.bench import GpuBench
from tuned.worker.gpu.operands import Call, Guarded, Launch, Operands, stock
from tuned.worker.gpu.reference import Tolerance
from tuned.worker.gpu.tuner import GpuTuner

_LARGEST_ROTATION_MB = 2047  # TunableOp keeps it in an int, in bytes


def _solutions() -> dict[str, str]:
    return {f"{row[0]},{row[1]}": str(row[2]) for row in tunable.get_results()}  # type: ignore[index]


def _copied_size(view: View) -> int:
    """The elements in TunableOp's copy of an operand. For padded matrices that are interleaved or
    broadcast, that is less than their extent, and its kernels then overrun the copy."""
    (batch, lines, _), (between, line, _) = view.transposed if view.by_columns else view
    return max(between * batch if batch > 1 else line * lines, math.prod(view.shape))


def _with_own_output(operands: Operands) -> Operands:
    """TunableOp copies and compares the output's padding too, past its last element. So that must
    be there, and must not be our NaN, which equals nothing."""
    view, out = operands.problem.views[2], operands.out
    if _copied_size(view) < view.extent:
        raise Refused(
            "TunableOp would overrun its copy of this output, whose matrices are interleaved and "
            "padded: tune it with a contiguous output",
            "unsupported",
        )
    changed = copy.copy(operands)
    changed.out = out.new_zeros(_copied_size(view)).as_strided(out.shape, out.stride())
    return changed


class TunableBench(GpuBench):
    def launcher(self, name: str, call: Call, timed: bool = False) -> tuple[Launch, Guarded | None]:
        """Any name but the default's means whatever TunableOp holds for the key."""
        default = stock(call, self.mode.fast_accumulation)

        def launch(on: Operands) -> None:
            tunable.enable(True)
            try:
                default(on)
            finally:
                tunable.enable(False)

        return default if name == DEFAULT else launch, None


class AmdTuner(GpuTuner):
    bench_class = TunableBench

    def __init__(self, device: str, marker: _native.Marker) -> None:
        for inherited in [name for name in os.environ if name.startswith(tunableop.SETTINGS)]:
            del os.environ[inherited]
        os.environ["CUBLASLT_WORKSPACE_SIZE"] = str(tunableop.HIPBLASLT_WORKSPACE_MB * 1024)
        super().__init__(device, marker)
        # It appends each result to a file, which nobody needs. This one is gone with the worker.
        tunable.set_filename(f"/proc/self/fd/{os.memfd_create('tunableop')}")
        tunable.tuning_enable(False)
        self._search_name: str | None = None
        self._tf32: bool | None = None

    def _begin(self, problem: Problem, search: str | None) -> None:
        if tunableop.key_of(problem) in _solutions():
            raise TunedError("TunableOp cannot forget a result", SPENT)
        if "float32" in (problem.dtype, problem.out_dtype):
            if self._tf32 not in (None, bool(problem.tf32)):
                raise TunedError("TunableOp lists its solutions for float32 only once", SPENT)
            self._tf32 = bool(problem.tf32)
        off = set(AMD_LIBRARIES) - set(SEARCHES[search]) if search else ()
        self.set_once({f"PYTORCH_TUNABLEOP_{library.upper()}_ENABLED": "0" for library in off})
        self._search_name = search

    def _run_search(self, name: str, bench: GpuBench, rotation_bytes: int) -> str:
        """Lets TunableOp search unless it holds the key, and returns what it holds then."""
        problem, before = bench.problem, _solutions()
        tolerance = Tolerance.of(problem)
        slack = 2 * (tolerance.absolute + tolerance.relative), 2 * tolerance.relative
        tunable.set_numerical_check_tolerances(True, *slack)
        # It copies the inputs only to rotate them.
        can_rotate = all(_copied_size(view) >= view.extent for view in problem.views[:2])
        rotation_mb = min(rotation_bytes >> 20, _LARGEST_ROTATION_MB)
        tunable.set_rotating_buffer_size(rotation_mb if can_rotate else 0)
        operands = _with_own_output(bench.copies[0])
        bench.announce("search", name)
        tunable.tuning_enable(True)
        try:
            bench.launcher(name, Call(problem.bias))[0](operands)
        finally:
            tunable.tuning_enable(False)
        torch.cuda.synchronize()
        key, after = tunableop.key_of(problem), _solutions()
        if key not in after or after.keys() - before.keys() - {key}:
            filed = ", ".join(after.keys() - before.keys()) or "no key"
            raise Refused(f"TunableOp files this call under {filed}, not {key}", "unsupported")
        return after[key]

    def tune(self, order: Tune) -> Result:
        faulty = {tunableop.library_of(each.name) or each.name for each in order.excluded}
        open_to_us = (
            search
            for search, libraries in SEARCHES.items()
            if faulty.isdisjoint((search, *libraries))
        )
        self._begin(order.problem, next(open_to_us, None))
        result = super().tune(order)
        if result.winner and result.winner != DEFAULT:
            finding = self.open_cases(order, result.winner)
            result.portable = finding.verdict == "ok"
            if not result.portable:  # TunableOp is its only way into a program
                result.record(self.candidate_of(result.winner, finding, 0))
        return result

    def candidates(self, order: Tune, bench: _native.Bench) -> list[str]:
        assert isinstance(bench, GpuBench)
        if self._search_name is None:
            return []
        solution = self._run_search(self._search_name, bench, order.rotation_bytes)
        return [] if solution == tunableop.DEFAULT else [solution]

    def check(self, order: Check) -> Candidate:
        name = order.candidate
        if name == DEFAULT:
            return super().check(order)
        self._begin(order.problem, name if name in SEARCHES else None)
        if name not in SEARCHES and not self._load(order.problem, name):
            return Candidate(name, "unsupported", detail="TunableOp would not load it")
        self._run_search(name, self.bench(order, order.problem, 0), 0)
        if name in SEARCHES:
            return Candidate(name, "ok")
        verdict = super().check(order)
        if verdict.verdict != "ok":
            return verdict
        return self.candidate_of(name, self.open_cases(order, name), (verdict.us or 0) / 1e6)

    def _load(self, problem: Problem, solution: str) -> bool:
        if tunableop.library_of(solution) not in AMD_LIBRARIES:
            return False
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            text = tunableop.results_file(self.ready().environment, [(problem, solution, 0)])
            Path(file.name).write_text(text)
            return tunable.read_file(file.name)
