"""What tuning finds, and the environment that it holds for."""

import functools
import hashlib
from typing import Annotated, Literal, get_args

import msgspec

from tuned.errors import BadInput
from tuned.problem import MAX_SIZE, Problem, Sizes

DEFAULT = "default"

Verdict = Literal[
    "ok",
    "unsupported",
    "skipped",
    "wrong",
    "out_of_bounds",
    "crashed",
    "timeout",
    "leaked",
    "quarantined",
]


_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**34)]


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


class Environment(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The device and the builds that a result was measured with."""

    device: str
    """The model's name."""
    architecture: str
    torch: str
    kernels: str
    libraries: str = ""
    """Digests of `cpu.blas_libraries`, which only the daemon knows."""
    validators: tuple[tuple[str, str], ...] = ()
    """On a GPU, what TunableOp holds a results file to."""

    @property
    def kind(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.validators else "cpu"

    def differences(self, other: "Environment") -> list[str]:
        return [
            f"{name}: expected {getattr(self, name)!r}, found {getattr(other, name)!r}"
            for name in self.__struct_fields__
            if getattr(self, name) != getattr(other, name)
        ]


Reduction = Literal["any", "float32", "none"]
REDUCTIONS: tuple[Reduction, ...] = get_args(Reduction)
"""In the order of torch's CuBLASReductionOption, whose number the hook passes on."""


class Mode(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The settings of a program that change what stock PyTorch runs. Each is tuned for apart."""

    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0
    """0 is torch's default."""
    precision: Literal["ieee", "tf32", "bf16"] = "ieee"
    onednn: bool = True
    # The rest is for NVIDIA's GPUs. None is torch's default.
    workspace_bytes: _Bytes | None = None
    """cuBLASLt's."""
    blas: Literal["cublas", "cublaslt"] | None = None
    reduction: Reduction = "any"
    """How partial sums of 16-bit products may be added, when k is split."""
    fast_accumulation: bool = False
    """`allow_fp16_accumulation`, or for float8 `use_fast_accum`."""
    cublas_workspace_bytes: _Bytes | None = None
    """From CUBLAS_WORKSPACE_CONFIG, or `cublas_workspace_size`."""
    reproducible: bool = False
    """On the CPU. Every candidate then gives the same bits, and the default is our plain kernel."""
    precision_high: bool = False
    """On the CPU. Kernels that round their operands, about as TF32 does, are candidates too."""


class Span(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Every shape from `low` to `high`."""

    low: Sizes
    high: Sizes
    keeps_strides: bool = False
    """As on a GPU: only the tokens vary, and every shape has the problem's own strides."""

    def edges(self, problem: Problem) -> tuple[Problem, Problem]:
        """The problem at the smallest sizes, and at the largest."""
        low = problem.operator.edge(problem, self.low, self.keeps_strides, is_high=False)
        return low, largest_of(problem, self)

    def check(self, problem: Problem) -> None:
        """Raises unless this could be a bucket that holds `problem`."""
        for axis, (low, size, high) in enumerate(
            zip(self.low, problem.sizes, self.high, strict=True)
        ):
            is_narrow = high <= min(2 * low, MAX_SIZE)
            if not (
                1 <= low <= size <= high and (is_narrow or _is_within(problem, axis, low, high))
            ):
                raise BadInput(f"{self} is no bucket for {problem}")
        if self.keeps_strides and not problem.operator.keeps_strides(problem, self.low, self.high):
            raise BadInput(f"{self} would change the strides of {problem}")


def _is_within(problem: Problem, axis: int, low: int, high: int) -> bool:
    """Whether the operator's own bucket spans these sizes."""
    ends = problem.operator.bucket(problem, on_gpu=False, wide=False)
    return ends is not None and ends[axis][0] <= low and high <= ends[axis][1]


def largest_of(problem: Problem, bucket: Span | None) -> Problem:
    if bucket is None:
        return problem
    return problem.operator.edge(problem, bucket.high, bucket.keeps_strides, is_high=True)


class Trials(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Candidates that were verified on a busy device, for a program to judge on its own calls."""

    names: tuple[str, ...]
    margin: float
    raced: bool
    """Whether a race was tried first, and was disturbed."""


class Live(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What one user's programs found, by timing a result's kernels on their own calls."""

    winner: Annotated[str, msgspec.Meta(max_length=320)]
    speedup: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
    """The winner's, over the default."""
    default_us: Annotated[float, msgspec.Meta(gt=0, le=1e15)]
    """Scaled to the result's problem."""
    pairs: Annotated[int, msgspec.Meta(ge=0, le=10**12)]
    """Of calls that were compared."""
    beaten: Annotated[tuple[str, ...], msgspec.Meta(max_length=16)] = ()
    """Candidates that lost their trial, or won and then became slower than the default."""
    uid: int = 0

    @property
    def best_us(self) -> float:
        return self.default_us / self.speedup


class Candidate(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    verdict: Verdict
    us: float | None = None
    detail: str = ""


class Result(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """tuned/life.py says what `provisional`, `trials`, `live` and `unverified` mean together."""

    problem: Problem
    state: Literal["done", "failed", "refused"]
    cached: bool
    winner: str | None = None
    default_us: float | None = None
    best_us: float | None = None
    speedup: float | None = None
    candidates: list[Candidate] = []
    error: str | None = None
    error_code: str | None = None

    key: str | None = None
    fingerprint: str | None = None
    device: str | None = None
    mode: Mode | None = None
    bucket: Span | None = None
    """The bucket of a running program's shapes that this problem stood for."""
    covers: Span | None = None
    """The part of that bucket at whose edges the winner was confirmed too."""
    provisional: bool = False
    """Measured on a busy device. It is measured again in quiet."""
    trials: Trials | None = None
    live: list[Live] = []
    """One for each user. A client is shown only its own."""
    host_speedup: float | None = None
    """Set if the winner ties on the GPU, and won by costing the host this much less time."""
    portable: bool = False
    """The winner was verified for every call that TunableOp's key leaves open."""
    default_estimated: bool = False
    """`default_us` is scaled up from a part of a very slow call, or is a program's own average."""
    stock: str | None = None
    """PyTorch's operator that the default is, and that a winner has beaten."""
    unverified: bool = False
    """From another machine, and not used until it has been verified on this one."""
    tuning_s: float | None = None
    created: float | None = None
    calls: int = 0
    saved_s: float = 0.0

    @property
    def is_reproducible(self) -> bool:
        """Its default is then our plain kernel, and not PyTorch's."""
        return self.mode is not None and self.mode.reproducible

    # Released programs may use these three. Our own code asks tuned.life, which needs this module.

    @property
    def is_unraced(self) -> bool:
        from tuned import life

        return life.state_of(self) in life.UNRACED

    def as_judged(self) -> "Result":
        from tuned import life

        return life.decided(self)

    def take_verdict(self, new: Live) -> bool:
        from tuned import life

        before, self.live = self.live, life.after_verdict(self, new).live
        return self.live != before

    def record(self, candidate: Candidate) -> None:
        """Replaces a candidate's verdict. A winner that has failed gives way to the default."""
        self.candidates = [candidate if c.name == candidate.name else c for c in self.candidates]
        if candidate.name == self.winner and candidate.verdict != "ok":
            self.winner, self.best_us, self.speedup = DEFAULT, self.default_us, 1
            self.host_speedup = None


def subject_of(problem: Problem, bucket: Span | None) -> str:
    """What a result is about: one problem, or a bucket, whichever problem stands for it."""
    if bucket is None:
        return digest(problem.identity)
    return digest(largest_of(problem, bucket).identity, bucket.low)


@functools.lru_cache(64)
def fingerprint_of(environment: Environment, mode: Mode) -> str:
    return digest(environment, mode)


def key_of(fingerprint: str, subject: str) -> str:
    return digest(fingerprint, subject)
