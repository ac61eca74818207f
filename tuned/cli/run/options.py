"""`run`'s flags: which go together, and how they reach the program."""

import os
from pathlib import Path
from typing import NamedTuple

from tuned.errors import BadInput
from tuned.machine import switches
from tuned.precision import Precision, is_precision_high

_MOST_THREADS = 1024
_MOST_COUNTS = 16


class Options(NamedTuple):
    results: Path | None = None
    quiet: bool = False
    as_json: bool = False
    tune: bool = False
    freeze: bool = False
    reproducible: bool = False
    audit: bool = False
    require: bool = False
    by_exec: bool = False
    threads: tuple[int, ...] = ()
    precision: Precision = "highest"

    def check(self) -> None:
        is_precision_high(self.precision, self.reproducible)
        conflicts = {
            "--results uses no daemon, so nothing can be tuned: leave out --tune": (
                self.results and self.tune
            ),
            "--exec leaves no process to tune afterwards: leave out --exec or --tune": (
                self.by_exec and self.tune
            ),
            "--exec leaves no process to print a summary: leave out --exec or --json": (
                self.by_exec and self.as_json
            ),
            "--threads names the thread counts to tune for: add --tune, or set OMP_NUM_THREADS "
            "to choose the program's own": self.threads and not self.tune,
            f"--reproducible cannot work while {switches.DISABLE} is set: unset that, or leave "
            "the flag out": self.reproducible and switches.is_disabled(),
        }
        for message, holds in conflicts.items():
            if holds:
                raise BadInput(message)

    def environment(self, folder: str | None) -> dict[str, str]:
        """The program's. Without a `folder` for its notes, nobody waits for it."""
        startup = str(Path(__file__).parents[2] / "hook" / "startup")
        return {
            **os.environ,
            **({"GEMM_TUNED_RUN": folder} if folder else {switches.ENABLE: "1"}),
            **({"GEMM_TUNED_RUN_AUDIT": "1"} if self.audit else {}),
            "PYTHONPATH": os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH")))),
            "GEMM_TUNED_RUN_TUNE": "1" if self.tune else "",
            "GEMM_TUNED_RUN_RESULTS": str(self.results.absolute()) if self.results else "",
            "GEMM_TUNED_RUN_FREEZE": "1" if self.freeze else "",
            "GEMM_TUNED_RUN_REPRODUCIBLE": "1" if self.reproducible else "",
            "GEMM_TUNED_RUN_PRECISION": "high" if self.precision == "high" else "",
            "GEMM_TUNED_RUN_REQUIRE": str(os.getpid()) if self.require else "",
            "GEMM_TUNED_RUN_THREADS": "1" if self.threads else "",
        }


def thread_counts(text: str) -> tuple[int, ...]:
    words = [word.strip() for word in text.split(",")]
    counts = [int(word) if word.isdecimal() and len(word) < 9 else 0 for word in words]
    if len(set(counts)) > _MOST_COUNTS or not all(1 <= each <= _MOST_THREADS for each in counts):
        raise BadInput(
            f"--threads is {text[:60]!r}: give up to {_MOST_COUNTS} numbers from 1 to "
            f"{_MOST_THREADS}, with commas between them, as in 1,4,16"
        )
    return tuple(dict.fromkeys(counts))
