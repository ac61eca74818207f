"""The Python client. It imports neither torch nor aiohttp."""

import contextlib
import functools
import os
import pwd
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat
from pathlib import Path
from typing import Self, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote

import msgspec

from tuned import protocol
from tuned.connection import launcher
from tuned.connection.transport import Transport, client_socket
from tuned.errors import BadInput, DaemonUnavailable, Refused, TuningFailed
from tuned.machine import host, paths
from tuned.precision import Precision, is_precision_high
from tuned.problem import Problem
from tuned.protocol import Ban, Event, Fault, Health, Job, Submission
from tuned.results import Environment, Mode, Result, Span, fingerprint_of

T = TypeVar("T")
Notify = Callable[[str], None]

WORKER_START_S = 200
"""A time-out for calls that may have to start a worker, to learn what the device is."""
_RECONNECTS = 8
_PAGE = 1000
_IMPORT_CHUNK = 2000
_VERIFY_CHUNK = 100
_STOP_TIMEOUT_S = 20
_STOPPED = "the daemon was stopped. Finished results are kept: ask again to go on"


class _Options(TypedDict, total=False):
    device: str
    threads: int
    reproducible: bool
    precision: Precision
    priority: int
    force: bool


def _mode_of(threads: int, reproducible: bool, precision: Precision) -> Mode:
    """A daemon knows nothing of the caller's OMP_NUM_THREADS, which its programs will follow."""
    is_high = is_precision_high(precision, reproducible)
    return Mode(
        threads or host.threads_asked_for(), reproducible=reproducible, precision_high=is_high
    )


