"""On AMD, winners reach a program through TunableOp's own file, and misses come from its other.

TunableOp has one switch for the whole process, and no default to fall back on: what a library
refuses is left unwritten. So it is on only where every way to that is ruled out. The program can
change some of those conditions as it runs, so torch's functions for that are wrapped.
"""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import torch
from torch.cuda import tunable

from tuned import life
from tuned.errors import BadInput
from tuned.formats import tunableop
from tuned.hook.rules.sources import Source
from tuned.hook.rules.table import table
from tuned.hook.warn import warn_once
from tuned.native import gpus
from tuned.problem import Problem
from tuned.protocol import Miss, Rule
from tuned.results import Mode

_GUESSED_FLOPS = 1e14  # TunableOp neither counts nor times its misses
_PREFIX = "gemm-tuned-"
_UNTUNED_VARIABLE = "PYTORCH_TUNABLEOP_UNTUNED_FILENAME"
_OWN_USE = "it uses TunableOp itself"
_ROCBLAS_WORKSPACE_MB = {"gfx942": 128, "gfx1100": 32, "gfx1101": 32, "gfx1200": 32, "gfx1201": 32}
"""torch's default, for each architecture on which TunableOp may be on. On gfx950 it mistakes block
scales for one scale, and on gfx90a it drops rocBLAS's care for small float16 gradients."""
_SETTERS = (
    "_set_fp32_precision_setter",
    "_set_float32_matmul_precision",
    "_set_cublas_allow_tf32",
    "_set_deterministic_algorithms",
    "_cuda_setCublasWorkspaceSize",
    "_cuda_setCublasLtWorkspaceSize",
)
_CONTROLS = (
    "_cuda_tunableop_enable",
    "_cuda_tunableop_is_enabled",
    "_cuda_tunableop_tuning_enable",
    "_cuda_tunableop_tuning_is_enabled",
    "_cuda_tunableop_set_filename",
    "_cuda_tunableop_get_filename",
    "_cuda_tunableop_read_file",
    "_cuda_record_untuned_enable",
    "_cuda_record_untuned_is_enabled",
)
"""A program that calls one of these wants TunableOp for itself."""


def _can_be_given(problem: Problem) -> bool:
    """TunableOp lists its float32 solutions once, for TF32 or not as the first call finds it, and
    raises on a winner from the other list."""
    return "float32" not in (problem.dtype, problem.out_dtype)


