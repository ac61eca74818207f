"""The words for how finely the CPU multiplies. `run` needs them before its slow imports."""

from typing import Literal, get_args

from tuned.errors import BadInput

Precision = Literal["highest", "high"]
"""PyTorch's words for float32 as it is, and for the bargain of TF32."""


def is_precision_high(precision: object, reproducible: bool) -> bool:
    """Raises BadInput for any other word, and for a pair that does not go together."""
    if precision not in get_args(Precision):
        raise BadInput(f"precision is {precision!r:.40}: use high, or highest for the usual one")
    if precision == "high" and reproducible:
        raise BadInput(
            "precision high has no fixed order, so it cannot be reproducible: use precision "
            "highest, or do without the reproducible mode"
        )
    return precision == "high"
