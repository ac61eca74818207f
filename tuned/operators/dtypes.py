"""The element types, by torch's names and by the usual short ones."""

from tuned.errors import BadInput

FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
FLOATS = ("float32", "bfloat16", "float16", "float64")
INTEGERS = ("int8", "uint8")
ITEM_SIZES = {
    **dict(zip(FLOATS, (4, 2, 2, 8), strict=True)),
    **dict.fromkeys((*FLOAT8, *INTEGERS), 1),
    "int32": 4,
}
_SHORT_NAMES = {
    "float32": ("fp32", "f32", "float", "single"),
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "float64": ("fp64", "f64", "double"),
    "float8_e4m3fn": ("fp8", "f8", "e4m3", "fp8_e4m3"),
    "float8_e5m2": ("bf8", "e5m2", "fp8_e5m2"),
    "int8": ("i8", "s8"),
    "uint8": ("u8",),
    "int32": ("i32", "s32"),
}
_DTYPES = {name: name for name in ITEM_SIZES} | {
    short: name for name, shorts in _SHORT_NAMES.items() for short in shorts
}


def _known(name: object) -> str | None:
    return _DTYPES.get(str(name).strip().lower().removeprefix("torch."))


def is_integer(name: object) -> bool:
    return name not in FLOATS and _known(name) in INTEGERS


def dtype_named(name: object) -> str:
    """torch's name for a dtype, given by any usual name or as a torch.dtype."""
    if (known := _known(name)) is None:
        usable = ", ".join((*FLOATS, *FLOAT8, *INTEGERS))
        raise BadInput(f"unknown dtype {name!r}: use one of {usable}")
    return known
