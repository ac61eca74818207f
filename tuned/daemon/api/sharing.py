"""What comes from other machines: their results, which stay unused until they are verified here,
and their faults and quarantines."""

import time

import msgspec

from tuned import life
from tuned.daemon.service import Service
from tuned.daemon.store.records import recent_subject
from tuned.errors import BadInput, Refused
from tuned.protocol import Added, Import, Remote
from tuned.results import Environment, Result, fingerprint_of, key_of

_TINY, _HUGE = 1e-9, 1e15


async def add_results(service: Service, request: Import) -> Added:
    # One that is still on trial has no winner to pass on.
    decided = (r for r in map(life.decided, request.results) if r.best_us or not r.trials)
    results = [_unverified(result, request.environment) for result in decided]
    if not request.foreign:
        runner = await service.find(request.environment.kind, model=request.environment.device)
        if differences := request.environment.differences(await runner.environment()):
            raise Refused(
                "these results were measured in another environment, so tune here instead. "
                + "; ".join(differences),
                "other_environment",
            )
    added = await service.store.add_imported(request.environment, results)
    service.wake()
    return Added(added)


def _check_figures(result: Result) -> None:
    """Reports and programs divide by these, and take their logarithms."""
    figures = [
        ("default_us", result.default_us, _TINY),
        ("best_us", result.best_us, _TINY),
        ("speedup", result.speedup, _TINY),
        ("host_speedup", result.host_speedup, _TINY),
        ("tuning_s", result.tuning_s, 0),
        ("created", result.created, 0),
        *[("a candidate's us", each.us, 0) for each in result.candidates if each.us],
    ]
    for name, value, low in figures:
        if value is not None and not low <= value <= _HUGE:
            raise BadInput(
                f"the result for {result.problem} is impossible ({name} is {value}): "
                "export it again"
            )


def _unverified(result: Result, environment: Environment) -> Result:
    """Keys are worked out afresh, so a result can only ever speak for its own problem."""
    if result.state != "done" or not (
        result.winner and result.mode and result.speedup and result.best_us
    ):
        raise BadInput(f"the result for {result.problem} is incomplete: export it again")
    _check_figures(result)
    for span in (result.bucket, result.covers):
        if span:
            span.check(result.problem)
            if span.keeps_strides != (environment.kind == "cuda"):
                raise BadInput(f"the result for {result.problem} has another device's bucket")
    fingerprint = fingerprint_of(environment, result.mode)
    key = key_of(fingerprint, recent_subject(result.problem, result.bucket))
    return life.imported(msgspec.structs.replace(result, key=key, fingerprint=fingerprint))


async def hear_from_peers(service: Service, news: Remote) -> None:
    for fault in news.faults:
        message = f"on {fault.origin}: {fault.message}"
        await service.journal.record(
            msgspec.structs.replace(
                fault, id=0, kind="remote", message=message, time=time.time(), libraries={}
            )
        )
    if news.quarantine:
        await service.store.ban(news.quarantine)
        service.count_quarantined()
