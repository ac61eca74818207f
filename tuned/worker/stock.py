"""Stock PyTorch on the CPU: the operator that a program's call would reach, run on the native
tuner's own operands."""

import ctypes
from collections.abc import Sequence

import torch

from tuned.native.bridge import PACKAGES, _native, modules_named
from tuned.operators.description import Call

_BY_PACKAGE = modules_named("stock")


class Stock:
    set_threads = staticmethod(torch.set_num_threads)

    @staticmethod
    def bind(problem: _native.Problem, copies: int, stride: int) -> tuple[Call, Call]:
        """The call, and its overhead alone."""
        usual = getattr(torch, problem.dtype.name)

        def wrap(
            operand: int, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype = usual
        ) -> Sequence[torch.Tensor]:
            extent = problem.extents[operand]
            if extent == 0:
                return (torch.empty(shape, dtype=dtype),) * copies
            step = 0 if problem.are_outputs[operand] else stride
            memory = ctypes.c_char * ((copies - 1) * step + extent)
            flat = torch.frombuffer(memory.from_address(problem.addresses[operand]), dtype=dtype)
            return flat.as_strided((copies, *shape), (step // dtype.itemsize, *strides)).unbind()

        calls: tuple[Call, Call] = _BY_PACKAGE[PACKAGES[type(problem)]].calls_of(problem, wrap)
        return calls
