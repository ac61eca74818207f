"""What the grammars share: walking lines, the command's defaults, and BLAS's column-major terms."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tuned.buckets import Range
from tuned.errors import BadInput
from tuned.problem import Gradient, Mask, Op, Problem, View, Weights

LineReader = Callable[[str], Problem | Range | None]
"""Gives None for a line that names no problem, and raises BadInput for a bad one."""

Findings = Iterator[tuple[int, Problem | Range | BadInput]]
"""Each problem of a file, or what is wrong in its place, after the number of its line."""

MAX_LINE = 10_000
# Not a spreadsheet's error, such as #REF!, nor the ### of a column that was too narrow.
_COMMENT = re.compile(r'[ "]*(sep=|```|#(?!N/A|[A-Z/0]+[!?]|#+"?[,;\t]))')


def is_blank(line: str) -> bool:
    """A comment, Markdown's fence, or nothing but what a spreadsheet saves for an empty row."""
    return not line.strip(' \t,;|"\xa0') or _COMMENT.match(line) is not None


def check_length(line: str) -> None:
    if len(line) > MAX_LINE:
        raise BadInput(f"the line is longer than {MAX_LINE} characters")


def by_line(lines: Iterable[tuple[int, str]], read: LineReader) -> Findings:
    for number, line in lines:
        if is_blank(line):
            continue
        try:
            check_length(line)
            if problem := read(line):
                yield number, problem
        except BadInput as error:
            yield number, error


class Defaults(NamedTuple):
    op: Op | None = None
    """None is linear, unless the input shows that it may be something else."""
    dtype: str = "float32"
    batch: int = 1
    bias: bool = False
    heads: int | None = None
    kv_heads: int | None = None
    causal: bool = False
    mask: Mask | None = None
    backward: bool = False
    weights: Weights | None = None
    group_size: int | None = None
    width: int | None = None
    kernel_size: tuple[int, ...] | None = None
    stride: tuple[int, ...] | None = None
    padding: tuple[int, ...] | None = None
    dilation: tuple[int, ...] | None = None
    channels_last: bool | str | None = None
    depth: int | None = None
    groups: int | None = None
    output_padding: tuple[int, ...] | None = None
    gradient: Gradient | None = None

    def fields(self) -> dict[str, Any]:
        """Of a Problem, less those that were not given."""
        given = self._asdict().items()
        return {"op": "linear"} | {
            name: value for name, value in given if value is not None and value is not False
        }

    @property
    def is_linear(self) -> bool:
        return self.op in (None, "linear")

    def check_for_multiplies(self, source: str) -> None:
        """Raises BadInput if these ask for another operator, which that source cannot list."""
        options = [name for name in self.fields() if name not in ("op", "dtype", "batch", "bias")]
        if not self.is_linear and self.op != "mm":
            options.insert(0, f"op {self.op}")
        if options:
            raise BadInput(
                f"{source} lists only whole multiplies, and --{options[0].replace('_', '-')} "
                "cannot change them: tune it without that option"
            )

    def problem(self, m: int, n: int, k: int) -> Problem:
        return Problem(m=m, n=n, k=k, **self.fields())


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
        (right_t, left_t), lds, between = self.transposed, self.lds, self.strides
        # Each tensor as PyTorch holds it: a transposed A is a linear layer's weight, by rows.
        held = {
            "b_strides": _strides(
                "a", batch, *((m, k) if right_t else (k, m)), False, lds[0], between[0]
            ),
            "a_strides": _strides("b", batch, n, k, left_t, lds[1], between[1]),
            "out_strides": _strides("c", batch, n, m, False, lds[2], between[2]),
        }
        strides = {name: given for name, given in held.items() if given}
        op = "linear" if right_t else "mm"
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


def _strides(
    name: str,
    batch: int,
    rows: int,
    cols: int,
    transposed: bool,
    ld: int | None,
    stride: int | None,
) -> tuple[int, ...] | None:
    """None if contiguous. A stride that no address depends on is kept, for writing the key back."""
    lines, length = (cols, rows) if transposed else (rows, cols)
    ld = length if ld is None else ld
    if ld < length and lines > 1:
        raise BadInput(f"ld{name} is {ld}, which is less than the {length} elements it must span")
    if stride is None:
        # The most compact layout: side by side within a line if the matrices fit, else stacked.
        side_by_side = lines == 1 or ld >= batch * length
        stride = length if side_by_side else ld * lines
    strides = ((stride, 1, ld) if transposed else (stride, ld, 1))[batch == 1 :]
    return None if strides == (rows * cols, cols, 1)[batch == 1 :] else strides


def _leading(view: View, prefer_transposed: bool) -> tuple[bool, int]:
    for transposed in (prefer_transposed, not prefer_transposed):
        (_, lines, length), (_, ld, step) = view.transposed if transposed else view
        if (step == 1 or length == 1) and (ld >= length or lines == 1):
            return transposed, ld
    raise BadInput("an operand is neither by rows nor by columns")
