"""NVIDIA's GPUs: cuBLASLt's configs against stock PyTorch."""

import time

import msgspec
import torch

from tuned import gpus
from tuned.errors import BadInput
from tuned.formats.grammar import Blas
from tuned.native import _native, gemm_of
from tuned.orders import Check, Tune
from tuned.problem import ITEM_SIZES, Problem
from tuned.results import DEFAULT, Candidate, Mode, Result
from tuned.worker.gpu.bench import GpuBench, Unsupported, least_aligned, open_calls_for
from tuned.worker.gpu.operands import Call, Guarded, Launch, Operands
from tuned.worker.gpu.tuner import GpuTuner

_WORKSPACE_BYTES = 32 * 2**20
"""NVIDIA's advice for its newest GPUs. It applies unless the program has set a size."""
_SMALLEST_WORKSPACE_BYTES = 2**20
"""That any torch gives cuBLASLt by default."""
_REDUCE_IN_COMPUTE_TYPE, _EVERY_REDUCTION = 2, 7
_EXPLORING = 0.45  # of the budget
_HOPELESS = 2.5
_LAUNCH_S = 3e-5


def matmul_for(
    problem: Problem, mode: Mode, call: Call, addresses: list[int], lossy: bool = False
) -> _native.Matmul:
    """Only if `lossy` may the partial sums of a split k be added in 16 bits, as PyTorch allows."""
    narrow = ITEM_SIZES[problem.out_dtype or problem.dtype] == 2 and not lossy
    reductions = _REDUCE_IN_COMPUTE_TYPE if narrow else _EVERY_REDUCTION
    options = _native.Options(
        torch.cuda.current_device(),
        _WORKSPACE_BYTES if mode.workspace_bytes is None else mode.workspace_bytes,
        0 if mode.reduction == "none" else reductions,
        mode.fast_accumulation,
        getattr(_native.Activation, call.activation),
    )
    gemm = gemm_of(msgspec.structs.replace(problem, bias=call.bias))
    return _native.Matmul(gemm, options, addresses)


class CublasLtBench(GpuBench):
    def matmul(self, call: Call) -> _native.Matmul:
        return matmul_for(self.problem, self.mode, call, self.copies[0].addresses)

    def launcher(self, name: str, call: Call) -> tuple[Launch, Guarded | None]:
        if name == DEFAULT:
            return super().launcher(name, call)
        matmul = self.matmul(call)
        if (prepared := matmul.prepare(name)) is None:
            raise Unsupported("cuBLASLt or the settings rule it out")
        workspace = Guarded(prepared.workspace_bytes) if prepared.workspace_bytes else None
        stream = torch.cuda.current_stream().cuda_stream

        def launch(on: Operands) -> None:
            at = workspace.data.data_ptr() if workspace else 0
            if status := matmul.launch(prepared, on.addresses, call.alpha, call.beta, at, stream):
                torch.cuda.synchronize()  # raises if that was no mere refusal
                raise Unsupported(f"the launch was refused: {status}")

        return launch, workspace

    def explore(self, hints: list[str], excluded: set[str], seconds: float) -> list[str]:
        fastest = float("inf")

        def screen(name: str) -> float | None:
            nonlocal fastest
            if name in excluded:
                return None
            self.announce("screen", name)
            try:
                timer = self.timer(name)
            except Unsupported:
                return None
            if timer.rough_s > _HOPELESS * fastest + _LAUNCH_S:
                return timer.rough_s
            taken = min(timer.seconds(), timer.seconds())
            fastest = min(fastest, taken)
            return taken

        try:
            return self.matmul(Call(self.problem.bias)).explore(hints, screen, seconds)
        except _native.Refusal:  # an old cuBLASLt cannot scale by rows
            return []


class NvidiaTuner(GpuTuner):
    bench_class = CublasLtBench

    def __init__(self, device: str, marker: _native.Marker) -> None:
        super().__init__(device, marker)
        prefers_lt = torch.backends.cuda.preferred_blas_library() == torch._C._BlasBackend.Cublaslt
        self._defaults = Mode(
            workspace_bytes=gpus.workspace_bytes(),
            blas="cublaslt" if prefers_lt else "cublas",
        )

    def default_mode(self) -> Mode:
        return self._defaults

    def bench(self, order: Tune | Check, problem: Problem, rotation_bytes: int) -> GpuBench:
        mode, backend = order.mode, torch.backends.cuda
        workspace = self._defaults.workspace_bytes
        stated = mode.workspace_bytes not in (None, workspace)
        if setter := getattr(backend, "cublaslt_workspace_size", None):
            setter(mode.workspace_bytes if stated else workspace)
        else:
            kibibytes = str((mode.workspace_bytes or 0) // 1024)
            self.settle({"CUBLASLT_WORKSPACE_SIZE": kibibytes} if stated else {})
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

    def candidates(self, order: Tune, bench: _native.Bench) -> list[str]:
        assert isinstance(bench, CublasLtBench)
        excluded = {candidate.name for candidate in order.excluded}
        return bench.explore(order.hints, excluded, order.budget_s * _EXPLORING)

    def tune_on_device(self, order: Tune) -> Result:
        started = time.monotonic()
        result = super().tune_on_device(order)
        if result.winner and result.winner != DEFAULT:
            result.portable = self._is_portable(order, result.winner)
        result.tuning_s = round(time.monotonic() - started, 3)
        return result

    def check_on_device(self, order: Check) -> Candidate:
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
        if problem.scaling or min(problem.n, problem.k) == 1 or not same_layout:
            return False
        # Most winners fail without a launch, so operands are made only for those that do not.
        worst, mode = least_aligned(problem), Mode(workspace_bytes=_SMALLEST_WORKSPACE_BYTES)
        addresses = [worst.alignment or 0] * 6
        return all(
            matmul_for(worst, mode, call, addresses).prepare(name)
            for call in open_calls_for(problem)
        ) and (self.open_cases(order, name).verdict == "ok")
