"""Keeping kernels still where PyTorch computes something twice and needs the same bits.

torch.utils.checkpoint recomputes with the kernels of its forward pass. A winner that arrived in
between would change the bits, and with them a gradient, or which experts a token goes to. torch
carries the random state and autocast across in the same way, but offers no place to add to that. So
this wraps what `checkpoint` looks up at each call, even if it was imported earlier.
"""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch.utils.checkpoint

from tuned.native.bridge import _native

_GENERATORS = (  # torch 2.14's, and that of earlier versions
    "_checkpoint_without_reentrant_generator_impl",
    "_checkpoint_without_reentrant_generator",
)
_CHECKS = {"torch.jit._trace": "_check_trace", "torch.autograd.gradcheck": "_gradcheck_helper"}
"""These compare two runs, and would report a change of kernel as a fault of the user's."""


@contextlib.contextmanager
def _rules_as_of(generation: int) -> Iterator[None]:
    before = _native.use_generation(generation)
    try:
        yield
    finally:
        _native.use_generation(before)


def _with_todays_rules(function: Callable[..., Any]) -> Callable[..., Any]:
    generation = _native.generation()

    def run(*arguments: Any, **options: Any) -> Any:
        with _rules_as_of(generation):
            return function(*arguments, **options)

    return run


@contextlib.contextmanager
def _with_steady_kernels() -> Iterator[None]:
    before = _native.pause_trials(True)
    try:
        with _rules_as_of(_native.generation()):
            yield
    finally:
        _native.pause_trials(before)


def install() -> None:
    for home, check in _CHECKS.items():
        if function := getattr(sys.modules.get(home), check, None):
            setattr(sys.modules[home], check, _with_steady_kernels()(function))

    module: Any = torch.utils.checkpoint
    reentrant = module.CheckpointFunction

    def apply(cls: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        return super(reentrant, cls).apply(_with_todays_rules(function), *arguments)

    reentrant.apply = classmethod(apply)
    if name := next((name for name in _GENERATORS if hasattr(module, name)), None):
        stock = getattr(module, name)

        # The forward pass runs while this is suspended, and `function` is kept for later.
        def generator(function: Any, *arguments: Any, **options: Any) -> Generator[Any, Any, None]:
            with _rules_as_of(_native.generation()):
                yield from stock(_with_todays_rules(function), *arguments, **options)

        setattr(module, name, generator)
