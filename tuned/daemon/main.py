"""The daemon's life: start, reload, tell systemd the truth, make way after an upgrade, stop."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import socket
import sys
from pathlib import Path

import structlog

from tuned import config
from tuned.daemon import fresh_start, logs, systemd
from tuned.daemon.api import access, programs
from tuned.daemon.api.health import health_of, version, watchdog_is_alive
from tuned.daemon.api.listener import Listener, Lock
from tuned.daemon.api.routes import Routes
from tuned.daemon.api.server import Server
from tuned.daemon.service import Service
from tuned.daemon.store import inheritance
from tuned.daemon.store.journal import nap
from tuned.errors import BadInput, Refused, TunedError
from tuned.machine import paths

log = structlog.get_logger()

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""With Python's 700, requests that are held back grow old, and set off full collections."""


def serve(group_name: str | None) -> None:
    fresh_start.reset_signals()
    limits = fresh_start.shed()
    settings, state = config.load(), paths.state_dir()
    logs.configure(settings.daemon.log_level)
    group = access.group_id(group_name) if group_name else None
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
    with contextlib.ExitStack() as stack:
        inherited = systemd.activated_socket()
        lock = Lock(state / "daemon.lock", f"the state in {state}")
        stack.enter_context(contextlib.closing(lock)).renew()
        if shared := paths.shared_state_dir():
            inheritance.inherit(shared, state)
        listeners = [
            stack.enter_context(contextlib.closing(each)) for each in _listeners(inherited, group)
        ]
        first = inherited or listeners[0].renew()
        assert first is not None
        gc.freeze()  # or a long import keeps looking for cycles among the modules
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        again = asyncio.run(_run(settings, state, lock, listeners, first, group, limits))
    if again:
        log.info("starting again, as installed now")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    log.info("stopped")


def _listeners(inherited: socket.socket | None, group: int | None) -> list[Listener]:
    """The socket that was asked for, and for one user the state folder's too."""
    address = inherited.getsockname() if inherited else paths.own_socket()
    if not isinstance(address, str | Path):  # an abstract one, which has no file to lose
        return []
    listeners = [Listener(Path(address), group, inherited is not None)]
    if group is None and (spare := paths.state_socket()) and spare != listeners[0].path:
        listeners.append(Listener(spare, None))
    return listeners


async def _run(
    settings: config.Config,
    state: Path,
    lock: Lock,
    listeners: list[Listener],
    first: socket.socket,
    group: int | None,
    limits: list[fresh_start.Limit],
) -> bool:
    """Says whether to start again."""
    stop, again = asyncio.Event(), False
    service = Service(settings, state, lock.renew)
    service.watchdog.limits = limits
    server = Server(Routes(service, stop.set), group)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, _reload, service)
    address = listeners[0].path if listeners else first.getsockname()
    period_s = systemd.watchdog_period_s()
    async with service.running(), server.serving(settings.daemon.metrics_port):
        await programs.take_over(service, state)
        for each in listeners[1:]:  # before the first, which is what a starter waits for
            await _renew(each, server)
        await server.listen(first, listeners[0].path if listeners else None)
        log.info("listening", socket=str(address), state=str(state), version=version())
        said = _status(service)
        systemd.notify("READY=1", said)
        while not await nap(stop, min(period_s or 1, 1)):
            server.drop_silent_clients()
            # This runs on the event loop and asks after the watchdog, so both must be alive.
            if period_s and watchdog_is_alive(service):
                systemd.notify("WATCHDOG=1")
            if (status := _status(service)) != said:
                systemd.notify(said := status)
            if reason := await _lost_claim(lock, listeners, server):
                log.warning("making way", why=reason)
                break
            waited_for = any(ticket.waiters for ticket in service.scheduler.tickets)
            if service.installation.is_superseded() and not waited_for:
                again = service.installation.is_whole
                break
        if again:
            systemd.notify_reloading()
        else:
            systemd.notify("STOPPING=1")
        service.stopping = True
        service.journal.changed()
    return again and not stop.is_set()


async def _renew(listener: Listener, server: Server) -> str | None:
    """Why the socket cannot be reached, if it cannot be made again either."""
    try:
        if made := listener.renew():
            await server.listen(made, listener.path)
    except (TunedError, OSError) as error:
        return str(error)
    return None


async def _lost_claim(lock: Lock, listeners: list[Listener], server: Server) -> str | None:
    """A daemon that has lost its state, or every socket, only keeps another from starting."""
    try:
        lock.renew()
    except Refused as error:
        return str(error)
    except OSError:  # the store then cannot be written either, which health reports
        pass
    reasons = [await _renew(each, server) for each in listeners]
    return reasons[0] if reasons and all(reasons) else None


def _status(service: Service) -> str:
    health = health_of(service)
    queue = f"{health.queue.running} running, {health.queue.queued} queued"
    trouble = [each.message for each in health.findings if each.severity != "info"]
    return " ".join(f"STATUS={health.status}: {'; '.join([queue, *trouble[:1]])}".split())


def _reload(service: Service) -> None:
    systemd.notify_reloading()
    try:
        service.reconfigure(config.load())
        logs.configure(service.config.daemon.log_level)
        log.info("reloaded")
    except BadInput as error:
        service.config_trouble = str(error)
        service.wake()
    finally:
        systemd.notify("READY=1")
