"""One problem on a GPU, for the native search to verify, race and confirm candidates on."""

import math
from collections.abc import Sequence
from typing import Final

import msgspec
import torch

from tuned.native.bridge import _native
from tuned.problem import FULL_ALIGNMENT, ITEM_SIZES, Problem, View
from tuned.results import DEFAULT, Mode
from tuned.worker.gpu.operands import TORCH_ALIGNMENT, Call, Guarded, Launch, Operands, stock
from tuned.worker.gpu.reference import Reference, lost_precision, needs_every_bit
from tuned.worker.gpu.telemetry import Telemetry
from tuned.worker.gpu.timer import Timer, host_s

Verdict = _native.Verdict

_MOST_COPIES = 64
_SHORT_S = 1e-4
"""An eager program queues a few other operators for each multiply, which takes about as long."""
_DISTURBED = 1.7
"""Times a candidate's best sample. Sharing the GPU doubles a time; a power cap does less."""


class Unsupported(Exception):
    """A candidate does not suit the problem, or its launch was refused."""


def open_calls_for(problem: Problem) -> list[Call]:
    """The calls that TunableOp files under the same key."""
    if problem.scaling:
        return [Call(problem.bias)]
    if problem.bias and problem.batch == 1:
        activations: Final = ("none", "relu", "gelu")
        return [
            Call(bias, 1, 0 if bias else 1, each) for bias in (True, False) for each in activations
        ]
    return [Call(False), Call(False, -0.75, 1.5)]


def least_aligned(problem: Problem) -> Problem:
    """The worst addresses and batch strides that TunableOp's key leaves open."""
    if problem.scaling:
        return problem

    def odd(view: View) -> View:
        (batch, rows, cols), (between, row, col) = view
        stacked = batch > 1 and between >= View((1, rows, cols), view.strides).extent
        return View(view.shape, (between | 1, row, col)) if stacked else view

    a, b, out = map(odd, problem.views)
    shifted = Problem.of_views(a, b, out, problem.dtype, bias=problem.bias, tf32=problem.tf32)
    return msgspec.structs.replace(
        shifted if problem.batch > 1 else problem, alignment=ITEM_SIZES[problem.dtype]
    )


class GpuBench(_native.Bench):
    """A subclass launches its library's candidates."""

    has_host_gain = False
    """Whether a program launches winners by a shorter path than PyTorch's."""

    def __init__(
        self,
        problem: Problem,
        mode: Mode,
        rotation_bytes: int,
        marker: _native.Marker,
        telemetry: Telemetry,
    ) -> None:
        super().__init__()
        self.problem, self.mode = problem, mode
        self.marker, self.telemetry = marker, telemetry
        self._checked: tuple[Operands, Reference, list[int]] | None = None
        # Kept to the end: torch frees the default's workspace with any graph of this stream.
        self._timers: dict[str, Timer] = {}
        self._fastest: dict[str, float] = {}
        marker.announce("operands")
        count = min(max(math.ceil(rotation_bytes / problem.nbytes), 1), _MOST_COPIES)
        alignment = problem.alignment or TORCH_ALIGNMENT
        self.copies = [Operands(problem, alignment, exact=False) for _ in range(count)]
        self.announce("time", DEFAULT)
        self.launcher(DEFAULT, Call(problem.bias))[0](self.copies[0])
        torch.cuda.synchronize()

    def launcher(self, name: str, call: Call, timed: bool = False) -> tuple[Launch, Guarded | None]:
        """How to launch the candidate, and its temporary memory. Raises Unsupported."""
        return stock(call, self.mode.fast_accumulation), None

    def announce(self, phase: str, name: str) -> None:
        self.marker.obey()
        self.marker.announce(phase, name)

    def calls(self, name: str) -> list[Call]:
        """As the problem says, and with every other scalar that the hook would pass on."""
        stated = Call(self.problem.bias)
        scaled = Call(stated.bias, -0.75, 0 if stated.bias else 1.5)
        return [stated] if self.problem.scaling else [stated, scaled]

    def verify(self, name: str) -> _native.Finding:
        return self.check_all(name, self.calls(name))

    def check(self, name: str, turn: int) -> _native.Finding:
        calls = self.calls(name)
        return self.check_all(name, [calls[turn % len(calls)]])

    def check_all(self, name: str, calls: Sequence[Call]) -> _native.Finding:
        for call in calls:
            try:
                verdict, detail = self._check(name, call)
            except Unsupported as refusal:
                verdict, detail = Verdict.unsupported, str(refusal)
            if verdict != Verdict.ok:
                self._checked = None  # whatever it has done there must not be held against another
                return _native.Finding(verdict, detail)
        return _native.Finding(Verdict.ok, "")

    def _check(self, name: str, call: Call) -> tuple[Verdict, str]:
        launch, workspace = self.launcher(name, call)
        if self._checked is None:
            self.marker.announce("reference")
            fresh = Operands(self.problem, self.problem.alignment or FULL_ALIGNMENT, exact=True)
            self._checked = fresh, Reference(fresh), fresh.checksum()
        operands, reference, checksum = self._checked
        reference.prepare(call)

        def multiply() -> None:
            self.announce("verify", name)
            launch(operands)
            torch.cuda.synchronize()
            self.announce("compare", name)

        multiply()
        mismatch = reference.mismatch(call)
        is_as_stated = call == Call(self.problem.bias)
        if not mismatch and is_as_stated and needs_every_bit(self.problem):
            mismatch = lost_precision(operands, multiply)
        if not operands.blank_output() or (workspace and not workspace.guards_are_intact()):
            return Verdict.out_of_bounds, "it wrote outside its output or its workspace"
        if operands.checksum() != checksum:
            return Verdict.out_of_bounds, "it wrote to an input, or beside one"
        return (Verdict.wrong, mismatch) if mismatch else (Verdict.ok, "")

    def timer(self, name: str) -> Timer:
        return Timer(self.launcher(name, Call(self.problem.bias), timed=True)[0], self.copies)

    def time(self, name: str) -> _native.Sample:
        self.announce("time", name)
        if name not in self._timers:
            self._timers[name] = self.timer(name)
        seconds = self._timers[name].seconds()
        fastest = self._fastest[name] = min(self._fastest.get(name, seconds), seconds)
        disturbed = seconds > _DISTURBED * fastest or self.telemetry.is_disturbed()
        return _native.Sample(seconds, disturbed)

    def is_short(self, seconds: float) -> bool:
        return self.has_host_gain and seconds < _SHORT_S

    def time_host(self, name: str) -> _native.Sample:
        """In a program a candidate is reached through torch too, so it pays for an empty call."""
        self.announce("time", name)
        launch, on = self.launcher(name, Call(self.problem.bias), timed=True)[0], self.copies[0]
        if name == DEFAULT:
            return _native.Sample(host_s(lambda: launch(on)), False)
        nothing, out = torch.empty(2, 0, 0, device="cuda")
        seconds = host_s(lambda: (torch.mm(nothing, nothing, out=out), launch(on)))
        return _native.Sample(seconds, False)

    def device_bytes(self) -> int:
        return self.telemetry.device_bytes() or 0
