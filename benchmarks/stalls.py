"""What watching a winner costs a settled program whose default is tens of times slower.

Without oneDNN, PyTorch's float16 multiply is that slow on any processor.
"""

import argparse
import statistics
import sys
import time

import harness
import torch
from harness import verdict

import tuned

SIZES = ((16, 128, 128), (64, 256, 256), (256, 512, 512))
SHARE = 0.005


def watched_share(m: int, n: int, k: int, calls: int) -> float:
    """Of the winner's time, what the default's turns took."""
    a, b = torch.randn(m, k).half(), torch.randn(k, n).half()
    a @ b
    assert tuned.wait(120)
    tuned_s, default_s = [], []
    for _ in range(calls):
        before, start = tuned.stats().tuned_calls, time.thread_time()
        a @ b
        taken_s = time.thread_time() - start
        (tuned_s if tuned.stats().tuned_calls > before else default_s).append(taken_s)
    (speedup,) = (each.speedup for each in tuned.Client().results() if each.problem.m == m)
    share = sum(default_s) / sum(tuned_s)
    print(
        f"{m}x{n}x{k}: the default {speedup:.0f} times slower, "
        f"median {statistics.median(tuned_s) * 1e3:.3f} ms, "
        f"slowest {max(tuned_s + default_s) * 1e3:.1f} ms, "
        f"{len(default_s)} default calls, {share:.2%} of the time",
        flush=True,
    )
    return share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=int, nargs="?", default=10_000)
    calls = parser.parse_args().calls
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    with harness.scratch_daemon():
        tuned.enable()
        worst = max(watched_share(*sizes, calls) for sizes in SIZES)
    sys.exit(not verdict("share of the time in the default, at most", worst, at_most=SHARE))


if __name__ == "__main__":
    main()
