"""A record of ONEDNN_VERBOSE (once DNNL_VERBOSE), in lower case. oneDNN is row-major, as we are.

onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:jit,undef,TENSORS,ATTRIBUTES,,4x768:768x3072,0.2

The fields before `exec` and after the attributes come and go between versions, so each part is
found by its look. A tensor is `wei:bf16::blocked:ba::f0`: its role, its type, its dimensions from
the outermost in memory, and before the flags its strides, if it has gaps.
"""

import math
import re
from typing import NamedTuple

from tuned.errors import BadInput
from tuned.formats.grammar import Defaults
from tuned.problem import Problem, View

_MULTIPLY = re.compile(r",exec(?::\w+)?,(?:[cg]pu[:\d]*,)?(matmul|inner_product|gemm_api)(?:,|$)")
_TENSOR = re.compile(r"(?:diff_)?(src|wei|bia|dst)[_:](\w+):\w*:(\w*):(\w*)(?::([\dx]*):)?(\S*)")
_DIMENSIONS = r"\d{1,19}(?:x\d{1,19}){1,11}"
_MATMUL = re.compile(rf"({_DIMENSIONS}):({_DIMENSIONS})(?::{_DIMENSIONS})?")
_OLD_MATMUL = re.compile(r"(?:b(\d{1,19}))?m(\d{1,19})n(\d{1,19})k(\d{1,19})")
_INNER_PRODUCT = re.compile(r"mb(\d{1,19})_?ic(\d{1,19})((?:_?i[dhw]\d{1,19}){0,3})_?oc(\d{1,19})")
_SUM = re.compile(r"(attr-)?post[-_]ops:sum(:[-+.\de]+)?")
# One scale for a whole tensor is alpha.
_SAME_PROBLEM = re.compile(
    r"(attr-)?(scratchpad(_mode)?:\w+|deterministic:\w+|fpmath(_mode)?:strict"
    r"|oscale:(0|common)(:\S+)?|scales:(\+?\w+:0(:\w+)?)+)|runtime_dims_masks:\S+"
)
_TYPES = {"f8_e4m3": "e4m3", "f8_e5m2": "e5m2", "s8": "int8", "u8": "uint8", "s32": "int32"}
_MALFORMED = "the line is cut short or malformed"


class _Tensor(NamedTuple):
    dtype: str
    kind: str
    order: str
    strides: str
    flags: str

    def steps(self, sizes: list[int], otherwise: str) -> list[int]:
        """Its strides. oneDNN's own tiled layouts do not show the tensor that they were made of."""
        plain = self.order.isalpha() and len(self.order) == len(sizes)
        if plain and self.strides:
            if not re.fullmatch("x".join([r"\d{1,19}"] * len(sizes)), self.strides):
                raise BadInput(_MALFORMED)
            return _numbers(self.strides)
        order = [ord(letter) - ord("a") for letter in (self.order if plain else otherwise)]
        if sorted(order) != list(range(len(sizes))):
            raise BadInput(_MALFORMED)
        return [
            math.prod(sizes[inner] for inner in order[order.index(axis) + 1 :])
            for axis in range(len(sizes))
        ]


