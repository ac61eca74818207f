"""What the hook's background thread costs a program that has 20,000 rules, all in use."""

import gc
import sys
import time

import harness
import torch
from harness import verdict

import tuned
from tuned.hook.rules.table import CPU, table

_SIZES = [(n, k) for n in range(1, 201) for k in range(2, 102)]
_SWITCH_S = 1e-4


def longest_stall_s(duration_s: float) -> float:
    """The most processor time that other threads took while this one could not run."""
    end, longest = time.monotonic() + duration_s, 0.0
    before = time.process_time() - time.thread_time()
    while time.monotonic() < end:
        time.sleep(_SWITCH_S)
        others = time.process_time() - time.thread_time()
        longest, before = max(longest, others - before), others
    return longest


def main() -> None:
    sys.setswitchinterval(_SWITCH_S)  # so that only what cannot be interrupted shows
    torch.set_num_threads(1)
    with harness.scratch_daemon() as folder:
        client = tuned.Client()
        real = client.tune(tuned.Problem.mm(1, 300, 300), threads=1)
        harness.store_copies(client, folder / "state", [tuned.Problem.mm(1, *nk) for nk in _SIZES])
        client.lookup(tuned.Problem.mm(1, 1, 2))
        tuned.enable()
        while len(list(table.rules_for(CPU))) < len(_SIZES):
            time.sleep(0.1)
        time.sleep(2)
        for n, k in _SIZES:
            torch.ones(1, k) @ torch.ones(k, n)
        gc.collect()  # which the imports and the filling of the store have made due
        before = time.process_time()
        time.sleep(60)
        share = (time.process_time() - before) / 60
        client.forget(real.key or "")  # every rule is then fetched again
        verdict("longest hold of the GIL, ms", 1e3 * longest_stall_s(35), at_most=5)
        verdict("share of a core when nothing changes, %", 100 * share, at_most=1)


if __name__ == "__main__":
    main()
