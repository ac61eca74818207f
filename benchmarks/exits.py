"""Whether a program ends cleanly while the hook's thread is still busy with stored results."""

import argparse
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import verdict

import tuned

_RESULTS = 3000
_COMMAND = [sys.executable, "-m", "tuned"]
_PROGRAM = [*_COMMAND, "run", "--quiet", "--", sys.executable, "-c", "import torch"]
_HUNG_S = 120


def _status() -> int:
    return subprocess.run(_PROGRAM, timeout=_HUNG_S).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exits", type=int, nargs="?", default=300, help="how many programs to run")
    parser.add_argument("--at-once", type=int, default=2, help="how many run side by side")
    arguments = parser.parse_args()
    # `run` does not wait for the hook's build, and an unhooked program would prove nothing.
    subprocess.run([*_COMMAND, "build-hook"], check=True, stdout=subprocess.DEVNULL)
    with harness.scratch_daemon() as folder:
        client = tuned.Client()
        client.tune(tuned.Problem.mm(1, 300, 300))
        problems = [tuned.Problem.mm(1, n, 8) for n in range(1, _RESULTS + 1)]
        harness.store_copies(client, folder / "state", problems)
        client.lookup(problems[0])  # which starts the daemon again
        with ThreadPoolExecutor(arguments.at_once) as pool:
            statuses = Counter(pool.map(lambda _: _status(), range(arguments.exits)))
    print(f"exit statuses: {dict(statuses)}")
    name = f"aborts in {arguments.exits} exits, with {_RESULTS:,} stored results"
    sys.exit(not verdict(name, arguments.exits - statuses[0], at_most=0))


if __name__ == "__main__":
    main()