def problem(record: str, defaults: Defaults) -> Problem | None:
    if (multiply := _MULTIPLY.search(record)) is None:
        return None
    fields = record[multiply.end() :].split(",")
    if len(fields) < 4:
        raise BadInput(_MALFORMED)
    _, direction, described, *attributes, sizes = fields
    tensors = {
        role: _Tensor(_TYPES.get(dtype, dtype), *rest)
        for role, dtype, *rest in _TENSOR.findall(described)
        if dtype != "undef"
    }
    if not {"src", "wei", "dst"} <= tensors.keys():
        raise BadInput("its tensors are cut short, or are described as before oneDNN 1.0")
    if any(tensor.kind == "sparse" for tensor in tensors.values()):
        raise BadInput("sparse multiplies are not tuned")
    more, leading = _attributes(" ".join(attributes).split())

    roles, has_bias = ("src", "wei", "dst"), "bia" in tensors
    if multiply[1] != "inner_product":
        a, b, out = _matmul(sizes, tensors, leading, defaults)
        # The mask has a bit for each dimension that the bias varies along. The last is n.
        mask = re.search(r"mask(\d{1,9})", tensors["bia"].flags) if has_bias else None
        if mask and out.shape[2] > 1 and not int(mask[1]) >> (len(tensors["bia"].order) - 1):
            raise BadInput("a bias that does not run along the output's rows is not tuned")
    else:
        a, b, out = _inner_product(sizes, tensors)
        if direction == "backward_data":
            a, b, out, roles, has_bias = out, b.transposed, a, ("dst", "wei", "src"), False
        elif direction == "backward_weights":
            a, b, out = out.transposed, a, b.transposed
            roles, has_bias = ("dst", "src", "wei"), False
    if has_bias:
        more["bias"] = True
    dtype, b_dtype, out_dtype = (tensors[role].dtype for role in roles)
    if dtype != "f32":
        more.pop("tf32", None)
    return Problem.of_views(a, b, out, dtype, b_dtype=b_dtype, out_dtype=out_dtype, **more)


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _attributes(words: list[str]) -> tuple[dict[str, object], dict[str, int]]:
    """What they add to the problem, and the leading dimensions that `gemm_api` lists among them."""
    more: dict[str, object] = {}
    leading = {}
    for word in words:
        if _SUM.fullmatch(word):  # PyTorch copies a bias into the output, and has it added to
            more["bias"] = True
        elif word == "attr-fpmath:tf32":
            more["tf32"] = True
        elif given := re.fullmatch(r"ld([ab]):(\d{1,19})", word):
            leading["src" if given[1] == "a" else "wei"] = int(given[2])
        elif not _SAME_PROBLEM.fullmatch(word):
            raise BadInput(f"a multiply with {word[:80]} is not tuned")
    return more, leading


def _inner_product(sizes: str, tensors: dict[str, _Tensor]) -> list[View]:
    if (given := _INNER_PRODUCT.fullmatch(sizes)) is None:
        raise BadInput(_MALFORMED)
    m, n, k = int(given[1]), int(given[4]), int(given[2]) * math.prod(_numbers(given[3]))
    x, w, out = (
        _view(shape, tensors[role].steps(shape, "ab"), [])
        for role, shape in (("src", [m, k]), ("wei", [n, k]), ("dst", [m, n]))
    )
    return [x, w.transposed, out]


def _matmul(
    sizes: str, tensors: dict[str, _Tensor], leading: dict[str, int], defaults: Defaults
) -> list[View]:
    if given := _MATMUL.fullmatch(sizes):
        left, right = _numbers(given[1]), _numbers(given[2])
    elif given := _OLD_MATMUL.fullmatch(sizes):
        *outer, m, n, k = _numbers(sizes)
        left, right = [*outer, m, k], [*outer, k, n]
    else:
        raise BadInput(_MALFORMED)
    batches = [max(pair) for pair in zip(left[:-2], right[:-2], strict=False)]
    if len(left) != len(right) or left[-1] != right[-2]:
        raise BadInput(_MALFORMED)

    by_rows = "abcdefghijkl"[: len(left)]
    by_columns = by_rows[:-2] + by_rows[-1] + by_rows[-2]
    views = []
    for role, shape in ("src", left), ("wei", right), ("dst", [*batches, left[-2], right[-1]]):
        is_weight = role == "wei" and defaults.is_linear
        steps = tensors[role].steps(shape, by_columns if is_weight else by_rows)
        if role in leading:
            steps = [leading[role], 1] if tensors[role].order == "ab" else [1, leading[role]]
        views.append(_view(shape, steps, batches))
    return views


def _view(sizes: list[int], steps: list[int], batches: list[int]) -> View:
    """With the batch dimensions as one. Along one of size 1, a tensor is broadcast."""
    between, count = 0, 1
    for batch, size, step in reversed(list(zip(batches, sizes, steps, strict=False))):
        step = step if size > 1 else 0
        if size not in (1, batch):
            raise BadInput(_MALFORMED)
        if count == 1:
            between = step
        elif batch > 1 and step != between * count:
            raise BadInput("batch dimensions that one stride cannot describe are not tuned")
        count *= batch
    return View((count, sizes[-2], sizes[-1]), (between, steps[-2], steps[-1]))
