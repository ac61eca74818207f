"""The HTTP routes. Each is a few lines: decode, check who asks, call, encode."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import TypeVar

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from tuned import protocol
from tuned.daemon.api import attached, jobs, programs, sharing, waiting
from tuned.daemon.api.explain import explain
from tuned.daemon.api.health import health_of
from tuned.daemon.api.metrics import metrics_of
from tuned.daemon.service import Service
from tuned.daemon.store.journal import nap
from tuned.daemon.store.records import PAGE
from tuned.daemon.store.task import Task
from tuned.errors import BadInput, Refused

T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

CALLER = web.RequestKey("caller", jobs.Caller)
BODY_TIMEOUT_S = 5
_WRITE_TIMEOUT_S = 60
_LONGEST_WAIT_S = 60
_LONGEST_PAGE = 1000
_CHECK_IN_BYTES = 2**15
"""The daemon holds each program's for a second or two."""


def json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value) + b"\n"
    return web.Response(body=body, status=status, content_type="application/json")


async def _body(request: web.Request, kind: type[T], most: int = protocol.MAX_BODY_BYTES) -> T:
    too_large = Refused(
        f"the body is larger than {most} bytes: send less at a time", "body_too_large"
    )
    if (request.content_length or 0) > most:
        raise too_large
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            if len(body := await request.read()) > most:  # it came in chunks
                raise too_large
            return msgspec.json.decode(body, type=kind)
    except TimeoutError:
        raise Refused(f"the body took over {BODY_TIMEOUT_S} s to arrive", "timeout") from None
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except msgspec.ValidationError as error:
        raise BadInput(str(error), "bad_request") from None
    except (msgspec.DecodeError, ValueError, RecursionError, web.RequestPayloadError) as error:
        raise BadInput(f"the body is not JSON: {error}", "bad_json") from None


def _number(request: web.Request, name: str, limit: float) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(request.query.get(name, 0))) <= limit:
            return value
    raise BadInput(f"{name} must be a number from 0 to {limit}", "bad_request")


def _require_admin(request: web.Request) -> None:
    if not request[CALLER].admin:
        raise Refused("only the daemon's administrator may do that: use sudo", "forbidden")


