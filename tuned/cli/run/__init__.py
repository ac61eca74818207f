"""Carrying `run` out. The program starts first, and what else is needed is imported meanwhile."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from tuned.cli.run.relay import Program
from tuned.errors import BadInput
from tuned.machine import switches


def _tune_afterwards(folder: Path, quiet: bool) -> bool:
    """Whether every shape has a result."""
    from tuned.cli.output import complain, progress_bar
    from tuned.errors import TunedError
    from tuned.hook import afterwards
    from tuned.units import counted

    obstacles = afterwards.obstacles(folder)
    try:
        with progress_bar("Tuning the program's shapes") as bar:
            task = bar.add_task("")
            outcome = afterwards.tune(
                folder, lambda done, of: bar.update(task, completed=done, total=of)
            )
    except TunedError as error:
        complain(f"error: the program's shapes were not tuned: {error}")
        return False
    if not quiet and outcome.tuned:
        complain(f"gemm-tuned: tuned {counted(outcome.tuned, 'more shape')} for the next run")
    elif not (quiet or obstacles or any(outcome)):
        complain("gemm-tuned: the hook saw no shape that is left to tune")
    if outcome.provisional:
        complain(
            f"gemm-tuned: the device was busy, so {counted(outcome.provisional, 'shape')} got only "
            "a provisional result. For a full race, run `gemm-tuned wait` when it is idle"
        )
    if outcome.failed:
        failed = counted(outcome.failed, "shape")
        complain(
            f"error: {failed} could not be tuned. See `gemm-tuned health`, and the daemon's log"
        )
    for obstacle in obstacles:
        complain(f"error: --tune could not do its work: {obstacle}")
    return not (outcome.failed or obstacles)


def carry_out(
    command: list[str],
    results: Path | None,
    quiet: bool = False,
    as_json: bool = False,
    tune: bool = False,
    freeze: bool = False,
    reproducible: bool = False,
    audit: bool = False,
) -> int:
    """Returns the exit status."""
    is_disabled = switches.is_disabled()
    if is_disabled and reproducible:
        raise BadInput(
            f"--reproducible cannot work while {switches.DISABLE} is set: unset that, or leave "
            "the flag out"
        )
    startup = str(Path(__file__).parents[2] / "hook" / "startup")
    with tempfile.TemporaryDirectory(prefix="gemm-tuned-", ignore_cleanup_errors=True) as folder:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH")))),
            "GEMM_TUNED_RUN": folder,
            "GEMM_TUNED_RUN_TUNE": "1" if tune else "",
            "GEMM_TUNED_RUN_RESULTS": str(results.absolute()) if results else "",
            "GEMM_TUNED_RUN_FREEZE": "1" if freeze else "",
            "GEMM_TUNED_RUN_REPRODUCIBLE": "1" if reproducible else "",
        }
        if audit:
            environment["GEMM_TUNED_RUN_AUDIT"] = "1"
        try:
            program = Program(command, environment)
        except OSError as error:
            from tuned.cli.output import complain

            complain(f"error: cannot run {command[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        from tuned.hook.statistics import summary_of

        status = program.wait()
        summary = "" if quiet else summary_of(Path(folder), as_json)
        if summary and not as_json:
            if is_disabled:
                summary = f"gemm-tuned: the program ran as stock PyTorch, by {switches.DISABLE}"
            print(summary, file=sys.stderr, flush=True)
        if tune and status == 0:
            try:
                program.release()
                status = 0 if _tune_afterwards(Path(folder), quiet or as_json) else 1
            except KeyboardInterrupt:
                status = -signal.SIGINT
        if summary and as_json:  # last, where a script looks for it
            print(summary, file=sys.stderr, flush=True)
    return status if status >= 0 else 128 - status
