"""The audit's share of a program's time, by its own clock, since 0.3% is far below the noise.

Each program is tuned first. Needs `pip install transformers`.
"""

import subprocess

import harness
from first_run import OURS, RUN, run, steps_for

SECONDS = 15

for name in ("generation", "embedding", "tuning", "script"):
    steps = steps_for(name, SECONDS)
    with harness.scratch_daemon():
        run(name, max(steps // 4, 2), RUN)
        subprocess.run([*OURS, "wait"], check=True, capture_output=True)
        stats = run(name, steps, [*OURS, "run", "--json", "--"]).stats
    assert stats and not stats.wrong_outputs
    print(f"{name}: {stats.audited_calls:,} of {stats.tuned_calls:,} tuned calls were audited")
    harness.verdict("  per cent of its time", 100 * stats.audit_s / stats.elapsed_s, at_most=0.3)
