from collections.abc import Callable, Sequence
from typing import ClassVar

KERNELS_VERSION: str
GPU_KERNELS_VERSION: str
ORDER_VERSION: int
MOST_AXES: int
EVERY_REDUCTION: int
REDUCE_IN_COMPUTE_TYPE: int

class Cancelled(Exception): ...
class Refusal(RuntimeError): ...

class DType:
    float32: ClassVar[DType]
    bfloat16: ClassVar[DType]
    float16: ClassVar[DType]
    float64: ClassVar[DType]
    name: str

class Weights:
    name: str

class Scaling:
    name: str

class OnGpu:
    def __init__(
        self, *, b_dtype: DType, out_dtype: DType, scaling: Scaling, tf32: bool, alignment: int
    ) -> None: ...
    b_dtype: DType
    out_dtype: DType
    scaling: Scaling
    tf32: bool
    alignment: int

class Problem:
    reproducible: bool
    precision_high: bool
    dtype: DType
    limits: ClassVar[dict[str, int]]
    axes: list[int]
    flops: float
    addresses: list[int]
    are_outputs: list[int]
    extents: list[int]

class Gemm(Problem):
    def __init__(
        self,
        *,
        dtype: DType,
        batch: int,
        m: int,
        n: int,
        k: int,
        a: Sequence[int],
        b: Sequence[int],
        d: Sequence[int],
        bias: bool,
        is_mv: bool,
        gpu: OnGpu,
    ) -> None: ...
    def quantize(self, *, weights: Weights, group_size: int, block: int, halves: bool) -> None: ...
    gpu: OnGpu
    bias: bool
    is_mv: bool
    weights: Weights
    group_size: int
    strides: list[list[int]]

def find_int4_packing(pack: Callable[[list[list[int]]], list[int]]) -> tuple[int, bool]: ...
def has_amx() -> bool: ...

class Window:
    def __init__(
        self, *, kernel_size: int, stride: int, padding: int, dilation: int, output_padding: int
    ) -> None: ...

class Conv(Problem):
    def __init__(
        self,
        *,
        dtype: DType,
        batch: int,
        sizes: list[int],
        out_channels: int,
        in_channels: int,
        dims: int,
        windows: list[Window],
        bias: bool,
        input_last: bool,
        weight_last: bool,
        groups: int,
        transposed: bool,
        backward: bool,
        wants_input: bool,
        wants_weight: bool,
    ) -> None: ...
    dims: int
    sizes: list[int]
    out_sizes: list[int]
    windows: list[Window]
    bias: bool
    input_last: bool
    weight_last: bool
    groups: int
    transposed: bool
    backward: bool
    wants_input: bool
    wants_weight: bool

class Masking:
    name: str

class Attention(Problem):
    def __init__(
        self,
        *,
        dtype: DType,
        batch: int,
        queries: int,
        keys: int,
        head_size: int,
        heads: int,
        kv_heads: int,
        causal: bool,
        backward: bool,
        masking: Masking,
    ) -> None: ...
    heads: int
    kv_heads: int
    causal: bool
    backward: bool
    masking: Masking
    strides: list[list[int]]

class Origin:
    ours: ClassVar[Origin]
    torch: ClassVar[Origin]
    user: ClassVar[Origin]

class Library:
    def __init__(self, *, name: str, path: str, is_users: bool) -> None: ...

class Marker:
    def __init__(self, descriptor: int) -> None: ...
    def announce(self, phase: str, candidate: str = "", calls: int = 0) -> None: ...
    def obey(self) -> None: ...

class Verdict:
    ok: ClassVar[Verdict]
    unsupported: ClassVar[Verdict]
    wrong: ClassVar[Verdict]
    out_of_bounds: ClassVar[Verdict]

class Finding:
    def __init__(self, verdict: Verdict, detail: str) -> None: ...
    verdict: str
    detail: str

class Tried:
    name: str
    finding: Finding
    seconds: float

