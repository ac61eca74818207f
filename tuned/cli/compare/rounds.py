"""The runs of one comparison, in their order.

stock      untimed   fills the caches, and shows that the program works
tuning     untimed   finds its shapes, which are then tuned in full
checking   untimed   audits every tuned call, and times the operators
rounds     timed     stock and tuned, with each going first in turn, so that drift cancels
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tuned.cli.compare.daemons import Bystander, empty_store
from tuned.cli.compare.findings import Findings, Round, Subject
from tuned.cli.compare.program import Program
from tuned.cli.output import complain, progress_bar
from tuned.cli.run.options import Options
from tuned.errors import TunedError
from tuned.hook.statistics import Stats, Uncovered
from tuned.hook.under_run import afterwards, notes
from tuned.machine import switches
from tuned.units import counted, duration

_MOST_REPEATS = 3
"""Of rounds that the daemon's work has disturbed."""


class Rounds:
    def __init__(self, program: Program, subject: Subject, options: Options) -> None:
        self.findings = Findings(subject)
        self._program, self._subject = program, subject
        self._daemon = Bystander()
        self._plain = {k: v for k, v in os.environ.items() if not k.startswith("GEMM_TUNED_RUN")}
        self._options = options

    def _run_stock(self) -> float:
        return self._program.run(self._plain | {switches.DISABLE: "1"}, "a stock run")

    @contextlib.contextmanager
    def _run_hooked(self, title: str, variables: Mapping[str, str]) -> Iterator[tuple[float, Path]]:
        """Yields its time, and the folder with its notes."""
        with tempfile.TemporaryDirectory(prefix="gemm-tuned-", ignore_cleanup_errors=True) as name:
            environment = {**self._options.environment(name), **variables}
            yield self._program.run(environment, title), Path(name)

    def _store(self) -> contextlib.AbstractContextManager[dict[str, str]]:
        return empty_store() if self._subject == "first run" else contextlib.nullcontext({})

    def prepare(self) -> None:
        complain("Untimed run 1 of 3: stock PyTorch")
        self._run_stock()
        with self._store() as store:
            complain("Untimed run 2 of 3: finding the program's shapes")
            variables = store | {"GEMM_TUNED_RUN_TUNE": "1"}
            with self._run_hooked("its first run under gemm-tuned", variables) as (_, folder):
                self._tune(folder)
            complain("Untimed run 3 of 3: auditing every tuned call, and timing operators")
            variables = store | {"GEMM_TUNED_RUN_AUDIT": "1", "GEMM_TUNED_RUN_OPERATORS": "1"}
            with self._run_hooked("the audited run", variables) as (_, folder):
                self.findings.checked = self._stats_in(folder)
                for times in notes.read(folder, notes.OPERATORS, list[Uncovered]):
                    self.findings.operators += times

    def _stats_in(self, folder: Path) -> Stats:
        stats = Stats.total(notes.read(folder, notes.STATS, Stats))
        self.findings.hooked_runs.append(stats)
        return stats

    def _tune(self, folder: Path) -> None:
        if not notes.read(folder, notes.STATS, Stats):
            causes = ". ".join(afterwards.obstacles(folder))
            raise TunedError(f"there is nothing to compare: {causes}", "not_hooked")
        if self._stats_in(folder).pinned:  # which the program may have asked for itself
            self.findings.subject = "pinned"
        if self.findings.subject != "tuned":
            return
        with progress_bar("Tuning the program's shapes") as bar:
            task = bar.add_task("")
            outcome = afterwards.tune(
                folder, (), lambda done, of: bar.update(task, completed=done, total=of)
            )
        complain(f"Tuned {counted(outcome.tuned + outcome.provisional, 'more shape')}")
        warnings = self.findings.warnings
        warnings += [f"some shapes may be untuned: {each}" for each in notes.obstacles(folder)]
        if outcome.failed:
            failed = counted(outcome.failed, "shape")
            warnings.append(f"{failed} could not be tuned: see `gemm-tuned health`")
        if outcome.provisional:
            provisional = counted(outcome.provisional, "shape")
            warnings.append(f"the machine was busy, so {provisional} got only a provisional result")

    def time(self, count: int) -> None:
        done, repeats = self.findings.rounds, 0
        while len(done) < count:
            latest = self._round(stock_first=len(done) % 2 == 0)
            said = (
                f"Round {len(done) + 1} of {count}: stock {duration(latest.stock_s)}, "
                f"tuned {duration(latest.tuned_s)}"
            )
            if latest.was_disturbed and repeats < _MOST_REPEATS:
                repeats += 1
                complain(f"{said}, but the daemon was tuning meanwhile, so it is repeated")
            else:
                done.append(latest)
                complain(said)

    def _round(self, stock_first: bool) -> Round:
        def stock() -> tuple[float, bool]:
            self._daemon.settle()
            return self._run_stock(), self._daemon.has_worked()

        before = stock() if stock_first else None
        self._daemon.settle()
        with self._store() as store, self._run_hooked("a tuned run", store) as (tuned_s, folder):
            stats = self._stats_in(folder)
        # What the daemon does beside a tuned run is part of what that costs.
        stock_s, was_disturbed = before or stock()
        return Round(stock_s, tuned_s, stats, was_disturbed)
