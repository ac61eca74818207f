"""SIGKILL for the daemon or its worker, over and over, with programs attached and on trial.

No output may be wrong, no acknowledged job, result or verdict lost, and no process orphaned. The
kills come in rounds, each with a new store and new programs. A run that was cut short goes on with
`--first`, the number of kills that it had reported.
"""

import argparse
import contextlib
import itertools
import os
import random
import select
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator

import harness
import msgspec
import psutil
from harness import verdict

import tuned
from tuned import Problem

sys.path.append(str(harness.HERE.parent / "tests"))
from support.waiting import is_gone, until

ROUND = 250
PROGRAMS = 2
BACKLOG = 12
"""Jobs that are kept in the queue, so that most kills meet one."""
SETTINGS = "[tuning]\nbudget_s = 0.02\nrotation_mb = 1\n[background]\npatience_s = 0\n"
MUST_BE_NONE = (
    "wrong outputs",
    "programs that died",
    "acknowledged jobs lost or failed",
    "results lost",
    "verdicts lost",
    "innocent candidates quarantined",
    "orphans",
)


def program(seed: int) -> None:
    """Checks every output. Each byte on stdin brings a new shape, and its end the counts."""
    import torch

    torch.set_num_threads(1)
    torch._C._set_mkldnn_enabled(False)  # so that our 16-bit kernels win on any processor
    assert tuned.enable(start_daemon=False)
    rng, counts = random.Random(seed), Counter[str]()
    sizes = itertools.product(range(16 + seed % PROGRAMS, 128, PROGRAMS), range(16, 96))
    unused, shapes = rng.sample(list(sizes), 4000), []
    print(flush=True)
    while True:
        if select.select([0], [], [], 0.04)[0]:
            if not os.read(0, 1):
                break
            n, k = unused.pop()
            dtype = rng.choice((torch.float32, torch.bfloat16, torch.float16))
            a, b = (torch.randn(shape).to(dtype) for shape in ((8, k), (k, n)))
            shapes.append((a, b, (a.double()[:, :, None] * b.double()).sum(1)))
        # The newest are on trial, and the others have their winners.
        for a, b, exact in [*shapes[-16:], *rng.sample(shapes, min(len(shapes), 4))]:
            rows, error = rng.randint(5, 8), torch.finfo(a.dtype).eps
            is_right = torch.allclose((a[:rows] @ b).double(), exact[:rows], error, 1e-4 + error)
            counts.update({"outputs checked": 1, "wrong outputs": not is_right})
    counts["calls of our kernels"] = tuned.stats().tuned_calls
    print(msgspec.json.encode(counts).decode())


@contextlib.contextmanager
def programs(seed: int, counts: Counter[str]) -> Iterator[list["subprocess.Popen[bytes]"]]:
    command, pipe = [sys.executable, __file__, "--program"], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        started = []
        for place in range(PROGRAMS):
            words = [*command, str(seed * PROGRAMS + place)]
            started.append(stack.enter_context(subprocess.Popen(words, 0, stdin=pipe, stdout=pipe)))
            stack.callback(started[-1].kill)
        for each in started:
            assert each.stdout and each.stdout.readline(), "a program did not start"
        yield started
        for each in started:
            said, _ = each.communicate(timeout=60)
            counts.update(
                {"programs that died": 1} if each.returncode else msgspec.json.decode(said)
            )


