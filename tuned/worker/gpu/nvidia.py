"""Tuning on NVIDIA's GPUs: a race where the GPU is ours, and only verifying beside a program."""

import contextlib
import itertools
import sys

import msgspec
import torch

from tuned.errors import BadInput, TunedError
from tuned.formats.grammar import Blas
from tuned.native import gpu_code, gpus
from tuned.native.bridge import _native, gemm_of
from tuned.orders import Check, Tune
from tuned.problem import Problem
from tuned.results import DEFAULT, Candidate, Mode, Result, Span, largest_of
from tuned.worker.gpu.bench import GpuBench, Unsupported, least_aligned, open_calls_for
from tuned.worker.gpu.cublaslt import CublasLtBench, kernel_for
from tuned.worker.gpu.tuner import GpuTuner
from tuned.worker.tuner import MOST_ON_TRIAL

_SMALLEST_WORKSPACE_BYTES = 2**20
"""That any torch gives cuBLASLt by default."""
_EXPLORING = 0.45  # of the budget
_NO_RANGE = "it lets cuBLASLt split k, so it cannot cover a range of k"


class NvidiaTuner(GpuTuner):
    bench_class = CublasLtBench

    def __init__(self, device: str, marker: _native.Marker) -> None:
        super().__init__(device, marker)
        prefers_lt = torch.backends.cuda.preferred_blas_library() == torch._C._BlasBackend.Cublaslt
        self._defaults = Mode(
            **gpus.workspaces()._asdict(), blas="cublaslt" if prefers_lt else "cublas"
        )

    def default_mode(self) -> Mode:
        return self._defaults

    def bench(self, order: Tune | Check, problem: Problem, rotation_bytes: int) -> GpuBench:
        mode, backend = order.mode, torch.backends.cuda
        workspace = self._defaults.workspace_bytes
        stated = mode.workspace_bytes not in (None, workspace)
        variables = {}
        if setter := getattr(backend, "cublaslt_workspace_size", None):
            setter(mode.workspace_bytes if stated else workspace)
        elif stated:
            variables["CUBLASLT_WORKSPACE_SIZE"] = str((mode.workspace_bytes or 0) // 1024)
        cublas, usual = mode.cublas_workspace_bytes, self._defaults.cublas_workspace_bytes
        if setter := getattr(backend, "cublas_workspace_size", None):
            setter(usual if cublas is None else cublas)
        elif cublas not in (None, usual):
            variables["CUBLAS_WORKSPACE_CONFIG"] = f":{(cublas or 0) // 1024}:1"
        self.set_once(variables)
        backend.preferred_blas_library(mode.blas or self._defaults.blas)
        reduction = (mode.reduction == "any", mode.reduction != "none")
        backend.matmul.allow_fp16_reduced_precision_reduction = reduction
        backend.matmul.allow_bf16_reduced_precision_reduction = reduction
        backend.matmul.allow_fp16_accumulation = mode.fast_accumulation
        if not stated:
            order = msgspec.structs.replace(
                order, mode=msgspec.structs.replace(mode, workspace_bytes=None)
            )
        return super().bench(order, problem, rotation_bytes)

    def prepare(self, order: Tune | Check) -> None:
        """Compiling must count against no candidate's deadline, and no problem's budget."""
        self.marker.announce("compile")
        try:
            gpu_code.for_problem(order.problem, self.ordinal)
        except TunedError as error:
            print(f"{error}. Only cuBLASLt's kernels are tried.", file=sys.stderr, flush=True)

    def candidates(self, order: Tune, bench: _native.Bench) -> list[str]:
        assert isinstance(bench, CublasLtBench)
        excluded = {candidate.name for candidate in order.excluded}
        return bench.explore(_ways(order), order.hints, excluded, order.budget_s * _EXPLORING)

    def tune_on_device(self, order: Tune) -> Result:
        result = self._unraced(order) if order.method == "verify" else super().tune_on_device(order)
        if result.winner == DEFAULT and result.provisional and order.trials:
            self.put_on_trial(order, result, result.candidates[1:])
        elif result.winner and not result.host_speedup and _native.is_cublaslts(result.winner):
            result.portable = self._is_portable(order, result.winner)
        return result

    def put_on_trial(self, order: Tune, result: Result, among: list[Candidate]) -> None:
        """A trial runs on every size in the bucket."""
        super().put_on_trial(order, result, [c for c in among if _may_cover(c.name, order.bucket)])

    def _cover(self, order: Tune, bucket: Span, result: Result) -> Span | None:
        may = _may_cover(result.winner or DEFAULT, bucket)
        return super()._cover(order, bucket, result) if may else None

    def _unraced(self, order: Tune) -> Result:
        """The default, and the candidates that promise most. None of them has run yet."""
        bench = self.bench(order, order.problem, 0)
        assert isinstance(bench, CublasLtBench)
        seconds = bench.time(DEFAULT).seconds
        excluded = {candidate.name for candidate in order.excluded}
        names = bench.promising(_ways(order), order.hints, bench.is_short(seconds))
        usable = (name for name in names if name not in excluded and _may_cover(name, order.bucket))
        return self.untimed(order, list(itertools.islice(usable, MOST_ON_TRIAL)), seconds)

    def check_on_device(self, order: Check) -> Candidate:
        if not _may_cover(order.candidate, order.covers):
            # It still runs on its own problem, in case that is to show a fault again.
            verdict = super().check_on_device(msgspec.structs.replace(order, covers=None))
            refusal = Candidate(verdict.name, "unsupported", detail=_NO_RANGE)
            return refusal if verdict.verdict == "ok" else verdict
        verdict = super().check_on_device(order)
        if (
            verdict.verdict == "ok"
            and order.portable
            and not self._is_portable(order, verdict.name)
        ):
            return Candidate(verdict.name, "unsupported", detail="it does not suit TunableOp here")
        return verdict

    def _is_portable(self, order: Tune | Check, name: str) -> bool:
        """Whether stock PyTorch can be given the winner: it has no default to fall back on."""
        problem = order.problem
        a, b, _ = problem.views
        try:
            same_layout = Blas.of(problem).transposed == (b.by_columns, a.by_columns)
        except BadInput:
            return False
        if problem.out_dtype or min(problem.n, problem.k) == 1 or not same_layout:
            return False
        # Most winners fail without a launch, so operands are made only for those that do not.
        worst, mode = least_aligned(problem), Mode(workspace_bytes=_SMALLEST_WORKSPACE_BYTES)
        with contextlib.suppress(Unsupported):
            for call in open_calls_for(problem):
                kernel_for(worst, mode, call, [worst.alignment or 0] * 6, name)
            return self.open_cases(order, name).verdict == "ok"
        return False


def _may_cover(name: str, span: Span | None) -> bool:
    """How cuBLASLt splits k changes with k, so a range's edges say nothing of the sizes between."""
    return span is None or span.low.k == span.high.k or not _native.lets_cublaslt_split_k(name)


def _ways(order: Tune) -> list[str]:
    return _native.ways_for(gemm_of(largest_of(order.problem, order.bucket)))
