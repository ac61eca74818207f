"""Whether a program ends cleanly while the hook's thread is still busy with stored results."""

import argparse
import subprocess
import sys
from collections import Counter

import harness
from harness import verdict

import tuned

_RESULTS = 3000
_PROGRAM = [sys.executable, "-m", "tuned", "run", "--quiet", "--"]
_PROGRAM += [sys.executable, "-c", "import torch"]
_HUNG_S = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exits", type=int, nargs="?", default=300, help="how many programs to run")
    exits = parser.parse_args().exits
    statuses: Counter[int] = Counter()
    with harness.scratch_daemon() as folder:
        client = tuned.Client()
        client.tune(tuned.Problem.mm(1, 300, 300))
        problems = [tuned.Problem.mm(1, n, 8) for n in range(1, _RESULTS + 1)]
        harness.store_copies(client, folder / "state", problems)
        client.lookup(problems[0])  # which starts the daemon again
        for _ in range(exits):
            statuses[subprocess.run(_PROGRAM, timeout=_HUNG_S).returncode] += 1
    print(f"exit statuses: {dict(statuses)}")
    name = f"aborts in {exits} exits, with {_RESULTS:,} stored results"
    sys.exit(not verdict(name, exits - statuses[0], at_most=0))


if __name__ == "__main__":
    main()
