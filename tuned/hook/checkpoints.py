"""Making torch.utils.checkpoint recompute with the kernels of its forward pass.

A winner that arrived in between would change the bits, and with them a gradient, or which experts a
token goes to. torch carries the random state and autocast across in the same way, but offers no
place to add to that. So this wraps what `checkpoint` looks up at each call, which also reaches a
`checkpoint` that was imported earlier.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch.utils.checkpoint

from tuned.native.bridge import _native

_GENERATORS = (  # torch 2.14's, and that of earlier versions
    "_checkpoint_without_reentrant_generator_impl",
    "_checkpoint_without_reentrant_generator",
)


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


def install() -> None:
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
