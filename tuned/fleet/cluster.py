"""Spreading a list over a Ray cluster's devices.

Devices with the same fingerprint form a group, and every group tunes the whole list once, each
device taking the next problem when it is free. Results go to the caller's store as they arrive.
"""

import contextlib
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import ray
from msgspec.json import decode, encode
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuned import config, life, protocol
from tuned.client import Client, Notify
from tuned.daemon.api.jobs import as_asked
from tuned.daemon.store.task import Task
from tuned.errors import BadInput, TunedError
from tuned.fleet import local
from tuned.fleet.node import Greeting, News, Node, Outcome
from tuned.problem import Problem
from tuned.protocol import Bundle, Fault, Remote
from tuned.results import Result, Span, fingerprint_of, key_of

_START_S = 300
_NEWS_S = 2
_MOST_LOSSES = 3
"""A problem that has been on this many nodes when they were lost is not given to another."""


@dataclass(eq=False)
class _Group:
    greeting: Greeting
    waiting: deque[int] = field(default_factory=deque)
    losses: dict[int, int] = field(default_factory=dict)
    results: dict[int, Result] = field(default_factory=dict)


@dataclass(eq=False)
class _Member:
    name: str
    actor: Any
    group: _Group | None = None
    index: int | None = None
    """The problem that it is tuning."""
    listening: bool = False


class _OwnOutput:
    """Stands for stdout. Ray's threads print news of lost nodes, which must not mix with data."""

    def __init__(self) -> None:
        self._stdout, self._thread = sys.stdout, threading.current_thread()

    def write(self, text: str) -> int:
        is_own = threading.current_thread() is self._thread
        return (self._stdout if is_own else sys.stderr).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)


def tune(
    problems: list[Problem],
    device: str,
    address: str | None,
    client: Client,
    notify: Notify,
    buckets: Sequence[Span | None] = (),
) -> Iterator[tuple[int, Result]]:
    """Yields each problem's place in the list and its result, in order: one for each group."""
    if device not in ("cpu", "cuda"):
        raise BadInput(
            f"a fleet tunes on all its CPUs or all its GPUs: use cpu or cuda, not {device!r}"
        )
    settings = encode(config.load())
    with contextlib.redirect_stdout(_OwnOutput()), _connected(address):
        fleet = Fleet(problems, client, notify, buckets)
        try:
            fleet.start(device, settings)
            yield from fleet.run()
        finally:
            fleet.stop()


@contextlib.contextmanager
def _connected(address: str | None) -> Iterator[None]:
    small: dict[str, Any] = {"include_dashboard": False, "object_store_memory": 2**27}
    with local.quiet_home() as home:
        try:
            with local.environment({} if address else home):
                options = {} if address else small
                ray.init(
                    address or "local", logging_level=logging.ERROR, log_to_driver=False, **options
                )
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise TunedError(f"cannot join Ray: {error}. Check it with `ray status`") from None
        try:
            yield
        finally:
            ray.shutdown()