async def _stream(
    request: web.Request, batches: AsyncGenerator[Sequence[object], None]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    async with contextlib.aclosing(batches):
        with contextlib.suppress(ConnectionError, TimeoutError):
            async for batch in batches:
                await response.prepare(request)
                async with asyncio.timeout(_WRITE_TIMEOUT_S):
                    await response.write(msgspec.json.Encoder().encode_lines(batch))
    return response


def _shown(value: Callable[[], object]) -> Handler:
    async def show(request: web.Request) -> web.Response:
        return json(value())

    return show


def _whole(handler: Handler) -> Handler:
    """For a change in several steps, which a client that goes must not cut short."""

    async def shielded(request: web.Request) -> web.StreamResponse:
        work = asyncio.ensure_future(handler(request))
        work.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(work)

    return shielded


class Routes:
    def __init__(self, service: Service, stop: Callable[[], None]) -> None:
        self._service = service
        self._stop = stop

    def table(self) -> list[web.RouteDef]:
        store, scheduler = self._service.store, self._service.scheduler
        return [
            web.post("/v1/jobs", self.submit),
            web.get("/v1/jobs", _shown(lambda: protocol.Jobs(scheduler.stored_jobs()))),
            web.get("/v1/jobs/{id}", self.job),
            web.delete("/v1/jobs/{id}", self.cancel),
            web.post("/v1/tune", self.tune),
            web.post("/v1/lookup", self.lookup),
            web.post("/v1/wait", self.wait),
            web.post("/v1/explain", self.explain),
            web.get("/v1/results", self.results),
            web.post("/v1/results", _whole(self.add_results)),
            web.delete("/v1/results", self.forget),
            web.delete("/v1/results/{key}", self.forget),
            web.get("/v1/environments", _shown(lambda: list(store.environments().values()))),
            web.get("/v1/environment", self.environment),
            web.post("/v1/sync", self.sync),
            web.post("/v1/check-in", self.check_in),
            web.get("/v1/programs", self.attached),
            web.post("/v1/{verb:pause|resume}", _whole(self.direct)),
            web.get("/v1/health", self.health),
            web.get("/v1/health/watch", self.watch),
            web.get("/v1/history", _shown(self._service.watchdog.history)),
            web.post("/v1/wrong_outputs", _whole(self.wrong_output)),
            web.get("/v1/faults", _shown(lambda: protocol.Faults(store.faults()))),
            web.post("/v1/remote", _whole(self.remote)),
            web.get("/v1/quarantine", _shown(lambda: protocol.Quarantine(store.quarantine()))),
            web.delete("/v1/quarantine", _whole(self.clear_quarantine)),
            web.post("/v1/stop", self.stop),
            web.get("/metrics", self.metrics),
        ]

    async def _tasks(self, request: web.Request) -> list[Task]:
        submission = await _body(request, protocol.Submission)
        return await jobs.tasks_of(self._service, submission, request[CALLER])

    async def submit(self, request: web.Request) -> web.Response:
        listed = await jobs.submit(self._service, await self._tasks(request), request[CALLER])
        if listed and all(job.state == "refused" for job in listed) and (first := listed[0].result):
            error = protocol.Error(first.error_code or "refused", f"{first.problem}: {first.error}")
            return json(protocol.Failure(error, listed), 422)
        return json(protocol.Jobs([*map(request[CALLER].view_job, listed)]), 202)

    async def job(self, request: web.Request) -> web.Response:
        wait_s = _number(request, "wait", _LONGEST_WAIT_S)
        job = await jobs.find(self._service, request.match_info["id"], wait_s)
        return json(request[CALLER].view_job(job))

    async def cancel(self, request: web.Request) -> web.Response:
        if ticket := self._service.scheduler.get(request.match_info["id"]):
            if ticket.task.owner != request[CALLER].uid:
                _require_admin(request)
            await jobs.cancel(self._service, [ticket])
        job = await jobs.find(self._service, request.match_info["id"])
        return json(request[CALLER].view_job(job))

    async def tune(self, request: web.Request) -> web.StreamResponse:
        tasks = await self._tasks(request)
        return await _stream(request, jobs.follow(self._service, tasks, request[CALLER]))

    async def lookup(self, request: web.Request) -> web.Response:
        tasks = await self._tasks(request)
        results = [await jobs.look_up(self._service, task, request[CALLER]) for task in tasks]
        return json(protocol.Lookups(results))

    async def wait(self, request: web.Request) -> web.StreamResponse:
        return await _stream(request, waiting.follow_all(self._service, request[CALLER]))

    async def explain(self, request: web.Request) -> web.Response:
        question = await _body(request, protocol.Question)
        return json(await explain(self._service, question, request[CALLER]))

    async def results(self, request: web.Request) -> web.Response:
        after, limit = _number(request, "after", 2**53), _number(request, "limit", _LONGEST_PAGE)
        page = self._service.store.results(int(after), int(limit) or PAGE)
        return json(protocol.Results([*map(request[CALLER].view, page.results)], page.next))

    async def add_results(self, request: web.Request) -> web.Response:
        _require_admin(request)
        return json(await sharing.add_results(self._service, await _body(request, protocol.Import)))

    async def forget(self, request: web.Request) -> web.Response:
        _require_admin(request)
        key = request.match_info.get("key")
        removed = await self._service.store.forget(key)
        if key and not removed:
            raise Refused(f"no result has the key {key!r}: see `gemm-tuned results`", "not_found")
        return json(protocol.Removed(removed))

    async def environment(self, request: web.Request) -> web.Response:
        runner = await self._service.find(request.query.get("device", "cpu"))
        return json(await runner.environment())

    async def sync(self, request: web.Request) -> web.Response:
        body = await _body(request, protocol.Sync)
        return json(await programs.sync(self._service, body, request[CALLER]))

    async def check_in(self, request: web.Request) -> web.Response:
        said, caller = await _body(request, protocol.CheckIn, _CHECK_IN_BYTES), request[CALLER]
        return json(await self._service.roster.check_in(said, caller.uid, caller.pid, caller.admin))

    async def attached(self, request: web.Request) -> web.Response:
        namespace = int(_number(request, "pid_namespace", 2**53))
        return json(attached.listing(self._service.roster, request[CALLER], namespace))

    async def direct(self, request: web.Request) -> web.Response:
        asked, paused = await _body(request, protocol.Pausing), request.path == "/v1/pause"
        return json(await attached.direct(self._service.roster, request[CALLER], asked, paused))

    async def health(self, request: web.Request) -> web.Response:
        return json(health_of(self._service, request[CALLER]))

    async def watch(self, request: web.Request) -> web.StreamResponse:
        async def changes() -> AsyncGenerator[Sequence[object], None]:
            wake = asyncio.Event()
            self._service.watchdog.on_change.append(wake.set)
            try:
                while not self._service.stopping:
                    yield [health_of(self._service, request[CALLER])]
                    await nap(wake, 1)
            finally:
                self._service.watchdog.on_change.remove(wake.set)

        return await _stream(request, changes())

    async def wrong_output(self, request: web.Request) -> web.Response:
        wrong, runner = await _body(request, protocol.WrongOutput), self._service.runners["cpu"]
        is_news = await runner.suspects.hear(wrong, request[CALLER].uid)
        runner.wake.set()
        return json(protocol.Added(int(is_news)))

    async def remote(self, request: web.Request) -> web.Response:
        _require_admin(request)
        await sharing.hear_from_peers(self._service, await _body(request, protocol.Remote))
        return json({})

    async def clear_quarantine(self, request: web.Request) -> web.Response:
        _require_admin(request)
        removed = await self._service.store.clear_quarantine()
        self._service.journal.recent = ()
        for runner in self._service.runners.values():
            runner.failures.clear()
            runner.device.count_quarantined()
        return json(protocol.Removed(removed))

    async def stop(self, request: web.Request) -> web.Response:
        _require_admin(request)
        self._stop()
        return json(health_of(self._service).daemon)

    async def metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=metrics_of(self._service), headers=headers)
