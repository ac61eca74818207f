"""A daemon with many programs attached. Each is a process that talks to it as the hook does, with
one connection for its rules and one for checking in, but without torch."""

import argparse
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import threading
import time

import harness
import msgspec
import psutil
from harness import percentile, seconds, verdict

import tuned
from tuned.connection.transport import Transport, client_socket
from tuned.machine import host
from tuned.protocol import Activity, CheckIn, Directive, Sync, Synced
from tuned.results import Environment

sys.path.append(str(harness.HERE.parent / "tests"))
from support.waiting import until

_ASKS = 200


def program(environment: Environment) -> None:
    transport = Transport(client_socket(), 30)

    def keep_syncing() -> None:
        request = Sync(environment=environment, activity=Activity())
        while True:
            request.cursor = transport.call("POST", "/v1/sync", Synced, request).cursor
            time.sleep(sum(random.uniform(0.75, 1.25) for _ in range(4)) / 4)

    time.sleep(random.random())
    threading.Thread(target=keep_syncing, daemon=True).start()
    said = CheckIn(
        pid=os.getpid(),
        pid_namespace=host.pid_namespace(),
        wait=True,
        command="python serve.py",
        threads=8,
        tuned_calls=9120,
        default_calls=40,
        saved_s=12.5,
    )
    while True:
        told = transport.call("POST", "/v1/check-in", Directive, said)
        said = msgspec.structs.replace(
            said, directive=told, state="paused" if told.paused else "active"
        )


def measure(client: tuned.Client, count: int) -> None:
    until(lambda: len(client.programs().programs) == count, period=0.5)
    daemon = psutil.Process(client.health().daemon.pid)
    print(f"{count} programs take {daemon.cpu_percent(10):.0f}% of a core in the daemon")
    for name, call in (("ps", client.programs), ("health", client.health)):
        times = []
        for _ in range(_ASKS):
            times.append(1e3 * seconds(call))
            time.sleep(0.03)
        print(f"{name}: median {statistics.median(times):.1f} ms")
        verdict(f"{name}, p99 ms", percentile(times, 0.99), at_most=50)
    for name, change, state in (
        ("pause", client.pause, "paused"),
        ("resume", client.resume, "active"),
    ):
        start = time.monotonic()
        states = [each.state for each in change().programs]
        verdict(f"{name}, until all have confirmed, s", time.monotonic() - start, at_most=2)
        assert states == [state] * count
    verdict("the daemon, MB", daemon.memory_info().rss / 1e6, at_most=100)
    for words in (["--version"], ["ps", "--json"], ["ps"], ["health"]):
        command = [sys.executable, "-m", "tuned", *words]
        taken = min(seconds(lambda: subprocess.check_output(command)) for _ in range(3))  # noqa: B023
        print(f"`gemm-tuned {' '.join(words)}`, with Python's start: {1e3 * taken:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=500)
    count = parser.parse_args().programs
    with harness.scratch_daemon("[daemon]\nworker_idle_s = 1"), tuned.Client() as client:
        environment, context = client.environment(), multiprocessing.get_context("fork")
        programs = [context.Process(target=program, args=[environment]) for _ in range(count)]
        try:
            for each in programs:
                each.start()
            measure(client, count)
        finally:
            for each in programs:
                if each.pid:
                    each.kill()
                    each.join()


if __name__ == "__main__":
    main()
