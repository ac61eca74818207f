"""hipblaslt-bench and rocblas-bench command lines, as those libraries log them."""

import re

from tuned.errors import BadInput
from tuned.formats.grammar import Blas, Defaults, LineReader
from tuned.problem import Problem

_COMMAND = re.compile(r"\b(hipblaslt|rocblas)-bench\s+(?=-)")
_OPTION = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?")
_ALIASES = {
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "transposea": "transa",
    "transposeb": "transb",
    "precision": "r",
    "function": "f",
}
_TYPES = {
    **dict.fromkeys(("s", "f32_r"), "float32"),
    **dict.fromkeys(("d", "f64_r"), "float64"),
    **dict.fromkeys(("h", "f16_r"), "float16"),
    "bf16_r": "bfloat16",
    "f8_r": "float8_e4m3fn",
    "bf8_r": "float8_e5m2",
    "f8_fnuz_r": "float8_e4m3fnuz",
    "bf8_fnuz_r": "float8_e5m2fnuz",
}
_GEMMS = re.compile(r"matmul|gemm(_strided_batched|_batched)?(_ex)?")


def reader(line: str, defaults: Defaults) -> LineReader | None:
    return _read if _COMMAND.search(line.lower()) else None


def _read(line: str) -> Problem:
    line = line.lower().strip('" ')
    if (command := _COMMAND.search(line)) is None:
        raise BadInput(f"{line[:60]!r} is not a hipblaslt-bench or rocblas-bench command")
    options = {_ALIASES.get(k, k): v for k, v in _OPTION.findall(line, command.end())}
    function = options.get("f", "matmul" if command[1] == "hipblaslt" else "gemm")
    if not _GEMMS.fullmatch(function) or "grouped_gemm" in options:
        raise BadInput(f"{'grouped GEMM' if 'grouped_gemm' in options else function} is not tuned")

    def number(name: str) -> int | None:
        if name in options and not re.fullmatch(r"\d{1,19}", options[name]):
            raise BadInput(f"{name} is {options[name]!r}, which is not a whole number")
        return int(options[name]) if name in options else None

    def dtype(name: str) -> str:
        given = options.get(name, options.get("r", "f16_r" if command[1] == "hipblaslt" else "s"))
        if given not in _TYPES:
            raise BadInput(f"the type {given} is not supported")
        return _TYPES[given]

    m, n, k = map(number, "mnk")
    if m is None or n is None or k is None:
        raise BadInput("it does not give all of -m, -n and -k")
    transposes = [options.get(name, "n") for name in ("transa", "transb")]
    if not set(transposes) <= set("ntc"):
        raise BadInput(f"the transposes {transposes} must each be N or T")
    batch, out = number("batch_count"), "d" if "ldd" in options else "c"
    blas = Blas(
        (transposes[0] != "n", transposes[1] != "n"),
        *(m, n, k, 1 if batch is None else batch),
        tuple(number(f"ld{name}") or None for name in ("a", "b", out)),
        (number("stride_a"), number("stride_b"), number(f"stride_{out}") or None),
    )
    more: dict[str, object] = {"bias": "bias_vector" in options, "b_dtype": dtype("a_type")}
    more["out_dtype"] = dtype("d_type" if "d_type" in options else "c_type")
    if "2" in (options.get("scalea"), options.get("scaleb")):
        more["scaling"] = "row"
    tf32 = "xf32" in options.get("compute_type", "") or options.get("math_mode") == "1"
    left = dtype("b_type")
    return blas.problem(left, tf32=tf32 and left == "float32", **more)
