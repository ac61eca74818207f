"""What every operator must say about its problems."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET

from tuned.errors import BadInput

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tuned.operators.views import Ends, Sizes
    from tuned.problem import Problem

# The optional fields of a Problem, by what they are for.
COMMON_OPTIONS = ("bias", "a_strides", "b_strides", "out_strides")
GPU_OPTIONS = ("tf32", "b_dtype", "out_dtype", "scaling", "alignment")
ATTENTION_OPTIONS = ("heads", "kv_heads", "causal", "mask", "backward")
CONV_OPTIONS = ("width", "kernel_size", "stride", "padding", "dilation", "channels_last")
OWNERS = {
    **dict.fromkeys((*COMMON_OPTIONS, *GPU_OPTIONS), "linear and mm"),
    **dict.fromkeys(ATTENTION_OPTIONS, "attention"),
    **dict.fromkeys(CONV_OPTIONS, "conv1d and conv2d"),
    "weights": "linear",
    "group_size": "int4 weights",
}


def assign(problem: Problem, **fields: object) -> None:
    """While it is being made."""
    for name, value in fields.items():
        msgspec.structs.force_setattr(problem, name, value)


class Operator(ABC):
    name: str
    """As a message calls it."""
    options: tuple[str, ...]
    runs_on_gpus = True
    exact_sizes: tuple[str, ...] = ()
    """Those that no bucket rounds."""

    def refuse_other_options(self, problem: Problem) -> None:
        """One that is false says nothing, and is dropped."""
        for name, owner in OWNERS.items():
            if name in self.options or (value := getattr(problem, name)) is UNSET:
                continue
            if value is not False:
                if problem.op in owner.split() or name == "group_size":
                    raise BadInput(f"{self.name} takes no {name}: leave it out")
                raise BadInput(
                    f"{name} is for {owner}, and the op is {problem.op}: "
                    "give that op, or leave it out"
                )
            if name != "bias":
                assign(problem, **{name: UNSET})

    @abstractmethod
    def normalise(self, problem: Problem) -> None:
        """Gives each option its one spelling. Raises BadInput."""

    @abstractmethod
    def identity(self, problem: Problem) -> str:
        """The same for two problems of the same memory and arithmetic. Stored keys depend on it."""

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

    @abstractmethod
    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem: ...

    def edge(self, problem: Problem, sizes: Sizes, keep_strides: bool, is_high: bool) -> Problem:
        """The problem at one end of its bucket."""
        return self.resized(problem, sizes, keep_strides)

    @abstractmethod
    def keeps_strides(self, problem: Problem, low: Sizes, high: Sizes) -> bool:
        """Whether the problem's strides can serve all of these sizes."""

    @abstractmethod
    def is_routed(self, problem: Problem) -> bool:
        """Whether the hook looks such a call up at all."""

    @abstractmethod
    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        """For each of the sizes, as the native half rounds them. None if it is matched exactly."""

    @abstractmethod
    def notes(self, problem: Problem) -> list[str]:
        """What its name says after its op and its sizes."""

    def settings(self, problem: Problem) -> dict[str, str]:
        """Its own options that a command takes with a value, as they are written there."""
        return {}

    @abstractmethod
    def variants(self, problem: Problem) -> Iterator[Problem]:
        """What it turns into when an option is left out, or given by mistake."""
