"""The daemon's side of a running program: its misses come in, and rules go out."""

import contextlib
import os
import time
from pathlib import Path

from tuned import life
from tuned.connection import unsent
from tuned.daemon.api import jobs
from tuned.daemon.queue.runner import Runner
from tuned.daemon.queue.scheduler import Ticket
from tuned.daemon.service import Service
from tuned.daemon.store.task import Purpose, Task
from tuned.daemon.workers.device import Device
from tuned.errors import StoreError, TunedError
from tuned.protocol import Activity, Fate, Miss, Sync, Synced
from tuned.results import Environment


async def sync(service: Service, request: Sync, caller: jobs.Caller) -> Synced:
    if request.device == "cuda" and not service.has_listed_gpus:
        # That takes seconds, which a program that is ending does not have, and rules do not need.
        if request.misses or request.uses or request.verdicts:
            service.chores.once("a program's report", _sync(service, request, caller))
        later: list[Fate] = ["later"] * len(request.misses)
        return _reply(service, request, caller, request.environment, later)
    return await _sync(service, request, caller)


async def take_over(service: Service, state: Path) -> None:
    """The misses that programs of this user have left, because there was no daemon."""
    for request in unsent.take(state):
        with contextlib.suppress(TunedError):
            request.cursor = None
            await sync(service, request, jobs.Caller(os.geteuid(), admin=True))


async def _sync(service: Service, request: Sync, caller: jobs.Caller) -> Synced:
    runner = await service.find(request.device, request.uuid, request.environment.device)
    hardware, ours = runner.device.hardware, runner.device.likely_environment
    theirs = hardware.environment(request.environment, service.config)
    mismatch = ours.differences(theirs) if ours else []
    activity = request.activity or Activity()
    service.activity.add(Activity(tuned_calls=activity.tuned_calls, bypassed=activity.bypassed))
    service.activity.saved_s += sum(use.saved_s for use in request.uses)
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
    reply = _reply(service, request, caller, theirs, fates)
    reply.libraries = {} if request.cursor is None else hardware.libraries(service.config)
    reply.mismatch = mismatch
    return reply


def _reply(
    service: Service, request: Sync, caller: jobs.Caller, theirs: Environment, fates: list[Fate]
) -> Synced:
    """Rules are chosen by the program's own environment, so another's can never reach it."""
    config, reply = service.config, Synced(request.cursor or "", False, [], False, {}, fates, [])
    may_judge = config.tuning.trials and (theirs.kind == "cpu" or config.gpu.trials)
    margin = 1 + config.tuning.min_gain if may_judge else None
    if request.cursor is not None:
        with contextlib.suppress(StoreError):
            found = service.store.rules(theirs, request.cursor, caller.uid, margin)
            reply.rules, reply.cursor, reply.reset, reply.more = found
    return reply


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
        task.cost_s, task.call_s = miss.seconds, miss.seconds / max(miss.calls, 1)
        task.gain_s = miss.gain_s
        task.purpose, task.owner = Purpose.TRIAL if miss.may_try else Purpose.MISS, caller.uid
        is_urgent = request.urgent
        if (ticket := scheduler.sharing(task)) is None:
            stored = device.stored(task)
            is_unraced = stored is not None and life.state_of(stored) in life.UNRACED
            if stored and life.is_usable(stored):
                # Candidates on trial are of no use to a program that waits, or cannot judge them.
                cannot_judge = miss.calls and not miss.may_try and device.policy.verifying
                is_useless = is_unraced and (is_urgent or cannot_judge)
                if not is_useless and (life.is_final(stored) or stored.key not in again):
                    return "settled"
                task.purpose = Purpose.REVISIT
            is_urgent |= stored is not None and not is_unraced  # an import is verified in moments
            refusal = device.refusal(task, memory)
            held = (each.failures.get(task.identity, 0) for each in service.runners.values())
            if refusal or max(held) > time.monotonic():
                return "failed"
            # Half of the queue is kept for those who ask and wait.
            is_half_full = 2 * len(scheduler.tickets) > service.config.daemon.max_queue
            if jobs.room_for(service, caller) == 0 or (is_half_full and not is_urgent):
                return "later"
        if is_urgent:
            task.purpose = task.purpose.joined(Purpose.REQUEST)
        is_news = ticket is None or not ticket.detached or (is_urgent and ticket.is_background)
        ticket = scheduler.add(task, time.monotonic())
        ticket.detached = True
        if is_news:
            changed.append(ticket)
        return "pending"

    fates = [fate(miss) for miss in request.misses]
    await jobs.save(service, changed, known)
    return fates
