"""Carrying `run` out. The program starts first, and what else is needed is imported meanwhile."""

import math
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from tuned.cli.run.options import Options
from tuned.cli.run.relay import Program
from tuned.machine import switches

if TYPE_CHECKING:
    from tuned.hook.statistics import Stats


def _tune_afterwards(folder: Path, threads: tuple[int, ...], quiet: bool) -> bool:
    """Whether every shape has a result."""
    from tuned.cli.output import complain, progress_bar
    from tuned.errors import TunedError
    from tuned.hook.under_run import afterwards
    from tuned.machine import topology
    from tuned.units import counted

    obstacles = afterwards.obstacles(folder)
    if max(threads, default=0) > (cores := math.ceil(topology.own().usable_cpus())):
        complain(
            f"gemm-tuned: {max(threads)} threads have only {counted(cores, 'core')} here, so their "
            "winners may not be the best for a machine with more. Tune on one like production's"
        )
    try:
        with progress_bar("Tuning the program's shapes") as bar:
            task = bar.add_task("")
            outcome = afterwards.tune(
                folder, threads, lambda done, of: bar.update(task, completed=done, total=of)
            )
    except TunedError as error:
        complain(f"error: the program's shapes were not tuned: {error}")
        return False
    if not quiet and outcome.tuned and threads:
        ready = counted(outcome.tuned, "result")
        complain(f"gemm-tuned: {ready} ready, one for each shape and thread count")
    elif not quiet and outcome.tuned:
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


def _stats_in(folder: Path) -> "Stats":
    from tuned.hook.statistics import Stats
    from tuned.hook.under_run import notes

    return Stats.total(notes.read(folder, notes.STATS, Stats))


def _summary_of(folder: Path, as_json: bool) -> str:
    """Adding notes up takes longer to import than all the rest of `run`."""
    notes = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".txt"))
    if not as_json and [file.suffix for file in notes] == [".json", ".txt"]:
        return f"gemm-tuned: {notes[1].read_text(encoding='utf-8')}"
    import msgspec

    total = _stats_in(folder)
    return msgspec.json.encode(total).decode() if as_json else f"gemm-tuned: {total}"


def _was_hooked(folder: Path) -> bool:
    from tuned.cli.output import complain
    from tuned.hook.under_run import afterwards, notes, required

    causes = notes.obstacles(folder) or [
        afterwards.why_never_loaded(folder) or required.why_stock(_stats_in(folder)) or ""
    ]
    for cause in filter(None, causes):
        complain(f"error: --require was not met: {cause}")
    return not any(causes)


def _cannot_run(command: list[str], error: OSError) -> int:
    from tuned.cli.output import complain

    complain(f"error: cannot run {command[0]}: {error.strerror}")
    return 127 if isinstance(error, FileNotFoundError) else 126


def _become(command: list[str], options: Options) -> int:
    """Returns only if it fails."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, options.environment(None))
    except OSError as error:
        return _cannot_run(command, error)
    except ValueError:  # its name is empty
        return _cannot_run(command, FileNotFoundError(0, "no such program"))


def carry_out(command: list[str], options: Options) -> int:
    """Returns the exit status."""
    options.check()
    is_disabled = switches.is_disabled()
    if options.results and not is_disabled:
        from tuned.formats import bundles

        bundles.read(options.results)  # a bad file must stop the run, not leave it unpinned
    if is_disabled and not (options.quiet or options.as_json):
        notice = f"gemm-tuned: {switches.DISABLE} is set, so the program runs as stock PyTorch."
        print(notice, file=sys.stderr, flush=True)
    if options.by_exec:
        return _become(command, options)
    with tempfile.TemporaryDirectory(prefix="gemm-tuned-", ignore_cleanup_errors=True) as name:
        try:
            program = Program(command, options.environment(name))
        except OSError as error:
            return _cannot_run(command, error)
        status, folder = program.wait(), Path(name)
        summary = "" if options.quiet else _summary_of(folder, options.as_json)
        if summary and not (options.as_json or is_disabled):
            print(summary, file=sys.stderr, flush=True)
        if options.tune and status == 0:
            try:
                program.release()
                is_quiet = options.quiet or options.as_json
                status = 0 if _tune_afterwards(folder, options.threads, is_quiet) else 1
            except KeyboardInterrupt:
                status = -signal.SIGINT
        elif options.require and status == 0 and not is_disabled:
            status = 0 if _was_hooked(folder) else 1
        if summary and options.as_json:  # last, where a script looks for it
            print(summary, file=sys.stderr, flush=True)
    return status if status >= 0 else 128 - status
