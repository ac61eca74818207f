"""HTTP for the routes: who gets in, how errors look, and how long a silent client may stay."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from aiohttp import web

from tuned import protocol
from tuned.daemon.api import access
from tuned.daemon.api.routes import CALLER, Handler, Routes, json
from tuned.errors import BadInput, StoreError, TunedError
from tuned.machine import paths

log = structlog.get_logger()

SILENT_S = 10
_STATUSES = {
    "forbidden": 403,
    "not_found": 404,
    "timeout": 408,
    "body_too_large": 413,
    "queue_full": 429,
    "too_many": 429,
}


def _failure(status: int, code: str, message: str) -> web.Response:
    return json(protocol.Failure(protocol.Error(code, paths.shown(message))), status)


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except TunedError as error:
        status = (
            400 if isinstance(error, BadInput) else 507 if isinstance(error, StoreError) else 409
        )
        return _failure(_STATUSES.get(error.code, status), error.code, str(error))
    except web.HTTPException as error:
        message = f"{request.method} {request.path}: {error.reason}. See docs/reference/protocol.md"
        return _failure(error.status, error.reason.lower().replace(" ", "_"), message)
    except Exception as error:
        log.exception("request broke", path=request.path)
        return _failure(500, "internal", f"a bug in gemm-tuned ({error!r}): please report it")


class Server:
    def __init__(self, routes: Routes, group: int | None) -> None:
        self._routes = routes
        self._group = group
        self._runners: list[web.AppRunner] = []
        self._listening: dict[Path | None, asyncio.Server] = {}
        self._heard: dict[object, float] = {}

    @web.middleware
    async def _attend(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._heard[request.protocol] = float("inf")
        try:
            return await handler(request)
        finally:
            self._heard[request.protocol] = time.monotonic()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if (connection := request.get_extra_info("socket")) is None:
            raise web.HTTPBadRequest
        request[CALLER] = access.caller_on(connection, self._group)
        return await handler(request)

    def drop_silent_clients(self) -> None:
        now = time.monotonic()
        connections = [
            c for runner in self._runners if runner.server for c in runner.server.connections
        ]
        self._heard = {connection: self._heard.get(connection, now) for connection in connections}
        for connection in connections:
            if now - self._heard[connection] > SILENT_S and connection.transport:
                connection.transport.abort()

    async def _runner(self, app: web.Application) -> web.AppRunner:
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2, lingering_time=2
        )
        await runner.setup()
        self._runners.append(runner)
        return runner

    @contextlib.asynccontextmanager
    async def serving(self, metrics_port: int) -> AsyncIterator[None]:
        try:
            if metrics_port:
                await self._serve_metrics(metrics_port)
            app = web.Application(
                middlewares=[self._attend, _errors, self._admit],
                client_max_size=protocol.MAX_BODY_BYTES + 1,
            )
            app.add_routes(self._routes.table())
            self._api = await self._runner(app)
            yield
        finally:
            for each in self._listening.values():
                each.close()
            for runner in self._runners:
                await runner.cleanup()

    async def listen(self, listener: socket.socket, path: Path | None) -> None:
        """Takes the place of the last socket at `path`, whose connections go on."""
        assert self._api.server is not None
        if replaced := self._listening.get(path):
            replaced.close()
        self._listening[path] = await asyncio.get_running_loop().create_server(
            self._api.server, sock=listener, backlog=1024
        )

    async def _serve_metrics(self, port: int) -> None:
        app = web.Application(middlewares=[self._attend, _errors])
        app.router.add_get("/metrics", self._routes.metrics)
        try:
            await web.TCPSite(await self._runner(app), "127.0.0.1", port).start()
        except OSError as error:
            raise BadInput(f"{error.strerror}: choose another daemon.metrics_port") from None
