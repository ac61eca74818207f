"""The daemon's side of a running program: its misses come in, and rules go out."""

import contextlib
import time
from typing import Literal

import msgspec

from tuned.daemon.api import jobs
from tuned.daemon.queue.runner import Runner
from tuned.daemon.queue.scheduler import Ticket
from tuned.daemon.service import Service
from tuned.daemon.store.task import Task
from tuned.daemon.workers.device import Device
from tuned.errors import StoreError
from tuned.protocol import Activity, Miss, Sync, Synced
from tuned.results import Environment

Fate = Literal["pending", "settled", "failed", "later"]


async def sync(service: Service, request: Sync, caller: jobs.Caller) -> Synced:
    if request.device == "cuda" and not service.has_listed_gpus:
        # That takes seconds, which a program that is ending does not have, and rules do not need.
        if request.misses or request.uses or request.verdicts:
            service.see_through(_sync(service, request, caller))
        later: list[Fate] = ["later"] * len(request.misses)
        return _reply(service, request, caller, request.environment, {}, later, [])
    return await _sync(service, request, caller)


async def _sync(service: Service, request: Sync, caller: jobs.Caller) -> Synced:
    runner = await service.find(request.device, request.uuid, request.environment.device)
    hardware, ours = runner.device.hardware, runner.device.likely_environment
    theirs = hardware.environment(request.environment, service.config)
    mismatch = ours.differences(theirs) if ours else []
    activity = request.activity or Activity()
    service.activity.add(activity)
    runner.hear_from_program(request.cursor == "", activity.saved_s)
    with contextlib.suppress(StoreError):
        if request.uses:
            await service.store.count_uses(request.uses)
        if request.verdicts:
            await service.store.add_verdicts(caller.uid, request.verdicts)
    fates: list[Fate] = ["failed"] * len(request.misses)
    if mismatch and service.installation.has_changed():
        # The program is the newer of the two, and this daemon is about to make way.
        fates, mismatch = ["later"] * len(request.misses), []
    elif mismatch and runner.device.environment is None:
        runner.environment()  # only a worker with torch can be sure
        fates, mismatch = ["later"] * len(request.misses), []
    elif not mismatch:
        # With the store in trouble the program still gets its rules, and waits for no others.
        with contextlib.suppress(StoreError):
            fates = await _queue(service, runner, request, caller)
    libraries = hardware.libraries(service.config)
    return _reply(service, request, caller, theirs, libraries, fates, mismatch)


def _reply(
    service: Service,
    request: Sync,
    caller: jobs.Caller,
    theirs: Environment,
    libraries: dict[str, str],
    fates: list[Fate],
    mismatch: list[str],
) -> Synced:
    if request.cursor is None:
        return Synced("", False, [], False, {}, fates, mismatch)
    # Rules are chosen by the program's own environment, so another's can never reach it.
    tuning = service.config.tuning
    margin = 1 + tuning.min_gain if tuning.trials else 0
    try:
        rules, cursor, reset, more = service.store.rules(theirs, request.cursor, caller.uid, margin)
    except StoreError:
        rules, cursor, reset, more = [], request.cursor, False, False
    return Synced(cursor, reset, rules, more, libraries, fates, mismatch)


def _task_of(miss: Miss, device: Device) -> Task:
    return Task(miss.problem, device.name, miss.mode, miss.bucket, pool=device.hardware.pool)


async def _queue(
    service: Service, runner: Runner, request: Sync, caller: jobs.Caller
) -> list[Fate]:
    device, scheduler = runner.device, service.scheduler
    # First, since from the next line to the save nothing else may touch the queue.
    refreshed = (_task_of(miss, device) for miss in request.misses if miss.refresh)
    again = {stored.key for stored in map(device.stored, refreshed) if stored and stored.key}
    again -= await runner.revisits.in_vain(again)
    known = set(scheduler.tickets) if request.misses else set()
    memory = device.hardware.memory() if request.misses else None
    changed: list[Ticket] = []

    def fate(miss: Miss) -> Fate:
        task = _task_of(miss, device)
        task.background, task.cost_s, task.owner = not request.urgent, miss.seconds, caller.uid
        task.may_try, task.call_s = miss.may_try, miss.seconds / max(miss.calls, 1)
        if (ticket := scheduler.sharing(task)) is None:
            stored = device.stored(task)
            task.force = bool(stored and stored.provisional and stored.key in again)
            # Candidates on trial are of no use to a program that waits, or that cannot judge them.
            unraced = stored is not None and stored.is_unraced
            cannot_judge = miss.calls > 0 and not miss.may_try and device.hardware.verify_s(task)
            task.force |= unraced and bool(request.urgent or cannot_judge)
            if stored and not stored.unverified and not task.force:
                return "settled"
            task.background &= stored is None or unraced  # an import is verified in moments
            refusal = device.refusal(msgspec.structs.replace(task, background=True), memory)
            held = (each.failures.get(task.identity, 0) for each in service.runners.values())
            if refusal or max(held) > time.monotonic():
                return "failed"
            # Half of the queue is kept for those who ask and wait.
            if jobs.room_for(service, caller) == 0 or (
                task.background and 2 * len(scheduler.tickets) > service.config.daemon.max_queue
            ):
                return "later"
        is_news = ticket is None or not ticket.detached or ticket.task.background > task.background
        ticket = scheduler.add(task, time.monotonic())
        ticket.detached = True
        if is_news:
            changed.append(ticket)
        return "pending"

    fates = [fate(miss) for miss in request.misses]
    await jobs.save(service, changed, known)
    return fates
