"""Carrying `run` out. The program starts first, and what else is needed is imported meanwhile."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT)


def _terminal_tells_the_program(number: int) -> bool:
    """Ctrl-C reaches the whole foreground group, and must not arrive twice."""
    if number != signal.SIGINT:
        return False
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _tune_afterwards(folder: Path, quiet: bool) -> bool:
    """Whether every shape was tuned."""
    from tuned.cli.output import complain, progress_bar
    from tuned.errors import TunedError
    from tuned.hook import afterwards
    from tuned.units import counted

    try:
        with progress_bar("Tuning the program's shapes") as bar:
            task = bar.add_task("")
            fates = afterwards.tune(
                folder, lambda done, of: bar.update(task, completed=done, total=of)
            )
    except TunedError as error:
        complain(f"error: the program's shapes were not tuned: {error}")
        return False
    if fates["failed"]:
        failed = counted(fates["failed"], "shape")
        complain(
            f"error: {failed} could not be tuned. See `gemm-tuned health`, and the daemon's log"
        )
    elif not quiet:
        complain(f"gemm-tuned: tuned {counted(fates['settled'], 'more shape')} for the next run")
    return not fates["failed"]


def run(
    command: list[str],
    results: Path | None,
    quiet: bool = False,
    as_json: bool = False,
    tune: bool = False,
    freeze: bool = False,
    reproducible: bool = False,
) -> int:
    """Returns the exit status."""
    startup = str(Path(__file__).parent.parent / "hook" / "startup")
    with tempfile.TemporaryDirectory(prefix="gemm-tuned-", ignore_cleanup_errors=True) as folder:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH")))),
            "GEMM_TUNED_RUN": folder,
            "GEMM_TUNED_RUN_TUNE": "1" if tune else "",
            "GEMM_TUNED_RUN_RESULTS": str(results.absolute()) if results else "",
            "GEMM_TUNED_RUN_FREEZE": "1" if freeze else "",
            "GEMM_TUNED_RUN_REPRODUCIBLE": "1" if reproducible else "",
        }
        try:
            program = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            from tuned.cli.output import complain

            complain(f"error: cannot run {command[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126

        def forward(number: int, frame: object) -> None:
            if not _terminal_tells_the_program(number):
                program.send_signal(number)

        usual = {number: signal.signal(number, forward) for number in _FORWARDED}
        from tuned.hook.statistics import summary_of

        status = program.wait()
        if not quiet:
            print(summary_of(Path(folder), as_json), file=sys.stderr, flush=True)
        if tune and status == 0:
            for number, handler in usual.items():
                signal.signal(number, handler)
            try:
                status = 0 if _tune_afterwards(Path(folder), quiet or as_json) else 1
            except KeyboardInterrupt:
                status = -signal.SIGINT
    return status if status >= 0 else 128 - status