class Outcome:
    winner: str
    default_seconds: float
    best_seconds: float
    host_speedup: float
    provisional: bool
    default_estimated: bool
    candidates: list[Tried]

class Baseline:
    def __init__(self, stock: object) -> None: ...

class Sample:
    def __init__(self, seconds: float, disturbed: bool) -> None: ...
    seconds: float
    disturbed: bool

class Bench:
    def origin(self, name: str) -> Origin: ...
    def verify(self, name: str) -> Finding: ...
    def check(self, name: str, turn: int) -> Finding: ...
    def examine(self, name: str, seconds: float, calls: int) -> Finding: ...
    def time(self, name: str) -> Sample: ...

class Standing:
    contestant: int
    seconds: float

class Confirmation:
    wins: bool
    default_seconds: float

class Ruling:
    name: str

class Judge:
    def __init__(self, margin: float) -> None: ...
    def add(self, in_use_seconds: float, challenger_seconds: float) -> Ruling: ...

class Activation: ...

class Options:
    def __init__(
        self,
        *,
        device: int,
        workspace_bytes: int,
        reductions: int,
        fast_accumulation: bool,
        activation: Activation,
    ) -> None: ...

class Code:
    def __init__(self, cubin: bytes, capability: int) -> None: ...

class Matmul:
    def __init__(
        self, gemm: Gemm, steps: str, options: Options, addresses: Sequence[int]
    ) -> None: ...
    def heuristic(self, count: int) -> list[str]: ...
    def explore(
        self, hints: list[str], screen: Callable[[str], float | None], seconds: float
    ) -> None: ...

class GpuKernel:
    def __init__(
        self, gemm: Gemm, name: str, options: Options, addresses: Sequence[int], code: Code | None
    ) -> None: ...
    temporary_bytes: int
    can_accumulate: bool
    def launch(
        self, addresses: Sequence[int], alpha: float, beta: float, temporary: int, stream: int
    ) -> None: ...

class Mode:
    def __init__(
        self,
        *,
        threads: int,
        precision: int,
        onednn: bool,
        gpu: int,
        reduction: int,
        fast_accumulation: bool,
        prefers_lt: bool,
        reproducible: bool,
        precision_high: bool = False,
    ) -> None: ...
    reproducible: bool
    precision_high: bool
    gpu: int
    reduction: int
    fast_accumulation: bool
    prefers_lt: bool
    threads: int
    precision: int
    onednn: bool

class Span:
    def __init__(self, *, low: Sequence[int], high: Sequence[int]) -> None: ...
    low: list[int]
    high: list[int]

class Rule:
    def __init__(
        self,
        *,
        key: str,
        problem: Problem,
        mode: Mode,
        winner: str | None,
        speedup: float,
        seconds: float | None,
        covers: Span | None,
        bucket: Span | None,
        trials: list[str],
        margin: float | None,
        created: float,
        code: Code | None,
    ) -> None: ...

class LiveVerdict:
    key: str
    created: float
    winner: str | None
    speedup: float
    default_seconds: float | None
    pairs: int
    beaten: list[str]

class Allowance:
    def __init__(self, started: float) -> None: ...
    spent: float

class Trial:
    def __init__(
        self,
        contestants: int,
        in_use: int,
        margin: float,
        allowance: Allowance,
        seed: int,
        speedup: float = 1,
        default_cost: float | None = None,
    ) -> None: ...
    in_use: int
    judged: int
    least_speedup: float | None
    def stop(self) -> None: ...
    def is_due(self, weight: int = 1) -> bool: ...
    def begin(self, now: float, flops: float) -> int | None: ...
    def end(self, now: float, as_told: bool) -> None: ...
    def ran(self, contestant: int, seconds: float, flops: float, weight: int = 1) -> None: ...
    def saved_by(self, contestant: int, seconds: float, flops: float) -> float: ...

