"""The operand columns of the CUTLASS profiler's tables: D[m,n] = A[m,k] @ B[k,n] + C[m,n].

Each holds a type and a layout, as in `f16:column`. PyTorch's outputs are by rows, so one by columns
is read as the transposed multiply, which is the same work on the same memory.
"""

import re
from typing import Any, NamedTuple

from tuned.errors import BadInput
from tuned.formats import cells
from tuned.problem import Problem, View

_BY_COLUMNS = {"row": False, "t": False, "column": True, "col": True, "n": True, "": None}
_ROUNDS_TO_16_BITS = re.compile(r"_s\d+b?f16gemm")


class Operand(NamedTuple):
    dtype: str
    by_columns: bool | None


def operand(name: str, text: str) -> Operand | None:
    """None for a cell that describes no operand."""
    dtype, _, layout = (part.strip() for part in text.lower().partition(":"))
    if dtype.isdigit() or dtype == "void":
        return None
    if not cells.names_a_type(dtype) and not _BY_COLUMNS.get(layout) and layout != "row":
        return None
    if layout not in _BY_COLUMNS:
        raise BadInput(f"{name} has the layout {layout[:40]!r}: only row and column are tuned")
    return Operand(cells.dtype(name, re.sub(r"^fe(?=\d)", "e", dtype)), _BY_COLUMNS[layout])


def problem(given: dict[str, Any], fields: dict[str, Any], usual: dict[str, Any]) -> Problem:
    """`given` is all that the row says, and `fields` the part of it that a Problem takes."""
    if "a" not in given or "b" not in given:
        missing = "B" if "a" in given else "A"
        raise BadInput(f"{missing} is no type and layout: give both A and B, like f16:row")
    a, b, out = given["a"], given["b"], given.get("d") or given.get("c")
    more = usual | fields
    m, n, k, batch, op = (more.pop(name) for name in ("m", "n", "k", "batch", "op"))
    if op not in ("linear", "mm"):
        raise BadInput(f"columns A and B describe a multiply, and the op is {op}: remove one")
    left = View.compact((batch, m, k), bool(a.by_columns))
    right = View.compact((batch, k, n), op == "linear" if b.by_columns is None else b.by_columns)
    if out and out.by_columns:
        a, b, left, right, m, n = b, a, right.transposed, left.transposed, n, m

    types = {"dtype": a.dtype, "b_dtype": b.dtype} | ({"out_dtype": out.dtype} if out else {})
    if a.dtype == "float32" and "tensorop" in given.get("unit", ""):
        if _ROUNDS_TO_16_BITS.search(given.get("operation", "")):
            raise BadInput("its kernel rounds float32 to 16 bits, which is not tuned")
        more["tf32"] = True
    for name, dtype in types.items():
        if fields.get(name, dtype) != dtype:
            raise BadInput(f"{name} is {fields[name]}, and the operand is {dtype}: remove one")
        more[name] = dtype.replace("tf32", "float32") if name != "dtype" else dtype
    if strides := [name for name in fields if name.endswith("strides")]:
        raise BadInput(f"it has both {strides[0]} and operand columns: remove one")
    return Problem.of_views(left, right, View.compact((batch, m, n)), **more)
