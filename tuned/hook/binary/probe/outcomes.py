"""All that a program can see of a call, and how two calls differ in it."""

import warnings
from dataclasses import dataclass, field

import torch

from tuned.hook.binary.probe.samples import Sample

_SLACK = {torch.bfloat16: 0.05, torch.float16: 0.01}
_WIDE_SLACK = 1e-3
"""The samples' sums are exact, but attention has an approximate exponential."""


@dataclass
class Outcome:
    tensors: list[torch.Tensor] = field(default_factory=list)
    """The outputs, then the arguments as the call has left them."""
    error: str = ""
    warned: list[str] = field(default_factory=list)

    def _aspects(self) -> dict[str, object]:
        addresses = [tensor.data_ptr() for tensor in self.tensors]
        return {
            "errors": self.error,
            "warnings": self.warned,
            "types": [tensor.dtype for tensor in self.tensors],
            "sizes": [tensor.shape for tensor in self.tensors],
            "strides": [tensor.stride() for tensor in self.tensors],
            "aliases": [addresses.index(address) for address in addresses],
        }

    def difference_from(self, stock: "Outcome") -> str | None:
        expected = stock._aspects()
        for name, aspect in self._aspects().items():
            if aspect != expected[name]:
                return f"its {name} differ"
        if all(map(_are_close, self.tensors, stock.tensors)):
            return None
        return "its values differ"


def _are_close(ours: torch.Tensor, stock: torch.Tensor) -> bool:
    if not stock.is_floating_point():
        return torch.equal(ours, stock)
    slack = _SLACK.get(stock.dtype, _WIDE_SLACK)
    return torch.allclose(ours, stock, rtol=slack, atol=slack, equal_nan=True)


def outcome_of(sample: Sample) -> Outcome:
    arguments, outcome = sample.arguments(), Outcome()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            outputs = sample.call(*arguments)
        except Exception as error:
            outcome.error = repr(error).partition("\\n")[0]
        else:
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            outcome.tensors = [*outputs, *arguments]
    outcome.warned = [str(each.message) for each in warned]
    return outcome