class Client:
    """A connection to the daemon.

    Calls that tune or read the store start a per-user daemon if none answers, unless `start` is
    false. `health`, `watch`, `programs` and `stop` never do. `timeout` bounds the daemon's
    silence, not a job.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        start: bool = True,
        timeout: float = 30,
    ) -> None:
        path = paths.checked_socket(Path(socket).absolute()) if socket else client_socket()
        self._transport = Transport(path, timeout)
        self._start = start

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def tune(
        self,
        problem: Problem,
        *,
        device: str = "cpu",
        threads: int = 0,
        reproducible: bool = False,
        precision: Precision = "highest",
        priority: int = 0,
        force: bool = False,
    ) -> Result:
        """Tunes one problem and waits. Raises Refused or TuningFailed if there is no result."""
        mode = _mode_of(threads, reproducible, precision)
        asked = Submission(
            problems=[problem], device=device, mode=mode, priority=priority, force=force
        )
        (result,) = self._follow(asked, None)
        return _finished(result)

    def tune_many(
        self,
        problems: Iterable[Problem],
        *,
        device: str = "cpu",
        threads: int = 0,
        reproducible: bool = False,
        precision: Precision = "highest",
        priority: int = 0,
        force: bool = False,
        notify: Notify | None = None,
        buckets: Iterable[Span | None] | None = None,
    ) -> Iterator[Result]:
        """Yields a result for each problem, in order, whatever its state.

        `notify` hears of faults as they happen. Leaving early cancels what nobody else waits for.
        With `buckets`, from `tuned.buckets`, each problem is tuned for all sizes of its own one.
        """
        remaining = zip(problems, buckets or repeat(None), strict=bool(buckets))
        while chunk := list(islice(remaining, protocol.MAX_PROBLEMS)):
            spans = [bucket for _, bucket in chunk]
            request = Submission(
                problems=[problem for problem, _ in chunk],
                buckets=spans if any(spans) else [],
                device=device,
                mode=_mode_of(threads, reproducible, precision),
                priority=priority,
                force=force,
            )
            yield from self._follow(request, notify)

    def _follow(self, request: Submission, notify: Notify | None) -> Iterator[Result]:
        """Streams one request's results, asking again for the rest if the daemon is restarted."""
        problems, given, losses = request.problems, 0, 0
        while given < len(problems):
            first = given
            ready: dict[int, Result] = {}
            rest = msgspec.structs.replace(
                request, problems=problems[first:], buckets=request.buckets[first:]
            )
            try:
                with contextlib.closing(
                    self._transport.stream("POST", "/v1/tune", Event, rest)
                ) as events:
                    for event in events:
                        if event.stopping:
                            raise DaemonUnavailable(_STOPPED, "daemon_stopped")
                        if event.notice and notify:
                            notify(event.notice)
                        if event.result and event.index is not None:
                            ready[first + event.index] = event.result
                        while given in ready:
                            given, losses = given + 1, 0
                            yield ready.pop(given - 1)
                if given < len(problems):
                    raise DaemonUnavailable("the daemon ended the stream early", "daemon_lost")
            except DaemonUnavailable as error:
                self._recover(error, losses := losses + 1)

    def _recover(self, error: DaemonUnavailable, losses: int) -> None:
        if losses > _RECONNECTS:
            raise error
        if error.code == "daemon_lost":
            time.sleep(0.5)  # whatever supervises it may be restarting it
        elif error.code == "no_daemon" and self._start:
            launcher.start_daemon(self._transport.path)
        else:
            raise error

    def _call(self, method: str, route: str, reply: type[T], body: object = None) -> T:
        losses = 0
        while True:
            try:
                return self._transport.call(method, route, reply, body)
            except DaemonUnavailable as error:
                self._recover(error, losses := losses + 1)

    @overload
    def submit(self, problems: Problem, **options: Unpack[_Options]) -> Job: ...

    @overload
    def submit(self, problems: Iterable[Problem], **options: Unpack[_Options]) -> list[Job]: ...

    def submit(
        self,
        problems: Problem | Iterable[Problem],
        *,
        device: str = "cpu",
        threads: int = 0,
        reproducible: bool = False,
        precision: Precision = "highest",
        priority: int = 0,
        force: bool = False,
    ) -> Job | list[Job]:
        """Queues jobs that outlive this client, and a restart of the daemon."""
        listed = [problems] if isinstance(problems, Problem) else list(problems)
        if len(listed) > protocol.MAX_PROBLEMS:
            raise BadInput(f"submit at most {protocol.MAX_PROBLEMS} problems, or use tune_many")
        request = Submission(
            problems=listed,
            device=device,
            mode=_mode_of(threads, reproducible, precision),
            priority=priority,
            force=force,
        )
        jobs = self._call("POST", "/v1/jobs", protocol.Jobs, request).jobs
        return jobs[0] if isinstance(problems, Problem) else jobs

    def jobs(self) -> list[Job]:
        """The unfinished ones."""
        return self._call("GET", "/v1/jobs", protocol.Jobs).jobs

    def job(self, job: Job | str) -> Job:
        return self._call("GET", _job_route(job), Job)

    def wait(self, job: Job | str, timeout: float | None = None) -> Result:
        """A submitted job's result. Raises as `tune` does, or TimeoutError."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        result = job.result if isinstance(job, Job) else None
        while result is None:
            left = min(max(deadline - time.monotonic(), 0), 1)
            result = self._call("GET", f"{_job_route(job)}?wait={left:.3f}", Job).result
            if result is None and left == 0:
                raise TimeoutError(f"the job is still unfinished after {timeout} s")
        return _finished(result)

    def wait_for_all(self, timeout: float | None = None) -> Iterator[protocol.Progress]:
        """Has all queued work done now, and yields how far it is, a few times a second. The last
        says whether it `finished` in time, and how many jobs `failed`. What is queued goes on."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        latest, losses = protocol.Progress(), 0
        while True:
            before = latest  # a daemon that has been restarted counts from nothing
            try:
                with contextlib.closing(
                    self._transport.stream("POST", "/v1/wait", protocol.Progress)
                ) as lines:
                    for latest in lines:
                        losses = 0 if latest.done else losses
                        latest.done += before.done
                        latest.failed += before.failed
                        latest.provisional += before.provisional
                        if latest.stopping:
                            raise DaemonUnavailable(_STOPPED, "daemon_stopped")
                        yield latest
                        if latest.finished or time.monotonic() >= deadline:
                            return
                raise DaemonUnavailable("the daemon ended the stream early", "daemon_lost")
            except DaemonUnavailable as error:
                self._recover(error, losses := losses + 1)

    def cancel(self, job: Job | str) -> Job:
        return self._call("DELETE", _job_route(job), Job)

    def lookup(
        self,
        problem: Problem,
        *,
        device: str = "cpu",
        threads: int = 0,
        reproducible: bool = False,
        precision: Precision = "highest",
    ) -> Result | None:
        """The stored result, if there is one. It tunes nothing."""
        request = Submission(
            problems=[problem], device=device, mode=_mode_of(threads, reproducible, precision)
        )
        return self._call("POST", "/v1/lookup", protocol.Lookups, request).results[0]

    def explain(
        self,
        subject: Problem | str,
        *,
        device: str = "cpu",
        threads: int = 0,
        reproducible: bool = False,
        precision: Precision = "highest",
    ) -> protocol.Explanation:
        """Which kernel programs run for a problem, or under a result's key, and why."""
        if isinstance(subject, str):
            question = protocol.Question(key=subject)
        else:
            mode = _mode_of(threads, reproducible, precision)
            question = protocol.Question(problem=subject, device=device, mode=mode)
        return self._call("POST", "/v1/explain", protocol.Explanation, question)

    def results(self) -> Iterator[Result]:
        def fetch(after: int) -> protocol.Results:
            return self._call("GET", f"/v1/results?after={after}&limit={_PAGE}", protocol.Results)

        def fetch_aside(after: int) -> protocol.Results:
            with contextlib.closing(self):  # this thread's connection
                return fetch(after)

        page = fetch(0)
        # The daemon reads the next page while the caller works on this one.
        with ThreadPoolExecutor(1) as ahead:
            while page.next is not None:
                following = ahead.submit(fetch_aside, page.next)
                yield from page.results
                page = following.result()
        yield from page.results

    def forget(self, key: str) -> None:
        if not key:
            raise BadInput("the key is empty: `gemm-tuned results` lists the keys")
        self._call("DELETE", f"/v1/results/{quote(key, safe='')}", protocol.Removed)

    def forget_all(self) -> int:
        return self._call("DELETE", "/v1/results", protocol.Removed).removed

    def environment(self, device: str = "cpu") -> Environment:
        """What results on this device are measured in. It may start a worker, to ask."""
        return self._call("GET", f"/v1/environment?device={quote(device, safe='')}", Environment)

    def export(self) -> list[protocol.Bundle]:
        """Every stored result, by the environment that it was measured in."""
        grouped: dict[Environment, list[Result]] = {}
        for environment, result in self.placed_results():
            grouped.setdefault(environment, []).append(result)
        return [protocol.Bundle(environment=each, results=grouped[each]) for each in grouped]

    def placed_results(self) -> Iterator[tuple[Environment, Result]]:
        """As `export`, one at a time."""
        homes: dict[str | None, Environment | None] = {}
        for result in self.results():
            if result.fingerprint not in homes:
                stored = self._call("GET", "/v1/environments", list[Environment])
                homes[result.fingerprint] = None  # unless its environment's row can be read
                homes |= {fingerprint_of(each, result.mode or Mode()): each for each in stored}
            if environment := homes[result.fingerprint]:
                yield environment, result

    def add_results(
        self, bundle: protocol.Bundle | protocol.EncodedBundle, *, foreign: bool = False
    ) -> int:
        """Stores another machine's results, and says how many were new. Each is verified here
        before it is used. Unless `foreign`, refuses those of another environment."""
        firsts = range(0, len(bundle.results), _IMPORT_CHUNK)
        chunks = (bundle.results[first : first + _IMPORT_CHUNK] for first in firsts)
        return sum(self._add(bundle.environment, chunk, foreign) for chunk in chunks)

    def _add(self, environment: Environment, results: Sequence[object], foreign: bool) -> int:
        request = {"environment": environment, "results": results, "foreign": foreign}
        body = msgspec.json.encode(request)
        if len(body) > protocol.MAX_BODY_BYTES and (half := len(results) // 2):
            halves = results[:half], results[half:]
            return sum(self._add(environment, each, foreign) for each in halves)
        return self._call("POST", "/v1/results", protocol.Added, msgspec.Raw(body)).added

    def verify(
        self, bundle: protocol.Bundle, *, on_failure: Callable[[Result], object] | None = None
    ) -> Iterator[int]:
        """Has added results verified now, instead of at their first use. Yields how many have been
        dealt with. `on_failure` hears of each that could not be, and so stays unused."""
        for first in range(0, len(bundle.results), _VERIFY_CHUNK):
            results = bundle.results[first : first + _VERIFY_CHUNK]
            misses = list(map(protocol.Miss.of, results))
            request = protocol.Sync(
                environment=bundle.environment,
                device=bundle.environment.kind,
                cursor=None,
                misses=misses,
                urgent=True,
            )
            while True:
                fates = self._call("POST", "/v1/sync", protocol.Synced, request).misses
                done = fates.count("settled") + fates.count("failed")
                yield first + done
                if done == len(misses):
                    break
                time.sleep(0.2)
            for result, fate in zip(results, fates, strict=True):
                if fate == "failed" and on_failure:
                    on_failure(result)

    def relay(self, news: protocol.Remote) -> None:
        """Passes on faults and quarantines from other nodes."""
        self._call("POST", "/v1/remote", dict, news)

    def programs(self) -> protocol.Programs:
        """The caller's attached programs. An administrator gets everyone's."""
        route = f"/v1/programs?pid_namespace={host.pid_namespace()}"
        return _of_programs(lambda: self._transport.call("GET", route, protocol.Programs))

    def pause(self, pids: Iterable[int] | None = None, *, force: bool = False) -> protocol.Programs:
        """Gives programs stock PyTorch until `resume`. Without `pids`, that is all of the caller's,
        and those that start later. One that is frozen, deterministic or reproducible keeps its
        guarantee, unless `force`. Returns them once they have confirmed, or after 4 s."""
        return self._direct("/v1/pause", pids, force)

    def resume(
        self, pids: Iterable[int] | None = None, *, force: bool = False
    ) -> protocol.Programs:
        """Undoes `pause`. `force` is for a program that began to hold its kernels while paused."""
        return self._direct("/v1/resume", pids, force)

    def _direct(self, route: str, pids: Iterable[int] | None, force: bool) -> protocol.Programs:
        listed = None if pids is None else list(pids)
        if listed and len(listed) > protocol.MAX_PROBLEMS:
            raise BadInput(f"name at most {protocol.MAX_PROBLEMS} pids at a time")
        if wrong := [pid for pid in listed or () if not 0 < pid < 2**31]:
            raise BadInput(f"{wrong[0]} is not a pid: `gemm-tuned ps` lists them")
        request = protocol.Pausing(pids=listed, force=force, pid_namespace=host.pid_namespace())
        return _of_programs(lambda: self._call("POST", route, protocol.Programs, request))

    def health(self) -> Health:
        return self._transport.call("GET", "/v1/health", Health)

    def watch(self) -> Iterator[Health]:
        """Health now, then whenever a finding comes or goes, and at least once a second."""
        yield from self._transport.stream("GET", "/v1/health/watch", Health)
        raise DaemonUnavailable("the daemon has stopped: start it with `gemm-tuned serve`")

    def history(self) -> protocol.History:
        """Memory in use: each second for five minutes, and each minute for a day."""
        return self._transport.call("GET", "/v1/history", protocol.History)

    def faults(self) -> list[Fault]:
        return self._call("GET", "/v1/faults", protocol.Faults).faults

    def quarantine(self) -> list[Ban]:
        return self._call("GET", "/v1/quarantine", protocol.Quarantine).quarantine

    def clear_quarantine(self) -> int:
        return self._call("DELETE", "/v1/quarantine", protocol.Removed).removed

    def stop(self) -> None:
        """Stops the daemon, and returns when it has ended."""
        import psutil

        pid = self._transport.call("POST", "/v1/stop", protocol.DaemonHealth).pid
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        with contextlib.suppress(psutil.NoSuchProcess):
            daemon = psutil.Process(pid)
            while daemon.is_running() and daemon.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    raise Refused(f"the daemon has not stopped: end it with `kill -9 {pid}`")
                time.sleep(0.02)


def _user_name(uid: int) -> str:
    try:
        return paths.shown(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)


def _of_programs(call: Callable[[], protocol.Programs]) -> protocol.Programs:
    try:
        listed = call()
    except Refused as error:
        if error.code != "not_found":
            raise
        raise Refused(
            "the daemon is of an earlier release, which knows no programs: run `gemm-tuned stop`, "
            "and start it again",
            error.code,
        ) from None
    name_of = functools.cache(_user_name)
    for program in listed.programs:
        program.user = name_of(program.uid)
    return listed


def _job_route(job: Job | str) -> str:
    return f"/v1/jobs/{quote(job.id if isinstance(job, Job) else job, safe='')}"


def _finished(result: Result) -> Result:
    if result.state != "done":
        kind = Refused if result.state == "refused" else TuningFailed
        raise kind(f"{result.problem}: {result.error}", result.error_code)
    return result
