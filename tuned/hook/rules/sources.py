"""Where one device's misses come from, and where its winners go."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch

from tuned import life
from tuned.hook.rules.table import CPU, miss_of, table, tallies
from tuned.hook.saving import ledger
from tuned.native import gpus
from tuned.native.bridge import _native, cpu_environment, native_span
from tuned.protocol import Miss, Rule, Use
from tuned.results import Environment, Span


class Source(ABC):
    device = "cpu"
    uuid = ""
    environment: Environment

    @abstractmethod
    def untuned(self) -> list[int]:
        """The shapes that have no rule, costliest first."""

    @abstractmethod
    def miss(self, shape: int) -> Miss | None:
        """For a shape that `untuned` has just listed. None if its counts were reset meanwhile."""

    def uses(self) -> dict[int, Use]:
        """For each shape, since the process began."""
        return {}

    @abstractmethod
    def update(self, rules: list[Rule], libraries: dict[str, str], reset: bool) -> None: ...

    @abstractmethod
    def apply(self) -> None: ...

    def provisional(self) -> list[Rule]:
        """The rules in use whose results were measured on a busy device."""
        return []


class Hooked(Source):
    """A device whose calls pass through the hook."""

    def __init__(self, gpu: int = CPU) -> None:
        self._gpu = gpu
        self._workspaces: gpus.Workspaces | None = None
        if gpu == CPU:
            self.environment = cpu_environment()
        else:
            self.device, self.uuid = "cuda", gpus.facts_of(gpu).uuid
            self.environment = gpus.environment_of(gpu)

    def _tallies(self) -> Iterator[_native.Tally]:
        return (tally for tally in tallies() if tally.mode.gpu == self._gpu)

    def _notice_workspace(self) -> None:
        """Unlike the other settings, the hook cannot see these."""
        if self._gpu != CPU:
            with torch.cuda.device(self._gpu):
                self._workspaces = gpus.workspaces()
            table.use_workspaces(self._gpu, self._workspaces)

    def untuned(self) -> list[int]:
        self._notice_workspace()
        return self.without_rules()

    def without_rules(self) -> list[int]:
        """As `untuned`, without touching a GPU, which a forked child must not."""
        return _native.untuned_shapes(self._gpu)

    def miss(self, shape: int) -> Miss | None:
        return next((miss_of(tally, self._workspaces) for tally in _native.tallies(shape, 1)), None)

    def uses(self) -> dict[int, Use]:
        share = ledger.saving().share_kept
        return {
            tally.id: Use(
                key=tally.key,
                calls=tally.tuned_calls,
                saved_s=max(share * (tally.least_saved_seconds or 0), 0),
            )
            for tally in self._tallies()
            if tally.tuned_calls
        }

    def update(self, rules: list[Rule], libraries: dict[str, str], reset: bool) -> None:
        self._notice_workspace()
        table.update(rules, libraries, reset, self._gpu)

    def apply(self) -> None:
        table.apply()

    def in_use(self) -> list[Rule]:
        keys = {tally.key for tally in self._tallies()}
        return [rule for rule in table.rules_for(self._gpu) if rule.key in keys]

    def provisional(self) -> list[Rule]:
        on_cpu = self._gpu == CPU
        seen = {(*t.low, *t.high, t.mode.threads * on_cpu) for t in self._tallies()}

        def is_in_use(rule: Rule) -> bool:
            span = rule.bucket or (None if on_cpu else Span(rule.problem.sizes, rule.problem.sizes))
            axes = native_span(rule.problem, span) if span else None
            return axes is not None and (*axes.low, *axes.high, rule.mode.threads) in seen

        return [r for r in table.rules_for(self._gpu) if not life.is_final(r) and is_in_use(r)]


def gpus_in_use() -> list[int]:
    """Those that the program has opened. Asking starts nothing, and opens no other."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return []
    is_open = torch._C._cuda_hasPrimaryContext  # type: ignore[attr-defined]
    return list(filter(is_open, range(torch.cuda.device_count())))
