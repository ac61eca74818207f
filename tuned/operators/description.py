"""What every operator must say about its problems."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import msgspec

from tuned.errors import BadInput
from tuned.operators.views import Ends, Sizes, View

if TYPE_CHECKING:
    from torch import Tensor

    from tuned.problem import Problem

Spelling = Literal["switch", "size", "pair", "word", "layout"]
"""What follows an option's name in a problem's words: nothing, 9, 3x1, keys, or maybe input."""
Call = Callable[[int], object]
"""Stock PyTorch's, on one copy of the operands."""
Wrap = Callable[..., Sequence["Tensor"]]
"""From an operand's place, shape, strides and maybe dtype, to a tensor for each of its copies."""


def assign(problem: Problem, **fields: object) -> None:
    """While it is being made."""
    for name, value in fields.items():
        msgspec.structs.force_setattr(problem, name, value)


def _written(value: object, how: Spelling) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value if len(set(value)) > 1 else value[:1]))
    return str(value) if value is not True else "both" if how == "layout" else ""


class Operator(ABC):
    name: str
    """As a message calls it."""
    package: str
    """Its home, where `native` converts its problems and `stock` has PyTorch's call."""
    axes: tuple[str, ...] = Sizes._fields
    """The fields of a Problem that are its axes, in the order of the native problem's."""
    exact_sizes: tuple[str, ...] = ()
    """Those that no bucket rounds."""
    options: tuple[str, ...]
    """The optional fields of a Problem that it takes. Stored keys depend on their order."""
    owner: str
    """What a message says that they are for."""
    spellings: ClassVar[dict[str, Spelling]] = {}
    """Of those that its name and the commands write by their own names."""
    telltales: ClassVar[dict[str, str]] = {}
    """By op, a pattern for words that only a problem of that op has."""
    aliases: ClassVar[dict[str, str]] = {}
    """Other programs' names for its ops."""
    runs_on_gpus = True

    @abstractmethod
    def normalise(self, problem: Problem) -> None:
        """Gives each option its one spelling. Raises BadInput."""

    def identity(self, problem: Problem) -> str:
        """The same for two problems of the same memory and arithmetic. Stored keys depend on it."""
        options = [getattr(problem, name) or None for name in self.options]
        return msgspec.json.encode([problem.op, problem.dtype, problem.sizes, options]).decode()

    @abstractmethod
    def family(self, problem: Problem) -> tuple[object, ...]:
        """The same for problems that may well share a winner, if their rows are about as many."""

    @abstractmethod
    def stock(self, problem: Problem) -> str:
        """PyTorch's operator for it."""

    @abstractmethod
    def flops(self, problem: Problem) -> int: ...

    @abstractmethod
    def nbytes(self, problem: Problem) -> int:
        """The operands' extents together."""

    @abstractmethod
    def reference_bytes(self, problem: Problem, is_whole: bool) -> int:
        """What checking it takes besides: every output worked out, or else projections of them."""

    def share_of_pace(self, problem: Problem) -> float:
        """How fast our CPU kernels do its operations at best, beside a multiply's. 0 if unknown."""
        return 1

    def views(self, problem: Problem) -> tuple[View, View, View]:
        raise BadInput(f"it is {self.name}, and no single matrix multiply")

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        return msgspec.structs.replace(problem, **sizes._asdict())

    def edge(self, problem: Problem, sizes: Sizes, keep_strides: bool, is_high: bool) -> Problem:
        """The problem at one end of its bucket."""
        return self.resized(problem, sizes, keep_strides)

    def keeps_strides(self, problem: Problem, low: Sizes, high: Sizes) -> bool:
        """Whether the problem's strides can serve all of these sizes."""
        return False

    def is_routed(self, problem: Problem) -> bool:
        """Whether the hook looks such a call up at all."""
        return True

    @abstractmethod
    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        """For each of the sizes, as the native half rounds them. None if it is matched exactly."""

    def notes(self, problem: Problem) -> list[str]:
        """What its name says after its op and its sizes."""
        usual = {
            problem.dtype: True,
            f"batch {problem.batch}": problem.batch != 1,
            "bias": problem.bias,
        }
        own = [f"{name} {value}".strip() for name, value in self.settings(problem).items()]
        return [note for note, applies in usual.items() if applies] + own

    def settings(self, problem: Problem) -> dict[str, str]:
        """Its own options as they are written. A switch has an empty value."""
        given = ((name, how, getattr(problem, name)) for name, how in self.spellings.items())
        return {name: _written(value, how) for name, how, value in given if value}

    @abstractmethod
    def variants(self, problem: Problem) -> Iterator[Problem]:
        """What it turns into when an option is left out, or given by mistake."""