class Round:
    def __init__(self, client: tuned.Client, seed: int, counts: Counter[str]) -> None:
        self.client, self.counts, self.rng = client, counts, random.Random(seed)
        self.jobs: set[str] = set()
        self.results: set[str | None] = set()
        self.verdicts: set[tuple[str | None, float | None]] = set()
        self.processes: set[psutil.Process] = set()

    def kill_one(self, attached: list["subprocess.Popen[bytes]"], needs_torch: bool) -> None:
        """Programs' misses take a light worker. A request takes one that imports torch first."""
        client, rng = self.client, self.rng
        queued = client.jobs()  # which starts a daemon, if the last one was killed
        self.jobs.update(job.id for job in queued)
        for _ in range(min(BACKLOG - len(queued), 4)):
            stdin = rng.choice(attached).stdin
            assert stdin is not None
            stdin.write(b".")
        sizes = [(rng.randint(1, 99), rng.randint(1, 99), 8) for _ in range(8 * needs_torch)]
        asked = client.submit([Problem.mm(*each) for each in sizes], threads=1) if sizes else []
        self.jobs.update(job.id for job in asked)
        # Most kills wait for a worker to be at work, or nothing would ever be finished.
        wanted = (
            ("tuning",) if needs_torch or rng.random() < 0.7 else ("starting", "tuning", "idle")
        )
        give_up = time.monotonic() + (60 if needs_torch else 1)
        while True:
            health = client.health()
            if any(w.state in wanted for w in health.workers) or time.monotonic() > give_up:
                break
            time.sleep(0.01)
        time.sleep(rng.random() * 0.03)
        self.jobs.update(job.id for job in client.jobs())
        if rng.random() < 0.2:
            self.check_store()
        daemon = psutil.Process(health.daemon.pid)
        self.processes.update([daemon, *daemon.children(recursive=True)])
        is_worker = bool(health.workers) and rng.random() < 0.7
        victim = health.workers[0].pid if is_worker else daemon.pid
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)
        until(lambda: is_gone(victim), period=0.002)
        self.counts["kills of a worker" if is_worker else "kills of the daemon"] += 1
        self.counts["kills during a job"] += health.queue.running
        for job in asked:  # or they would hold up the queue, and never outlast a kill
            with contextlib.suppress(tuned.TunedError):  # which `finish` counts
                client.wait(job, 300)

    def check_store(self) -> None:
        """A verdict goes with its result, which a later race may replace."""
        stored = {result.key: result for result in self.client.results()}
        unjudged = {(key, result.created) for key, result in stored.items() if not result.live}
        self.counts["results lost"] += len(self.results - stored.keys())
        self.counts["verdicts lost"] += len(self.verdicts & unjudged)
        self.results = set(stored)
        self.verdicts = {(key, result.created) for key, result in stored.items() if result.live}

    def finish(self) -> None:
        for job in self.jobs:
            try:
                self.client.wait(job, 300)
            except (tuned.TunedError, TimeoutError) as error:
                print(f"job {job}: {error}")
                self.counts["acknowledged jobs lost or failed"] += 1
        self.check_store()
        self.counts["innocent candidates quarantined"] += len(self.client.quarantine())
        self.counts.update(jobs=len(self.jobs), results=len(self.results))
        self.counts["programs' verdicts"] += len(self.verdicts)

    def count_orphans(self, state: str) -> None:
        """Those that were seen, and any other that was given this round's state folder."""

        def is_left(process: psutil.Process) -> bool:
            with contextlib.suppress(psutil.Error):
                is_ours = process in self.processes or state in process.environ().values()
                return is_ours and process.is_running() and not is_gone(process.pid)
            return False

        _, left = psutil.wait_procs([*filter(is_left, psutil.process_iter())], timeout=5)
        self.counts["orphans"] += sum(map(is_left, left))


def run_round(first: int, kills: int, counts: Counter[str]) -> None:
    with harness.scratch_daemon(SETTINGS) as folder, tuned.Client() as client:
        this = Round(client, first, counts)
        with programs(first, counts) as attached:
            for number in range(kills):
                this.kill_one(attached, needs_torch=number % 100 == 50)
        this.finish()
    this.count_orphans(str(folder / "state"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", nargs="?", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="kills to pass over")
    parser.add_argument("--program", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.program is not None:
        return program(arguments.program)
    counts, start = Counter[str](), time.monotonic()
    for first in range(arguments.first, arguments.kills, ROUND):
        last = min(first + ROUND, arguments.kills)
        run_round(first, last - first, counts)
        told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        print(f"{last} kills, after {time.monotonic() - start:.0f} s: {told}", flush=True)
    met = [verdict(what, counts[what], at_most=0) for what in MUST_BE_NONE]
    met += [
        verdict(w, counts[w], at_least=1) for w in ("calls of our kernels", "programs' verdicts")
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
