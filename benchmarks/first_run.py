"""What a new user sees: whole processes under `gemm-tuned run`, on an empty store.

The hook is built beforehand, and the package is compiled as pip leaves it. Stock runs and ours
take turns, and each figure has its 95% interval. Needs `pip install transformers`, and an idle
machine.
"""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import harness
import msgspec
from harness import verdict

import tuned
from tuned.cli.compare import interval

OURS = [sys.executable, "-m", "tuned"]
RUN = [*OURS, "run", "--"]
LEAST_GAIN = 0.05
MODELS = ("embedding", "generation", "tuning")


class Timed(NamedTuple):
    seconds: float
    ends: list[float]
    """Of the set-up and of each step, from the start."""
    stats: tuned.Stats | None


def prepare() -> None:
    subprocess.run([*OURS, "build-hook"], check=True, capture_output=True)
    compileall.compile_dir(harness.HERE.parent / "tuned", quiet=1)


def timed(name: str, steps: int, launcher: list[str], copies: int = 1) -> list[Timed]:
    command = [*launcher, sys.executable, str(harness.HERE / "programs.py"), name, str(steps)]

    def one(_: int) -> Timed:
        began = time.time()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds, summary = time.time() - began, done.stderr.strip().rpartition("\n")[2]
        stats = msgspec.json.decode(summary, type=tuned.Stats) if "--json" in launcher else None
        return Timed(seconds, [end - began for end in json.loads(done.stdout)], stats)

    with ThreadPoolExecutor(copies) as pool:
        return list(pool.map(one, range(copies)))


def run(name: str, steps: int, launcher: list[str] = []) -> Timed:  # noqa: B006
    return timed(name, steps, launcher)[0]


def steps_for(name: str, seconds: float) -> int:
    """As many as take stock PyTorch about this long, start-up included."""
    run(name, 1)  # downloads, and fills the page cache
    probe = run(name, 4 if name == "generation" else 30)
    step_s = (probe.ends[-1] - probe.ends[1]) / (len(probe.ends) - 2)
    return max(round((seconds - (probe.seconds - probe.ends[-1] + probe.ends[0])) / step_s), 4)


def speedup(stock_s: list[float], ours_s: list[float]) -> tuple[float, str]:
    """And in words, with its interval."""
    mean, low, high = interval.speedup(stock_s, ours_s)
    return mean, f"{mean:.2f}x ({low:.2f}x to {high:.2f}x)"


def first_run(name: str, steps: int) -> float:
    with harness.scratch_daemon():
        return run(name, steps, RUN).seconds


def gain(name: str, seconds: float, rounds: int) -> None:
    steps = steps_for(name, seconds)

    with harness.scratch_daemon():
        run(name, steps, [*OURS, "run", "--tune", "--"])
        sides = {
            "stock": lambda: run(name, steps).seconds,
            "first run": lambda: first_run(name, steps),
            "fully tuned": lambda: run(name, steps, RUN).seconds,
        }
        times = harness.interleave(sides, rounds)
    stock = times.pop("stock")
    print(f"{name}: {steps} steps, {statistics.mean(stock):.1f} s in stock PyTorch")
    for label, each in times.items():
        print(f"  {label}: {speedup(stock, each)[1]}")
    first_s, full_s = (statistics.mean(stock) - statistics.mean(each) for each in times.values())
    if full_s < LEAST_GAIN * statistics.mean(stock):
        print("  Even fully tuned it gains too little here for a share to mean anything.")
    else:
        verdict("  share of the gain in the first run", first_s / full_s, at_least=0.7)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--seconds", type=float, default=25, help="of a stock run")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    prepare()
    for program in options.programs or MODELS:
        gain(program, options.seconds, options.rounds)
