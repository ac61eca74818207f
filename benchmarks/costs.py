"""What a first run costs where there is little or nothing to gain, in wall and processor time.

`quota` needs root, since it makes a cgroup. `neighbour` and `four` need transformers.
"""

import argparse
import contextlib
import os
import resource
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import harness
import psutil
from first_run import RUN, prepare, speedup, steps_for, timed
from harness import verdict

import tuned

QUOTA = 0.25


def _daemons_seconds() -> float:
    """With its workers, ended or not."""
    try:
        daemon = psutil.Process(tuned.Client(start=False).health().daemon.pid)
    except tuned.DaemonUnavailable:
        return 0
    return sum(sum(each.cpu_times()[:4]) for each in (daemon, *daemon.children()))


def first_runs(name: str, steps: int, rounds: int, copies: int = 1) -> dict[str, list[float]]:
    """By side, the slowest copy's wall time. Also `SIDE, cpu` and `daemon`, in processor time."""
    figures: dict[str, list[float]] = defaultdict(list)

    def side(label: str, launcher: list[str]) -> Callable[[], float]:
        def once() -> float:
            with harness.scratch_daemon():
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                seconds = max(each.seconds for each in timed(name, steps, launcher, copies))
                used_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
                if launcher:
                    figures["daemon"].append(_daemons_seconds())
                    used_s += figures["daemon"][-1]
                figures[f"{label}, cpu"].append(used_s)
            return seconds

        return once

    figures |= harness.interleave({"stock": side("stock", []), "ours": side("ours", RUN)}, rounds)
    print(f"{name}, {statistics.mean(figures['stock']):.1f} s in stock, {rounds} rounds")
    for clock in ("", ", cpu"):
        print(
            f"  over stock{clock}: {speedup(figures['stock' + clock], figures['ours' + clock])[1]}"
        )
    return figures


def judge(figures: dict[str, list[float]], least: float, most_share: float | None = None) -> None:
    verdict(
        "  first run, over stock", speedup(figures["stock"], figures["ours"])[0], at_least=least
    )
    if most_share:
        share = 100 * sum(figures["daemon"]) / sum(figures["ours, cpu"])
        verdict("  the daemon and its workers, per cent of all", share, at_most=most_share)


def short(rounds: int) -> None:
    figures = first_runs("script", steps_for("script", 3), 5 * rounds)
    for clock in ("", ", cpu"):
        added = [
            b - a for a, b in zip(figures[f"stock{clock}"], figures[f"ours{clock}"], strict=True)
        ]
        reach = 2 * statistics.stdev(added) / len(added) ** 0.5
        verdict(f"  seconds added{clock}, within {reach:.2f}", statistics.mean(added), at_most=0.15)


def nothing(rounds: int) -> None:
    judge(first_runs("convolution", steps_for("convolution", 25), rounds), 0.99, 1)


@contextlib.contextmanager
def _under_a_quota() -> Iterator[None]:
    top, name = Path("/sys/fs/cgroup"), f"gemm-tuned-{os.getpid()}"
    is_v2 = (top / "cgroup.controllers").exists()
    tops = [top] if is_v2 else list({(top / each).resolve() for each in ("cpu", "cpuacct")})
    for each in tops:
        (each / name).mkdir()
        (each / name / "cgroup.procs").write_text("0")
    limit = top / name / "cpu.max" if is_v2 else top / "cpu" / name / "cpu.cfs_quota_us"
    limit.write_text(str(round(QUOTA * 100_000)))
    try:
        yield
    finally:
        for each in tops:
            (each / "cgroup.procs").write_text("0")
            (each / name).rmdir()


def quota(rounds: int) -> None:
    """As much work as keeps two cores busy for 4 s, after importing torch."""
    steps = steps_for("convolution", 6)
    with _under_a_quota():
        judge(first_runs("convolution", steps, rounds), 0.98, 2)


def neighbour(rounds: int) -> None:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            judge(first_runs("embedding", steps_for("embedding", 20), rounds), 0.98)
        finally:
            busy.kill()


def four(rounds: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    judge(first_runs("embedding", steps_for("embedding", 12), rounds, copies=4), 0.98)
    del os.environ["OMP_NUM_THREADS"]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (short, nothing, quota, neighbour, four)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    prepare()
    for part in options.parts or parts:
        parts[part](options.rounds)
