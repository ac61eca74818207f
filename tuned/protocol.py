"""Every message on the daemon's socket. docs/reference/protocol.md has the routes."""

from typing import Annotated, Literal

import msgspec

from tuned import life
from tuned.problem import Problem
from tuned.results import Environment, Live, Mode, Result, Span, Trials

MAX_BODY_BYTES = 4 * 2**20
MAX_PROBLEMS = 1000
RETRY_FAILED_S = 600
"""How long a program's miss is left alone after its job has failed."""
CHECK_IN_S = 2
"""The longest that the daemon holds back its answer to a check-in."""
MOST_REMARKS = 4
REMARK_LENGTH = 400

_Batch = msgspec.Meta(max_length=MAX_PROBLEMS)
_Text = Annotated[str, msgspec.Meta(max_length=2000)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class _Request(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Submission(_Request):
    problems: Annotated[list[Problem], _Batch]
    device: _Text = "cpu"
    mode: Mode = Mode()
    priority: Annotated[int, msgspec.Meta(ge=-1000, le=1000)] = 0
    force: bool = False
    buckets: Annotated[list[Span | None], _Batch] = []
    """For each problem, the bucket that it stands for. Without one it is tuned for itself alone."""


class Job(msgspec.Struct, omit_defaults=True):
    id: str
    state: Literal["queued", "running", "done", "failed", "refused", "cancelled"]
    problem: Problem
    result: Result | None = None


class Jobs(msgspec.Struct):
    jobs: list[Job]


class Event(msgspec.Struct, omit_defaults=True):
    """One line of a stream. An empty one only shows that the daemon is alive."""

    index: int | None = None
    result: Result | None = None
    notice: str | None = None
    stopping: bool = False


class Progress(msgspec.Struct):
    """One line of a wait for all queued work."""

    finished: bool = False
    left: int = 0
    done: int = 0
    failed: int = 0
    provisional: int = 0
    """Of those done, how many were measured on a busy device."""
    waiting_for: str | None = None
    stopping: bool = False


class Question(_Request):
    """About a stored result by its key, or about a problem as a program would meet it."""

    key: _Text | None = None
    problem: Problem | None = None
    device: _Text = "cpu"
    mode: Mode = Mode()


Standing = Literal[
    "tuned",
    "default_wins",
    "on_trial",
    "unverified",
    "outside_range",
    "running",
    "queued",
    "refused",
    "failed",
    "quarantined",
    "other_fingerprint",
    "never_asked",
]


class Explanation(msgspec.Struct, kw_only=True, omit_defaults=True):
    problem: Problem
    state: Standing
    kernel: str
    """What the caller's programs run for the problem."""
    reason: str
    advice: str = ""
    result: Result | None = None
    job: Job | None = None
    quarantine: "list[Ban]" = []
    """The candidates that are barred from this problem."""
    related: list[Result] = []
    """Results that look as if they should apply, and do not."""


class Results(msgspec.Struct):
    results: list[Result]
    next: int | None = None


class Lookups(msgspec.Struct):
    results: list[Result | None]


class Removed(msgspec.Struct):
    removed: int


class Added(msgspec.Struct):
    added: int


class Error(msgspec.Struct):
    code: str
    message: str


class Failure(msgspec.Struct, omit_defaults=True):
    error: Error
    jobs: list[Job] = []


# Health


class Finding(msgspec.Struct, frozen=True):
    kind: str
    message: str
    severity: Literal["info", "degraded", "failing"]
    action: str
    device: str | None = None
    evidence: str = ""
    since: float = 0.0


Status = Literal["ok", "degraded", "failing"]


class DaemonHealth(msgspec.Struct):
    pid: int
    version: str
    uptime_s: float
    memory_bytes: int | None
    store: str


class WorkerHealth(msgspec.Struct):
    pid: int
    device: str
    state: str
    problem: str | None
    phase: str | None
    candidate: str | None
    memory_bytes: int | None


class Reading(msgspec.Struct, kw_only=True):
    """One device at one moment. What could not be read is null, never zero."""

    name: str
    model: str | None = None
    uuid: str | None = None
    memory_total: int | None = None
    memory_free: int | None = None
    utilisation: float | None = None
    temperature: float | None = None
    throttled: list[str] | None = None
    ecc_errors: int | None = None
    sampled: float = 0.0


class DeviceHealth(Reading):
    device: str | None = None
    """What `--device` calls it. A GPU has that name once one has been asked for."""
    status: Status = "ok"
    findings: list[Finding] = []


class QueueHealth(msgspec.Struct):
    queued: int
    running: int
    background: int
    limit: int
    done: int
    failed: int
    waiting_for: str | None


class JobHealth(msgspec.Struct):
    """A job that is running."""

    id: str
    device: str
    problem: str
    elapsed_s: float
    used_s: float
    """The part of that which counts towards the deadline."""
    deadline_s: float


class ProgramsHealth(msgspec.Struct, frozen=True):
    """Those that the caller may see."""

    attached: int = 0
    paused: int = 0
    is_paused: bool = False
    """Whether the caller's programs are, as they start."""


class Health(msgspec.Struct):
    status: Status
    findings: list[Finding]
    daemon: DaemonHealth
    workers: list[WorkerHealth]
    devices: list[DeviceHealth]
    queue: QueueHealth
    notes: list[str]
    jobs: list[JobHealth] = []
    programs: ProgramsHealth = ProgramsHealth()


class MemorySample(msgspec.Struct, array_like=True):
    time: float
    used: dict[str, int]
    """Bytes, by device, and for `daemon` and `workers`."""


class History(msgspec.Struct):
    seconds: list[MemorySample]
    minutes: list[MemorySample]


class Fault(msgspec.Struct, kw_only=True):
    id: int = 0
    time: float
    kind: str
    message: str
    device: str
    problem: Problem | None = None
    mode: Mode = Mode()
    candidate: str | None = None
    phase: str | None = None
    libraries: dict[str, str] = {}
    calls: int = 0
    signal: str | None = None
    blamed: bool = False
    stack: str = ""
    events: list[str] = []
    origin: str | None = None
    """The node that it happened on, if not this one."""


class Faults(msgspec.Struct):
    faults: list[Fault]


class Ban(msgspec.Struct, frozen=True):
    """A quarantined candidate: for one problem or, without one, for all."""

    environment: str
    candidate: str
    problem: Problem | None
    reason: str
    time: float


class Quarantine(msgspec.Struct):
    quarantine: list[Ban]


# Running programs


class Miss(_Request):
    problem: Problem
    mode: Mode
    bucket: Span | None
    calls: _Amount
    seconds: _Amount
    refresh: bool = False
    """Measure it again if its result is provisional, and a race may now do better."""
    may_try: bool = False
    """The program can judge candidates on its own calls."""
    gain_s: _Amount | None = None
    """The most that our kernels could have saved of `seconds`, if that is known."""

    def __post_init__(self) -> None:
        if self.bucket:
            self.bucket.check(self.problem)

    @property
    def most_gain_s(self) -> float:
        return self.seconds if self.gain_s is None else self.gain_s

    @classmethod
    def of(cls, known: "Result | Rule", refresh: bool = False) -> "Miss":
        """To ask after a result, on behalf of no calls."""
        problem, mode, bucket = known.problem, known.mode or Mode(), known.bucket
        return cls(problem=problem, mode=mode, bucket=bucket, calls=0, seconds=0, refresh=refresh)


class Use(_Request, gc=False):
    key: _Text
    calls: _Count
    saved_s: _Amount


class Judged(_Request):
    """A program's verdict on one result."""

    key: _Text
    created: float
    live: Live


PLAIN = "plain"
"""The name of the reproducible mode's plain kernel, in a program."""


class WrongOutput(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A call that a program's audit has caught. It holds no value of any tensor."""

    kernel: Annotated[str, msgspec.Meta(max_length=300, pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")]
    problem: Problem | None = None
    """None if its strides cannot be described."""
    mode: Mode = Mode()

    def __str__(self) -> str:
        return f"the kernel {self.kernel} gave a wrong output for {self.problem or 'a call'}"


Reason = Literal[  # in the order of Bypass in csrc/common/call.h
    "untuned",
    "default_wins",
    "dtype",
    "shape",
    "layout",
    "overlap",
    "scalars",
    "too_many_shapes",
    "no_memory",
    "refused",
    "not_warm",
    "setting",
    "on_trial",
    "overridden",
    "not_finite",
    "no_fixed_order",
    "paused",
    "dropped",
]


class Activity(_Request):
    """A program's calls, on all devices."""

    tuned_calls: _Count = 0
    bypassed: dict[Reason, _Count] = {}
    saved_s: _Amount = 0
    """A guess, summed over threads, which only paces verifying. `Use` has the figure to show."""

    def add(self, more: "Activity") -> None:
        self.tuned_calls += more.tuned_calls
        self.saved_s += more.saved_s
        for reason, calls in more.bypassed.items():
            self.bypassed[reason] = self.bypassed.get(reason, 0) + calls


class Sync(_Request):
    environment: Environment
    device: _Text = "cpu"
    uuid: _Text = ""
    """Of the program's GPU, which it may know by another number than the daemon."""
    cursor: _Text | None = ""
    """From the last reply. Null asks for no rules."""
    misses: Annotated[list[Miss], _Batch] = []
    uses: Annotated[list[Use], _Batch] = []
    verdicts: Annotated[list[Judged], _Batch] = []
    activity: Activity | None = None
    """Since the last report."""
    urgent: bool = False


class Rule(msgspec.Struct, omit_defaults=True, gc=False):
    """What a program needs of a result."""

    key: str
    problem: Problem
    mode: Mode
    winner: str
    speedup: float
    bucket: Span | None = None
    covers: Span | None = None
    provisional: bool = False
    portable: bool = False
    best_us: float = 0
    trials: Trials | None = None
    created: float | None = None
    live: tuple[Live, ...] = ()
    margin: float = 0
    """What a candidate must gain on the program's own calls, if it may judge."""
    tuning_s: float | None = None

    @property
    def may_judge(self) -> bool:
        return self.margin > 0

    @property
    def is_timed(self) -> bool:
        return life.state_of(self) is not life.State.VERIFIED

    @classmethod
    def of(cls, result: Result) -> "Rule":
        return msgspec.convert(result, cls, from_attributes=True)


Fate = Literal["pending", "settled", "failed", "later"]


class Synced(msgspec.Struct):
    cursor: str
    reset: bool
    """Whether `rules` replace all earlier ones, instead of adding to them."""
    rules: list[Rule]
    more: bool
    libraries: dict[str, str]
    misses: list[Fate]
    mismatch: list[str]


# Seeing and pausing programs

_Word = Annotated[str, msgspec.Meta(max_length=32)]
_Remark = Annotated[str, msgspec.Meta(max_length=REMARK_LENGTH)]
_Remarks = Annotated[list[_Remark], msgspec.Meta(max_length=MOST_REMARKS)]
_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Directive(msgspec.Struct, frozen=True):
    """What `pause` or `resume` has last told a program."""

    paused: bool = False
    force: bool = False
    series: _Word = ""
    """Names the last one that was for all of the user's programs. A new series outranks whatever
    one program was told before."""


class CheckIn(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A program about itself. Unknown fields are passed over, so that any release can be paused."""

    pid: _Number
    pid_namespace: _Number = 0
    began: float = 0
    """Tells it from an earlier process with its pid."""
    directive: Directive = Directive()
    wait: bool = False
    """Hold the answer back while the directive is still the same."""
    command: _Remark = "python"
    state: _Word = "active"
    mode: _Word = "normal"
    keeps_guarantee: bool = False
    threads: _Number = 0
    tuned_calls: _Number = 0
    default_calls: _Number = 0
    usual_bypass: _Word = ""
    saved_s: float | None = None
    wrong_outputs: _Remarks = []
    mismatch: _Remarks = []
    warnings: _Remarks = []


class Program(msgspec.Struct, kw_only=True):
    """One line of `ps`. docs/reference/protocol.md explains the fields."""

    pid: int
    uid: int
    user: str | None = None
    """The client fills it in, since looking a name up can block."""
    command: str
    state: str
    mode: str
    threads: int
    tuned_calls: int
    default_calls: int
    hit_rate: float | None
    saved_s: float | None
    last_contact_s: float
    is_silent: bool
    is_pending: bool
    keeps_guarantee: bool
    wrong_outputs: list[str]
    mismatch: list[str]
    warnings: list[str]


class Programs(msgspec.Struct):
    programs: list[Program]
    is_paused: bool
    """Whether the caller's programs are, as they start."""
    is_complete: bool
    """False while the daemon is so new that running programs may not have found it."""
    unsaved: str | None = None
    """Why a pause or a resume will be lost to programs that start after the daemon's restart."""


class Pausing(_Request):
    pids: Annotated[list[_Number], _Batch] | None = None
    """Null is all of the caller's programs, and those that start later."""
    force: bool = False
    pid_namespace: _Number = 0
    """The caller's."""


# Other machines


class Bundle(_Request):
    """Results that were measured in one environment."""

    environment: Environment
    results: list[Result]


class EncodedBundle(_Request):
    """A Bundle that is only passed on, so that its results need not be decoded."""

    environment: Environment
    results: list[msgspec.Raw]


class Import(Bundle):
    foreign: bool = False
    """Keep them even if no device here has that environment."""


class Remote(_Request):
    faults: Annotated[list[Fault], _Batch] = []
    quarantine: Annotated[list[Ban], _Batch] = []
