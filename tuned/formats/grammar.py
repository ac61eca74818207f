"""What the grammars share: the command line's defaults, and BLAS's column-major terms."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tuned.errors import BadInput
from tuned.problem import Problem, View

LineReader = Callable[[str], Problem | None]
"""Gives None for a line that names no problem, and raises BadInput for a bad one."""


class Defaults(NamedTuple):
    op: Literal["linear", "mm"] = "linear"
    dtype: str = "float32"
    batch: int = 1
    bias: bool = False

    def problem(self, m: int, n: int, k: int) -> Problem:
        return Problem(self.op, m, n, k, self.dtype, self.batch, self.bias)


class Blas(NamedTuple):
    """C[m,n] = op(A)[m,k] @ op(B)[k,n], column-major. PyTorch's left operand is B, its right one
    is A, and its rows are n. None is a leading dimension or batch stride that was not given."""

    transposed: tuple[bool, bool]
    m: int
    n: int
    k: int
    batch: int = 1
    lds: tuple[int | None, ...] = (None, None, None)
    strides: tuple[int | None, ...] = (None, None, None)

    def problem(self, dtype: str, **more: object) -> Problem:
        batch, m, n, k = self.batch, self.m, self.n, self.k
        shapes = ((batch, k, m), (batch, n, k), (batch, n, m))
        right, left, out = map(
            _view, "abc", shapes, (*self.transposed, False), self.lds, self.strides
        )
        op = "linear" if self.transposed[0] else "mm"
        held = (left, right.transposed if self.transposed[0] else right, out)
        # Strides that no address depends on are kept too, so that the key can be written back.
        strides = {
            name: view.strides[batch == 1 :]
            for name, view in zip(("a_strides", "b_strides", "out_strides"), held, strict=True)
            if view.strides[batch == 1 :] != View.compact(view.shape).strides[batch == 1 :]
        }
        return Problem(op, n, m, k, dtype, batch, **strides, **more)  # type: ignore[arg-type]

    @classmethod
    def of(cls, problem: Problem) -> "Blas":
        """Raises BadInput for a view that BLAS cannot describe."""
        left, right, out = problem.views
        right_t, lda = _leading(right, problem.op == "linear")
        left_t, ldb = _leading(left, left.strides[2] != 1 or left.strides[1] == 1 < problem.k)
        out_t, ldc = _leading(out, False)
        if out_t:
            raise BadInput("its output is not by rows")
        sizes = (problem.n, problem.m, problem.k, problem.batch)
        strides = tuple(view.strides[0] for view in (right, left, out))
        return cls((right_t, left_t), *sizes, (lda, ldb, ldc), strides)


def _view(
    name: str, shape: tuple[int, int, int], transposed: bool, ld: int | None, stride: int | None
) -> View:
    batch, rows, cols = shape
    lines, length = (cols, rows) if transposed else (rows, cols)
    ld = length if ld is None else ld
    if ld < length and lines > 1:
        raise BadInput(f"ld{name} is {ld}, which is less than the {length} elements it must span")
    if stride is None:
        # The most compact layout: side by side within a line if the matrices fit, else stacked.
        side_by_side = lines == 1 or ld >= batch * length
        stride = length if side_by_side else ld * lines
    return View(shape, (stride, 1, ld) if transposed else (stride, ld, 1))


def _leading(view: View, prefer_transposed: bool) -> tuple[bool, int]:
    for transposed in (prefer_transposed, not prefer_transposed):
        (_, lines, length), (_, ld, step) = view.transposed if transposed else view
        if (step == 1 or length == 1) and (ld >= length or lines == 1):
            return transposed, ld
    raise BadInput("an operand is neither by rows nor by columns")