class Tunable(Source):
    device = "cuda"

    def __init__(self, gpu: int) -> None:
        self._gpu, self.uuid = gpu, gpus.facts_of(gpu).uuid
        self.environment = gpus.environment_of(gpu)
        self._folder, owner = Path(tempfile.mkdtemp(prefix=_PREFIX)), os.getpid()
        self._read: dict[Path, int] = {}
        self._seen: list[Problem] = []
        self._rules: dict[str, Rule] = {}
        self._unloaded: dict[str, Rule] = {}
        self.is_given_up = False
        self._has_winners = False
        self._read_for_program = ""
        # As they are before the switch wraps them.
        self._control = {name.removeprefix("_cuda_"): getattr(torch._C, name) for name in _CONTROLS}
        os.environ[_UNTUNED_VARIABLE] = str(self._folder / "untuned.csv")
        tunable.tuning_enable(False)
        tunable.set_filename(str(self._folder / "unused.csv"))
        tunable.record_untuned_enable(True)

        def leave() -> None:
            if os.getpid() == owner:
                if not self.is_given_up:
                    self._control["record_untuned_enable"](False)
                self.untuned()  # the last report may come after this
                shutil.rmtree(self._folder, ignore_errors=True)

        atexit.register(leave)

    def turn(self, on: bool) -> None:
        if not self.is_given_up:
            self._control["tunableop_enable"](on)

    def around_control(self, call: Callable[[], object]) -> object:
        """Gives TunableOp to the program for good, as it would have found it."""
        control = self._control
        if not self.is_given_up:
            self.turn(False)
            self.is_given_up = True
            control["tunableop_tuning_enable"](True)
            control["record_untuned_enable"](False)
            name = os.environ.get("PYTORCH_TUNABLEOP_FILENAME", "tunableop_results.csv")
            control["tunableop_set_filename"](name, True)
            if os.environ.get(_UNTUNED_VARIABLE, "").startswith(str(self._folder)):
                del os.environ[_UNTUNED_VARIABLE]
            kept = " (but for the winners that TunableOp has loaded, which it cannot forget)"
            _say_stock(_OWN_USE + kept * self._has_winners)
        answer = call()
        # TunableOp reads the program's results file at its first multiply, which may be past.
        name = control["tunableop_get_filename"]()
        if control["tunableop_is_enabled"]() and name != self._read_for_program:
            self._read_for_program = name
            control["tunableop_read_file"](name)
        return answer

    def _new_lines(self, path: Path) -> list[str]:
        with contextlib.suppress(OSError), path.open("rb") as file:
            start = file.seek(self._read.get(path, 0))
            whole, end, _ = file.read().rpartition(b"\n")
            self._read[path] = start + len(whole + end)
            return whole.decode(errors="replace").splitlines()
        return []

    def untuned(self) -> list[int]:
        for path in self._folder.glob("untuned*.csv"):
            for line in self._new_lines(path):
                with contextlib.suppress(BadInput):  # a type that we do not tune
                    if (problem := tunableop.read(line)) and _can_be_given(problem):
                        self._seen.append(problem)
        waiting = [i for i, each in enumerate(self._seen) if each.identity not in self._rules]
        return sorted(waiting, key=lambda shape: -self._seen[shape].flops)

    def miss(self, shape: int) -> Miss:
        problem = self._seen[shape]
        seconds = problem.flops / _GUESSED_FLOPS
        return Miss(problem=problem, mode=Mode(), bucket=None, calls=1, seconds=seconds)

    def update(self, rules: list[Rule], libraries: dict[str, str], reset: bool) -> None:
        if reset:
            self._rules, self._unloaded = {}, {}
        self._rules |= {rule.problem.identity: rule for rule in rules}
        self._unloaded |= {r.key: r for r in rules if r.portable and _can_be_given(r.problem)}

    def apply(self) -> None:
        """TunableOp adds the keys that are new to it. It never replaces or forgets one."""
        if table.frozen or self.is_given_up or not self._unloaded or not self._folder.exists():
            return
        rows = [(rule.problem, rule.winner, rule.best_us) for rule in self._unloaded.values()]
        path, self._unloaded = self._folder / "results.csv", {}
        path.write_text(tunableop.results_file(self.environment, rows))
        with torch.cuda.device(self._gpu):
            self._has_winners = True
            if not self._control["tunableop_read_file"](str(path)):
                warn_once("TunableOp would not load the winners, so the program runs without them.")

    def provisional(self) -> list[Rule]:
        seen = {problem.identity for problem in self._seen}
        rules = list(self._rules.items())
        return [rule for identity, rule in rules if identity in seen and not life.is_final(rule)]


