"""Attached programs as a caller may see them, and pausing them. An administrator sees all."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable

from tuned.daemon.api.jobs import Caller
from tuned.daemon.watchdog.gains import Cause
from tuned.daemon.watchdog.roster import GATHERING_S, SILENT_S, Attached, Roster
from tuned.errors import BadInput
from tuned.machine import paths
from tuned.protocol import Directive, Finding, Pausing, Program, Programs, ProgramsHealth
from tuned.units import counted

_ANSWER_S = 4
"""How long programs are given to confirm a pause."""
_LOOK_S = 0.02
_MOST_NAMED = 5


def _visible(roster: Roster, caller: Caller) -> list[Attached]:
    return [program for program in roster if caller.admin or program.uid == caller.uid]


def _is_paused(roster: Roster, caller: Caller) -> bool:
    return (general := roster.pauses.of(caller.uid)) is not None and general.paused


def _view(roster: Roster, program: Attached, namespace: int) -> Program:
    said, silent_s = program.said, time.monotonic() - program.heard
    calls = said.tuned_calls + said.default_calls
    return Program(
        pid=program.pid_in(namespace),
        uid=program.uid,
        command=said.command,
        state=said.state,
        mode=said.mode,
        threads=said.threads,
        tuned_calls=said.tuned_calls,
        default_calls=said.default_calls,
        hit_rate=said.tuned_calls / calls if calls else None,
        saved_s=said.saved_s,
        last_contact_s=round(silent_s, 2),
        is_silent=silent_s > SILENT_S,
        is_pending=roster.is_pending(program),
        keeps_guarantee=said.keeps_guarantee,
        wrong_outputs=said.wrong_outputs,
        mismatch=said.mismatch,
        warnings=said.warnings,
    )


def _listing(roster: Roster, caller: Caller, some: list[Attached], namespace: int) -> Programs:
    views = sorted((_view(roster, each, namespace) for each in some), key=lambda view: view.pid)
    return Programs(views, _is_paused(roster, caller), roster.is_complete)


def listing(roster: Roster, caller: Caller, namespace: int) -> Programs:
    return _listing(roster, caller, _visible(roster, caller), namespace)


async def _until(condition: Callable[[], bool], at_most_s: float) -> None:
    deadline = time.monotonic() + at_most_s
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(_LOOK_S)


async def _named(roster: Roster, caller: Caller, pids: list[int], namespace: int) -> list[Attached]:
    """Raises BadInput unless each pid is that of one program."""
    by_pid: dict[int, list[Attached]] = defaultdict(list)

    def are_known() -> bool:
        by_pid.clear()
        for program in _visible(roster, caller):
            by_pid[program.pid_in(namespace)].append(program)
        return by_pid.keys() >= set(pids)

    await _until(are_known, GATHERING_S)
    if unknown := sorted(set(pids) - by_pid.keys()):
        raise BadInput(
            f"no program of yours is attached with {_pids(unknown)}, so nothing was changed: "
            "see `gemm-tuned ps`. A pinned program uses no daemon, and is never attached",
            "unknown_program",
        )
    found = []
    for pid in dict.fromkeys(pids):
        near = [each for each in by_pid[pid] if each.said.pid_namespace == namespace]
        if len(matches := near or by_pid[pid]) > 1:
            raise BadInput(
                f"programs in several containers have pid {pid}, so nothing was changed: run "
                "this inside the one that you mean",
                "unknown_program",
            )
        found += matches
    return found


async def direct(roster: Roster, caller: Caller, request: Pausing, paused: bool) -> Programs:
    """Answers with the programs concerned, once they have confirmed or have had their time."""
    named, unsaved = None, None
    if request.pids is None:
        roster.direct_all(caller.uid, Directive(paused, request.force, secrets.token_hex(8)))
        try:
            await roster.pauses.save(caller.uid)
        except OSError as error:
            unsaved = paths.shown(str(error))
        await _until(lambda: roster.is_complete, GATHERING_S)
    else:
        named = await _named(roster, caller, request.pids, request.pid_namespace)
        for program in named:
            roster.direct(program, paused, request.force)

    def concerned() -> list[Attached]:
        if named is None:
            return [program for program in roster if program.uid == caller.uid]
        return [program for program in named if program in roster]

    await _until(lambda: not any(map(roster.is_pending, concerned())), _ANSWER_S)
    answer = _listing(roster, caller, concerned(), request.pid_namespace)
    answer.unsaved = unsaved
    return answer


def _pids(pids: list[int]) -> str:
    more = f" and {len(pids) - _MOST_NAMED} more" if len(pids) > _MOST_NAMED else ""
    return f"pid{'s' * (len(pids) > 1)} {', '.join(map(str, pids[:_MOST_NAMED]))}{more}"


def health_of_programs(roster: Roster, caller: Caller) -> tuple[ProgramsHealth, list[Finding]]:
    """One finding for each cause, however many programs it concerns."""
    visible, findings = _visible(roster, caller), []
    by_cause: dict[Cause, list[Attached]] = defaultdict(list)
    for program in visible:
        if program.cause:
            by_cause[program.cause].append(program)
    for cause, some in by_cause.items():
        findings.append(
            Finding(
                cause.kind,
                f"no gain for {counted(len(some), 'program')}: {cause.why}",
                cause.severity,
                cause.remedy,
                evidence=_pids(sorted(each.seen_pid or each.said.pid for each in some)),
                since=min(each.cause_since for each in some),
            )
        )
    paused = sum(program.said.state == "paused" for program in visible)
    return ProgramsHealth(len(visible), paused, _is_paused(roster, caller)), findings