class Fleet:
    def __init__(
        self,
        problems: list[Problem],
        client: Client,
        notify: Notify,
        buckets: Sequence[Span | None],
    ) -> None:
        self._problems, self._client, self._notify = problems, client, notify
        self._buckets = buckets or [None] * len(problems)
        self.members: list[_Member] = []
        self._groups: dict[str, _Group] = {}
        self._calls: dict[Any, tuple[_Member, str]] = {}

    def start(self, device: str, settings: bytes) -> None:
        actor_class: Any = ray.remote(Node)
        for node in ray.nodes():  # type: ignore[no-untyped-call]
            resources = node["Resources"] if node["Alive"] else {}
            # A device is reserved whole, since other work on it would spoil the timing.
            if device == "cuda":
                shares = [{"num_gpus": 1, "num_cpus": 0}] * int(resources.get("GPU", 0))
            else:
                shares = [{"num_cpus": int(resources["CPU"])}] * (resources.get("CPU", 0) >= 1)
            for place, share in enumerate(shares):
                here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                actor = actor_class.options(scheduling_strategy=here, **share).remote()
                label = f"GPU {place + 1} of {len(shares)}" if device == "cuda" else device
                name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]}) {label}"
                self.members.append(_Member(name, actor))
                self._calls[actor.start.remote(device, settings)] = self.members[-1], "start"
        deadline = time.monotonic() + _START_S
        while self._calls and time.monotonic() < deadline:
            self._collect()
        for member in [member for member in self.members if member.group is None]:
            self._lose(member, f"it was not free within {_START_S} s")
        if not self.members:
            raise TunedError(f"the cluster has no usable {device} device: see `ray status`")
        self._tell(
            self.members, Remote(quarantine=self._client.quarantine()[-protocol.MAX_PROBLEMS :])
        )
        self._queue_what_is_not_stored()

    def _queue_what_is_not_stored(self) -> None:
        stored = {result.key: result for result in self._client.results()}
        for fingerprint, group in self._groups.items():
            for index, problem in enumerate(self._problems):
                task = Task(problem, bucket=self._buckets[index])
                result = stored.get(key_of(fingerprint, task.subject))
                if result and life.state_of(result) not in life.UNRACED:
                    group.results[index] = as_asked(result, task)
                else:
                    group.waiting.append(index)

    def run(self) -> Iterator[tuple[int, Result]]:
        asked = time.monotonic()
        for index in range(len(self._problems)):
            for group in self._groups.values():
                while index not in group.results:
                    if time.monotonic() - asked > _NEWS_S:
                        asked = time.monotonic()
                        self._ask_for_news()
                    self._hand_out()
                    self._collect()
                yield index, group.results.pop(index)

    def _hand_out(self) -> None:
        for member in self.members:
            if member.group and member.group.waiting and member.index is None:
                member.index = member.group.waiting.popleft()
                order = self._problems[member.index], self._buckets[member.index]
                call = member.actor.tune.remote(encode(order))
                self._calls[call] = member, "tune"
        for group in self._groups.values():
            while group.waiting and not any(member.group is group for member in self.members):
                self._fail(group, group.waiting.popleft(), "every device of its kind was lost")

    def _ask_for_news(self) -> None:
        for member in self.members:
            if not member.listening:
                member.listening = True
                self._calls[member.actor.news.remote()] = member, "news"

    def _collect(self) -> None:
        for call in ray.wait(list(self._calls), timeout=_NEWS_S)[0]:
            member, kind = self._calls.pop(call)
            try:
                reply = ray.get(call)
                if kind == "start":
                    self._greet(member, decode(reply, type=Greeting))
                elif kind == "news":
                    member.listening = False
                    self._spread(member, decode(reply, type=News))
                else:
                    self._finish(member, decode(reply, type=Outcome))
            except RayError as error:
                self._lose(member, str(getattr(error, "cause", error)).strip().splitlines()[0])

    def _greet(self, member: _Member, greeting: Greeting) -> None:
        fingerprint = fingerprint_of(greeting.environment, greeting.mode)
        member.group = self._groups.setdefault(fingerprint, _Group(greeting))

    def _finish(self, member: _Member, outcome: Outcome) -> None:
        assert member.group is not None and member.index is not None
        self._spread(member, outcome.news)  # before its peers are given anything more
        if outcome.device_failed:
            return self._lose(member, outcome.result.error or "")
        if outcome.result.state == "done":
            bundle = Bundle(environment=member.group.greeting.environment, results=[outcome.result])
            self._client.add_results(bundle, foreign=True)
        member.group.results[member.index], member.index = outcome.result, None

    def _spread(self, origin: _Member, news: News) -> None:
        if news.faults or news.quarantine:
            faults = [msgspec.structs.replace(fault, origin=origin.name) for fault in news.faults]
            remote = Remote(faults=faults, quarantine=news.quarantine)
            for fault in faults:
                self._notify(f"on {origin.name}: {fault.message}")
            self._client.relay(remote)
            self._tell([member for member in self.members if member is not origin], remote)

    @staticmethod
    def _tell(members: list[_Member], news: Remote) -> None:
        calls = [member.actor.hear.remote(encode(news)) for member in members if member.group]
        _wait_briefly(calls)

    def _lose(self, member: _Member, why: str) -> None:
        self.members.remove(member)
        self._calls = {call: on for call, on in self._calls.items() if on[0] is not member}
        ray.kill(member.actor)
        fault = Fault(
            time=time.time(), kind="lost", message=f"the device was lost: {why}", device=""
        )
        self._spread(member, News([fault], []))
        if (group := member.group) and (index := member.index) is not None:
            group.losses[index] = group.losses.get(index, 0) + 1
            if group.losses[index] < _MOST_LOSSES:
                group.waiting.appendleft(index)
            else:
                self._fail(group, index, f"{_MOST_LOSSES} nodes were lost while tuning it")

    def _fail(self, group: _Group, index: int, why: str) -> None:
        error = f"{why}. Run the command again to resume"
        group.results[index] = Task(self._problems[index]).unfinished("failed", error, "node_lost")

    def stop(self) -> None:
        _wait_briefly([member.actor.stop.remote() for member in self.members if member.group])


def _wait_briefly(calls: list[Any]) -> None:
    if calls:
        ray.wait(calls, num_returns=len(calls), timeout=5)
