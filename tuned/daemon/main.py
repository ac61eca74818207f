"""The daemon's life: start, reload, tell systemd the truth, stop."""

import asyncio
import contextlib
import resource
import signal
import socket
import time

import structlog

from tuned import config, paths
from tuned.daemon import access, listener, logs, systemd
from tuned.daemon.health import health_of, version, watchdog_is_alive
from tuned.daemon.journal import nap
from tuned.daemon.routes import Routes
from tuned.daemon.server import Server
from tuned.daemon.service import Service
from tuned.errors import BadInput

log = structlog.get_logger()


def serve(group_name: str | None) -> None:
    settings, state = config.load(), paths.state_dir()
    logs.configure(settings.daemon.log_level)
    group = access.group_id(group_name) if group_name else None
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
    with contextlib.ExitStack() as stack:
        inherited = systemd.activated_socket()
        stack.enter_context(listener.locked(state / "daemon.lock", f"the state in {state}"))
        own = inherited or stack.enter_context(listener.bound(paths.own_socket(), group))
        asyncio.run(_run(settings, own, group))
    log.info("stopped")


async def _run(settings: config.Config, own: socket.socket, group: int | None) -> None:
    stop = asyncio.Event()
    service = Service(settings, paths.state_dir())
    server = Server(Routes(service, stop.set), group)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, _reload, service)
    address, period_s = own.getsockname(), systemd.watchdog_period_s()
    async with service.running(), server.serving(own, settings.daemon.metrics_port):
        log.info("listening", socket=address, state=str(paths.state_dir()), version=version())
        said = _status(service)
        systemd.notify("READY=1", said)
        while not await nap(stop, min(period_s or 1, 1)):
            server.drop_silent_clients()
            # This runs on the event loop and asks after the watchdog, so both must be alive.
            if period_s and watchdog_is_alive(service):
                systemd.notify("WATCHDOG=1")
            if (status := _status(service)) != said:
                systemd.notify(said := status)
        systemd.notify("STOPPING=1")
        service.stopping = True
        service.journal.changed()


def _status(service: Service) -> str:
    health = health_of(service)
    queue = f"{health.queue.running} running, {health.queue.queued} queued"
    trouble = [each.message for each in health.findings if each.severity != "info"]
    return " ".join(f"STATUS={health.status}: {'; '.join([queue, *trouble[:1]])}".split())


def _reload(service: Service) -> None:
    systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        service.reconfigure(config.load())
        logs.configure(service.config.daemon.log_level)
        log.info("reloaded")
    except BadInput as error:
        service.config_trouble = str(error)
        service.wake()
    systemd.notify("READY=1")
