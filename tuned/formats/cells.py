"""Values as people and spreadsheets write them. `name` is the column, for messages."""

import re

from tuned.errors import BadInput
from tuned.problem import dtype_named

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_WHOLE = re.compile(r"([-+]?\d{1,30})(?:[.,]0{1,2})?")
# A size is whole, so a mark before exactly three digits groups them, unless they are all zeros.
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,.' _\xa0\u202f\u2019]\d{3}){1,9}(?=(?:[.,]0{1,2})?$)")
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d{1,30}))?[eE]\+?(\d{1,2})")
_AMBIGUOUS = re.compile(r"\d{1,3}\.000")
_STRIDES = re.compile(r"[(\[]?\s*\d{1,19}(?:\s*[,;:x\s]\s*\d{1,19}){1,2}\s*[)\]]?", re.IGNORECASE)
_AND = r"\s*[,;x*\N{MULTIPLICATION SIGN}\s]\s*"
_PAIR = re.compile(
    rf"[(\[]?\s*(\d{{1,9}})(?:\.0)?(?:{_AND}(?:(\d{{1,9}})(?:{_AND}(\d{{1,9}}))?)?)?\s*[)\]]?",
    re.IGNORECASE,
)
_LAYOUTS: dict[str, bool | str] = {"both": True, "input": "input", "weight": "weight"}
_TYPE = re.compile(
    r"(torch\.)?((u?int|[suic]|c?b?f|fp|b?float|complex|tf|mxfp|nvfp|nf)(4|6|8|16|32|64|128)(_\w+)?"
    r"|f?e\dm\d|w\d+a\d+|half|float|single|double|8|16|32|64)"
)


def size(name: str, text: str) -> int:
    if text.isdecimal() and len(text) < 30:
        return int(text)
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _AMBIGUOUS.fullmatch(text):
        raise BadInput(f"{name} is {text}, which could be {text[:-4]} or thousands: drop the point")
    if scientific := _SCIENTIFIC.fullmatch(text):
        digits, length = scientific[1] + (scientific[2] or ""), int(scientific[3]) + 1
        if len(digits) < length:
            raise BadInput(f"{name} is {text}, which may have been rounded: write all its digits")
        if not digits[length:].strip("0"):
            return int(digits[:length])
    if grouped := _GROUPED.match(text):
        return int(re.sub(r"\D", "", grouped[0]))
    raise BadInput(f"{name} is {text[:40]!r}, which is not a whole number")


def truth(name: str, text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise BadInput(f"{name} is {text[:40]!r}: write true or false")
    return _TRUTH[text.lower()]


def strides(name: str, text: str) -> tuple[int, ...]:
    # A zero before other digits shows that a comma groups thousands, as in 4,096.
    if not _STRIDES.fullmatch(text) or re.search(r"(?<!\d)0\d", text):
        raise BadInput(f'{name} is {text[:40]!r}: write two or three strides, like "(768, 1)"')
    return tuple(map(int, re.findall(r"\d+", text)))


def pair(name: str, text: str) -> tuple[int, ...]:
    """For all axes of a convolution, or for each."""
    if (both := _PAIR.fullmatch(text)) is None:
        raise BadInput(f"{name} is {text[:40]!r}: write one number, or one for each axis, like 3x1")
    return tuple(int(digits) for digits in both.groups() if digits)


def channels_last(name: str, text: str) -> bool | str:
    if (known := (_TRUTH | _LAYOUTS).get(text.lower())) is None:
        raise BadInput(f"{name} is {text[:40]!r}: write both, input, weight or false")
    return known


def dtype(name: str, text: str) -> str:
    try:
        return "tf32" if text.lower() == "tf32" else dtype_named(text)
    except BadInput as error:
        raise BadInput(f"{name} has an {error}") from None


def names_a_type(text: str) -> bool:
    """Any type of number, whether it can be tuned or not."""
    return _TYPE.fullmatch(text.lower()) is not None