class Tally:
    id: int
    problem: Problem | None
    mode: Mode
    low: list[int]
    high: list[int]
    key: str
    untuned: bool
    held: bool
    on_trial: bool
    missed_calls: int
    missed_seconds: float
    missed_cost: float
    gain_at_precision_high: float
    tuned_calls: int
    tuned_seconds: float
    default_seconds: float
    least_saved_seconds: float | None

class Totals:
    tuned_calls: int
    default_calls: int
    tuned_seconds: float
    default_seconds: float
    guessed_saved_seconds: float
    least_saved_seconds: float
    measured_seconds: float
    has_gpu_calls: bool
    callers: int
    caller_seconds: float
    caller_running_seconds: float

class WrongOutput:
    kernel: str
    problem: Problem
    mode: Mode

def isas() -> list[str]: ...
def describe_topology(
    *,
    level1: int,
    level2: int,
    cores: int,
    fast_cores: int,
    slow_speed: float,
    nodes: int,
    domains: int,
    domain_of_cpu: list[int],
) -> None: ...
def measure_pace(dtype: DType) -> float: ...
def is_coarse(name: str) -> bool: ...
def with_team(name: str, threads: int) -> str | None: ...
def load_of(gemm: Problem, name: str, threads: int) -> tuple[int, list[int], float, float]: ...
def candidate_names(
    problem: Problem,
    threads: int,
    libraries: list[Library],
    hints: list[str],
    exhaustive: bool = False,
) -> list[str]: ...
def load_cublaslt(library: str) -> int: ...
def is_cublaslts(name: str) -> bool: ...
def lets_cublaslt_split_k(name: str) -> bool: ...
def variants_for(gemm: Gemm) -> list[str]: ...
def thin_names(rows: int, widest: int = ...) -> list[str]: ...
def live_bytes() -> int: ...
def install_signal_handlers() -> None: ...
def cpu_bench(
    *,
    problem: Problem,
    threads: int,
    rotation_bytes: int,
    libraries: list[Library],
    baseline: Baseline | None,
    marker: Marker,
) -> Bench: ...
def search(
    bench: Bench,
    flops: float,
    names: list[str],
    budget: float,
    margin: float,
    provisional: bool,
    started: float,
) -> Outcome: ...
def work_in_part(whole: Problem, share: float) -> float: ...
def race(
    contestants: int, sample: Callable[[int], Sample], time_is_up: Callable[[], bool]
) -> list[Standing] | None: ...
def confirm(
    margin: float, sample: Callable[[int], Sample], time_is_up: Callable[[], bool]
) -> Confirmation | None: ...
def router_api(reproducible: bool, precision_high: bool = False) -> int: ...
def uncovered_calls() -> int: ...
def on_first_uncovered(tell: Callable[[str, int], None]) -> None: ...
def on_wrong_output(tell: Callable[[], None]) -> None: ...
def wrong_outputs() -> list[WrongOutput]: ...
def audit_every_call(every: bool) -> None: ...
def audit_totals() -> tuple[int, float, float]: ...
def check_order() -> str: ...
def bucket_of(problem: Problem, mode: Mode, wide: bool) -> Span | None: ...
def stage(rule: Rule, libraries: list[Library]) -> int: ...
def publish(added: list[int], removed: list[int]) -> None: ...
def shape_count() -> int: ...
def untuned_shapes(gpu: int) -> list[int]: ...
def generation() -> int: ...
def use_generation(generation: int) -> int: ...
def pause_trials(paused: bool) -> bool: ...
def set_paused(paused: bool) -> None: ...
def stop_trials() -> None: ...
def take_verdicts(most: int, figures_too: bool) -> list[LiveVerdict]: ...
def most_scratch_bytes(threads: int) -> int: ...
def scratch_bytes() -> int: ...
def trial_seconds() -> float: ...
def totals() -> tuple[int, float]: ...
def all_totals() -> Totals: ...
def begin_period() -> None: ...
def tallies(first: int, count: int) -> list[Tally]: ...
def bypass_counts() -> list[int]: ...
def reset_counts() -> None: ...
