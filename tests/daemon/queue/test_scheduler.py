import itertools

import msgspec
import pytest

from tuned import Problem, Refused
from tuned.daemon.queue.scheduler import Scheduler
from tuned.daemon.store.task import Purpose, StoredTask, Task


def task(m, **more):
    return Task(Problem.mm(m, 2, 2), **more)


def test_order_is_requests_then_priority_then_cost_then_age():
    scheduler = Scheduler()
    tasks = [
        task(1, purpose=Purpose.MISS, cost_s=1),
        task(2, purpose=Purpose.MISS, cost_s=9),
        task(3),
    ]
    for each in [*tasks, task(4), task(5, priority=1), task(6, device="cuda:0")]:
        scheduler.add(each, 0)
    assert [ticket.task.problem.m for ticket in scheduler.waiting(["cpu"])] == [5, 3, 4, 2, 1]


def test_identical_tasks_share_a_ticket_at_the_higher_urgency():
    scheduler = Scheduler()
    ticket = scheduler.add(task(1, purpose=Purpose.MISS), 0)
    assert scheduler.add(task(1, priority=7), 1) is ticket
    assert (ticket.is_background, ticket.task.priority, len(scheduler.tickets)) == (False, 7, 1)


@pytest.mark.parametrize(("one", "other"), [*itertools.product(Purpose, Purpose)])
def test_a_shared_ticket_serves_both_purposes(one, other):
    scheduler = Scheduler()
    scheduler.add(task(1, purpose=one), 0)
    both = scheduler.add(task(1, purpose=other), 0).task.purpose
    assert both.is_background == (one.is_background and other.is_background)
    assert both.ignores_stored == (one.ignores_stored or other.ignores_stored)
    assert (both is Purpose.TRIAL) == (one is other is Purpose.TRIAL)


@pytest.mark.parametrize(
    ("purpose", "flags"),
    [
        (Purpose.TRIAL, "background may_try"),
        (Purpose.MISS, "background"),
        (Purpose.REVISIT, "background force"),
        (Purpose.REQUEST, ""),
        (Purpose.RETUNE, "force"),
    ],
)
def test_a_purpose_is_stored_as_earlier_releases_spelled_it(purpose, flags):
    asked = task(1, purpose=purpose, owner=7)
    spelled = msgspec.to_builtins(task(1, owner=7)) | dict.fromkeys(flags.split(), True)
    assert msgspec.to_builtins(StoredTask.of(asked)) == spelled
    assert msgspec.convert(spelled, StoredTask).task() == asked


def test_the_queue_is_bounded_for_all_and_for_each_user():
    scheduler = Scheduler()
    for m in range(3):
        scheduler.add(task(m, owner=1), 0)
    assert (scheduler.room(1, 5, 4), scheduler.room(2, 5, 4)) == (1, 2)
    scheduler.check_room([task(0), task(9), task(9)], 1)
    with pytest.raises(Refused, match="queue is full"):
        scheduler.check_room([task(8), task(9)], 1)


def test_a_cancelled_ticket_wakes_its_waiters_and_stays_cancelled():
    scheduler, woken = Scheduler(), []
    ticket = scheduler.add(task(1), 0)
    ticket.waiters.append(lambda: woken.append(ticket.state))
    assert scheduler.move(ticket, "running") and scheduler.move(ticket, "cancelled")
    assert not scheduler.move(ticket, "done")
    assert (woken, scheduler.room(0, 1, 1)) == (["cancelled"], 1)
    assert scheduler.add(task(1), 1) is not ticket