class Switch:
    """Has TunableOp on while the hook is on, unpaused, and nothing stands against it, but never
    before the program has started on its GPUs."""

    def __init__(self) -> None:
        self.source: Tunable | None = None
        self._wanted = False
        self._asked = False
        self._architecture = ""
        self._is_paused = False
        self._is_allowed = False
        """By the program's settings, which only its own threads may look at."""
        self._turning = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_turning", threading.RLock()))

    def set_paused(self, paused: bool) -> None:
        """Any thread may call this."""
        with self._turning:
            if paused != self._is_paused:
                self._is_paused = paused
                if self.source:
                    self.source.turn(self._is_allowed and not paused)

    def turn(self, on: bool) -> None:
        self._wanted = on
        if self.source:
            self._follow_settings(self.source)
        elif on and not self._asked:
            self._asked = True
            torch.cuda._lazy_call(self._start)  # type: ignore[no-untyped-call]

    def _start(self) -> None:
        try:
            # TunableOp opens the current GPU, which a rank that is just starting has yet to choose.
            gpu = torch.cuda.current_device()
            if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                gpu = int(os.environ.get("LOCAL_RANK", gpu)) % torch.cuda.device_count()
            with torch.cuda.device(gpu):
                self._architecture = gpus.facts_of(gpu).architecture.split(",")[0].split(":")[0]
                if reason := _lasting_obstacle(self._architecture):
                    _say_stock(reason)
                    return
                source = Tunable(gpu)
            for name in _SETTERS:
                _wrap(name, functools.partial(self._around_setter, source))
            for name in _CONTROLS:
                _wrap(name, functools.partial(self._around_control, source))
            with self._turning:
                self._follow_settings(source)
                self.source = source
        except Exception as error:
            _say_stock(f"TunableOp cannot be set up ({error})")

    def _follow_settings(self, source: Tunable) -> None:
        reason = _obstacle_in_settings(self._architecture) if self._wanted else None
        if reason and not source.is_given_up:
            _say_stock(reason)
        with self._turning:
            self._is_allowed = self._wanted and not reason
            source.turn(self._is_allowed and not self._is_paused)

    def _around_setter(self, source: Tunable, call: Callable[[], object]) -> object:
        with self._turning:
            self._is_allowed = False
            source.turn(False)  # first, since other threads go on multiplying
        try:
            return call()
        finally:
            self._follow_settings(source)

    def _around_control(self, source: Tunable, call: Callable[[], object]) -> object:
        with self._turning:
            return source.around_control(call)


def _wrap(name: str, around: Callable[[Callable[[], object]], object]) -> None:
    """torch's Python code looks these up at each call."""
    if stock := getattr(torch._C, name, None):

        @functools.wraps(stock)
        def wrapped(*arguments: object, **options: object) -> object:
            return around(lambda: stock(*arguments, **options))

        setattr(torch._C, name, wrapped)


def _say_stock(reason: str) -> None:
    warn_once(
        f"this program's GPUs run as stock PyTorch, because {reason}. See docs/reference/gpus.md."
    )


def _lasting_obstacle(architecture: str) -> str | None:
    if tunable.is_enabled() or tunable.get_filename() or not tunable.tuning_is_enabled():
        return _OWN_USE
    for name, value in os.environ.items():
        is_a_parents = name == _UNTUNED_VARIABLE and Path(value).parent.name.startswith(_PREFIX)
        if name.startswith(tunableop.SETTINGS) and not is_a_parents:
            return f"it sets {name}, and winners are verified without that"
    kinds = map(gpus.facts_of, range(torch.cuda.device_count()))
    if len({(each.model, each.architecture) for each in kinds}) > 1:
        return "it sees GPUs of several models, and TunableOp would give all of them one's winners"
    if architecture not in _ROCBLAS_WORKSPACE_MB:
        return f"TunableOp is not known to be harmless on {architecture}"
    if os.environ.get("DISABLE_ADDMM_CUDA_LT") != "1":
        return (
            "TunableOp, which applies winners on AMD, leaves the output unwritten if hipBLASLt "
            "refuses to add a bias. With DISABLE_ADDMM_CUDA_LT=1, PyTorch adds biases itself, and "
            "winners are applied"
        )
    return None


def _obstacle_in_settings(architecture: str) -> str | None:
    try:
        _ = torch.backends.cuda.matmul.allow_tf32  # as TunableOp does for each float32 multiply
    except RuntimeError:
        return (
            "under TunableOp its `fp32_precision` would make float32 multiplies raise. "
            "torch.set_float32_matmul_precision() has no such effect"
        )
    if torch.are_deterministic_algorithms_enabled():
        return "it asks for deterministic algorithms, and winners are verified without that"
    verified_mb = tunableop.HIPBLASLT_WORKSPACE_MB, _ROCBLAS_WORKSPACE_MB[architecture]
    is_known = hasattr(torch.backends.cuda, "cublaslt_workspace_size")  # and can be set
    pairs = zip(gpus.workspaces(), verified_mb, strict=True)
    if is_known and any(here < mebibytes * 2**20 for here, mebibytes in pairs):
        return "its BLAS workspace is smaller than the one that winners are verified with"
    return None
