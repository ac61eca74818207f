"""`python -m tuned.hook.binary.probe LIBRARY LEFT_OUT...` prints a `Step` on each line."""

import ctypes
import resource
import sys

import msgspec
import torch

from tuned.hook.binary import library
from tuned.hook.binary.probe import Step
from tuned.hook.binary.probe.outcomes import Outcome, outcome_of
from tuned.hook.binary.probe.samples import Sample, samples_for
from tuned.hook.rules.table import miss_of, table, tallies
from tuned.native.bridge import _native, native_of
from tuned.protocol import Rule

_MOST_PROCESSOR_S = 120


def _say(overload: str, difference: str | None = None) -> None:
    print(f"\n{msgspec.json.encode(Step(overload, difference)).decode()}", flush=True)


def _give_every_shape_a_winner() -> None:
    rules = []
    for tally in (tally for tally in tallies() if tally.untuned):
        miss = miss_of(tally)
        for name in _native.candidate_names(native_of(miss.problem), 1, [], [])[:1]:
            bucket = miss.bucket
            rules.append(Rule(str(tally.id), miss.problem, miss.mode, name, 2, bucket, bucket))
    table.update(rules, {}, reset=False)
    table.apply()


def _difference(samples: list[Sample], stock: list[Outcome]) -> str | None:
    for sample in samples:
        outcome_of(sample)
    _give_every_shape_a_winner()
    before, _ = _native.totals()
    for sample, expected in zip(samples, stock, strict=True):
        if difference := outcome_of(sample).difference_from(expected):
            return difference
    return None if _native.totals()[0] > before else "no sample reached our kernel"


def _limit(kind: int, soft: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard))


def main(path: str, left_out: list[str]) -> None:
    _limit(resource.RLIMIT_CPU, _MOST_PROCESSOR_S)
    _limit(resource.RLIMIT_CORE, 0)
    torch.set_num_threads(1)
    torch.set_warn_always(True)
    hook = ctypes.CDLL(path)
    library.leave_out(hook, left_out)
    cases = {}
    for name in library.overloads(hook):  # before the hook is installed, so that it is truly stock
        _say(name)
        samples = samples_for(name)
        cases[name] = samples, [outcome_of(sample) for sample in samples]
    library.activate(hook, _native.router_api(False))
    for name, (samples, stock) in cases.items():
        _say(name)
        _say(name, _difference(samples, stock))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
