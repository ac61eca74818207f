"""Many cores, on paper. These are counts from the planner's first plan, and no timings.

For each of the benchmark's problems: the mean thread's multiply-adds over the busiest's, and the
bytes that all threads pack and read, over the inputs' own. The machines are made-up descriptions.
"""

import heapq
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import harness

from tuned import Problem
from tuned.native.bridge import _native, describe_topology, native_of

sys.path.append(str(harness.HERE.parent / "tests"))
from support import machines

TEAMS = (("graviton", 16), ("graviton", 64), ("dual_epyc", 64), ("dual_epyc", 128))
MANY_ROWS = 128


def count(problem: Problem, threads: int) -> tuple[float, float, float]:
    native = native_of(problem)
    name = _native.candidate_names(native, threads, [], [])[0]
    workers, parts, packed, read = _native.load_of(native, name, threads)
    loads = [0] * workers
    for part in parts:  # whoever is free takes the next
        heapq.heapreplace(loads, loads[0] + part)
    inputs = problem.nbytes * (1 - 1 / (1 + problem.k / problem.m + problem.k / problem.n))
    figures = sum(parts) / threads / max(loads), packed / inputs, read / inputs
    if "--each" in sys.argv:
        print(f"  {problem!s:42}", "{:5.0%} {:6.1f} {:6.1f}".format(*figures), workers, name)
    return figures


for machine, threads in TEAMS:
    with tempfile.TemporaryDirectory() as folder:
        describe_topology(getattr(machines, machine)(Path(folder)))
    print(f"{machine}, {threads} threads")
    counts = {problem: count(problem, threads) for problem in harness.problems()}
    for title, is_many in ((f"{MANY_ROWS} rows or more", True), ("fewer", False)):
        some = [each for problem, each in counts.items() if (problem.m >= MANY_ROWS) == is_many]
        balance, packed, read = zip(*some, strict=True)
        print(
            f"  {title}: balance {geometric_mean(balance):.0%} (the worst {min(balance):.0%}), "
            f"packed {sum(packed) / len(some):.1f}x, read {sum(read) / len(some):.1f}x"
        )
    if threads == 64:
        many = [each[0] for problem, each in counts.items() if problem.m >= MANY_ROWS]
        harness.verdict("  the mean thread over the busiest", geometric_mean(many), at_least=0.9)
