"""What the suite asks of the hook: its overloads, its counts, and which calls reach it."""

import contextlib
from collections import Counter

import torch
from torch._C import DispatchKey

from tuned.hook.binary import build, library
from tuned.hook.statistics import REASONS
from tuned.native.bridge import _native

OVERLOADS = library.overloads(build.load())


def operator_of(overload):
    name, _, form = overload.partition(".")
    return getattr(getattr(torch.ops.aten, name), form or "default")


def bypassed():
    """The calls that the hook has left to PyTorch, by the reason."""
    return Counter(dict(zip(REASONS, _native.bypass_counts(), strict=True)))


@contextlib.contextmanager
def watching(around):
    """Each call of a hooked overload runs inside `around(overload, args, kwargs)`.

    This sits at BackendSelect, the last key before the hook's. So unlike a dispatch mode it sees
    the calls that other kernels, TorchScript and compiled code make. It sends them through Python,
    so no run that is compared with stock is watched.
    """
    below = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)

    def watcher_of(overload):
        def watcher(keys, *args, **kwargs):
            with around(overload, args, kwargs):
                return operator_of(overload).redispatch(keys & below, *args, **kwargs)

        return watcher

    with torch.library._scoped_library("aten", "IMPL") as kernels:
        for overload in OVERLOADS:
            kernels.impl(overload, watcher_of(overload), "BackendSelect", with_keyset=True)
        yield
