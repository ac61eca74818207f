"""A record of MKL_VERBOSE, in lower case. It lists a call's Fortran arguments, column-major.

MKL_VERBOSE SGEMM(T,N,72,40,96,0x7ffe4bee93c0,0x558b6664ea80,96,...,72) 1.05ms CNR:OFF

beta appears only as an address, so a log does not show whether PyTorch added a bias.
"""

import re

from tuned.errors import BadInput
from tuned.formats.grammar import Blas, Defaults
from tuned.problem import Problem

_CALL = re.compile(r"mkl_verbose\s+(\w*?)gemm(\w*?)(?:_64)?\((.*)")
_TYPES = {
    "s": ("float32", "float32"),
    "d": ("float64", "float64"),
    "h": ("float16", "float16"),
    "_bf16bf16f32": ("bfloat16", "float32"),
    "_f16f16f32": ("float16", "float32"),
}
_MIXED = re.compile(r"_b?f16b?f16f32")
_ARGUMENTS = {
    "": "transa transb m n k alpha a lda b ldb beta c ldc",
    "_compute": "transa transb m n k a lda b ldb beta c ldc",
    "_batch_strided": "transa transb m n k alpha a lda stridea b ldb strideb beta c ldc stridec "
    "batch",
}


def problem(record: str, defaults: Defaults) -> Problem | None:
    call = _CALL.match(record)
    if call is None or "_pack" in call[2]:
        return None
    types, variant, listed = call.groups()
    routine = f"{types}gemm{variant}".upper()
    if mixed := _MIXED.match(variant):
        types, variant = mixed[0], variant[mixed.end() :]
    if variant == "_batch":
        raise BadInput(f"MKL does not log the sizes of {routine}: use `gemm-tuned run --tune`")
    if types not in _TYPES or variant not in _ARGUMENTS:
        raise BadInput(f"{routine[:40]} is not tuned")

    names = _ARGUMENTS[variant].split()
    inside, closed, _ = listed.replace("(nil)", "*").partition(")")
    values = inside.replace(" ", "").split(",")
    given = dict(zip(names, values, strict=False))
    malformed = BadInput(f"the {routine} call is cut short or malformed")
    if not closed or len(values) != len(names) or not {*values[:2]} <= {*"ntcp"}:
        raise malformed

    def number(name: str) -> int:
        if not re.fullmatch(r"\d{1,19}", given[name]):
            raise malformed
        return int(given[name])

    # "p" is an operand that was packed beforehand, from a layout that this call does not show.
    transa, transb = values[:2]
    packed = {"a": transa == "p", "b": transb == "p", "c": False}
    blas = Blas(
        (defaults.is_linear if packed["a"] else transa != "n", transb in "tc"),
        *(number("m"), number("n"), number("k"), number("batch") if "batch" in given else 1),
        tuple(None if packed[name] else number(f"ld{name}") for name in "abc"),
        tuple(number(f"stride{name}") if "batch" in given else None for name in "abc"),
    )
    dtype, out_dtype = _TYPES[types]
    return blas.problem(dtype, out_dtype=out_dtype, bias=defaults.bias)
