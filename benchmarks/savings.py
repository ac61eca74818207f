"""The time saved, as a program's summary has it, beside what `gemm-tuned compare` measures.

    python savings.py [--rounds N] [--seconds S] [--dtype D] [PROGRAM...]

Each program runs a small transformer on a fixed number of batches. Needs an idle machine.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import harness

OURS = [sys.executable, "-m", "tuned"]
PROGRAMS = ("one-thread", "thread-pool", "processes")
POOL_THREADS = 8
MOST_OVER_MEASURED = 1.25


def model_step(dtype: str) -> Callable[[int], object]:
    import torch

    layers = [torch.nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True) for _ in range(4)]
    model = torch.nn.Sequential(*layers).to(getattr(torch, dtype)).eval()
    batches = [torch.randn(1, tokens, 384).to(getattr(torch, dtype)) for tokens in range(5, 17)]
    return torch.inference_mode()(lambda place: model(batches[place % len(batches)]))


def alone(steps: int, dtype: str, threads: int | None = None) -> float:
    """Returns the seconds that the steps took."""
    import torch

    torch.set_num_threads(threads or torch.get_num_threads())
    step, began = model_step(dtype), time.monotonic()
    for place in range(steps):
        step(place)
    return time.monotonic() - began


def be_program(name: str, steps: int, dtype: str) -> None:
    if name == "one-thread":
        print(alone(steps, dtype))
    elif name == "thread-pool":
        with ThreadPoolExecutor(POOL_THREADS) as pool:
            list(pool.map(model_step(dtype), range(steps)))
    else:
        cores = len(os.sched_getaffinity(0))
        processes = multiprocessing.get_context("spawn").Pool(cores)
        processes.starmap(alone, [(steps // cores, dtype, 1)] * cores, chunksize=1)
        processes.close()
        processes.join()


def command_for(name: str, steps: int, dtype: str) -> list[str]:
    return [sys.executable, __file__, "--be", name, "--steps", str(steps), "--dtype", dtype]


def measure(name: str, steps: int, dtype: str, rounds: int, *flags: str) -> bool:
    compare = [*OURS, "compare", "--json", "--rounds", str(rounds), *flags, "--"]
    with harness.scratch_daemon():
        printed = subprocess.check_output(
            [*compare, *command_for(name, steps, dtype)], stdin=subprocess.DEVNULL
        )
    found = json.loads(printed)
    stock_s, (low, high) = statistics.mean(found["stock_s"]), found["interval"]
    measured_s = stock_s - statistics.mean(found["tuned_s"])
    print(
        f"{name}, {found['subject']}: stock {stock_s:.1f} s, {found['speedup']:.2f}x "
        f"({low:.2f}x to {high:.2f}x), which is {measured_s:.1f} s saved"
    )
    said = [seconds for seconds in found["saved_s"] if seconds is not None]
    print("  saved_s:", *(f"{s:.1f} s," if s else "not measured," for s in found["saved_s"]))
    if not any(said):
        return True
    over = max(said) / measured_s if measured_s > 0 else float("inf")
    return harness.verdict("  the highest, over the measured", over, at_most=MOST_OVER_MEASURED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"some of {', '.join(PROGRAMS)}")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=15, help="of a stock run's steps")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--be", choices=PROGRAMS, help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be:
        return be_program(options.be, options.steps, options.dtype)
    subprocess.run([*OURS, "build-hook"], check=True, capture_output=True)
    step_s = float(subprocess.check_output(command_for("one-thread", 100, options.dtype))) / 100
    steps = round(options.seconds / step_s)
    met = [
        measure(name, steps, options.dtype, options.rounds, *flags)
        for name in options.programs or PROGRAMS
        for flags in ([], ["--first-run"])
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
