"""One call of a hooked overload, and all that a program could observe of it."""

import dataclasses
import itertools
import warnings

import torch
from conformance.hook import operator_of


def memory_of(tensor):
    """All of its storage, as a vector."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def place_of(tensor):
    return tensor.untyped_storage()._cdata


def layout_of(tensor):
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


@dataclasses.dataclass(frozen=True)
class Call:
    overload: str
    args: tuple
    kwargs: dict = dataclasses.field(default_factory=dict)

    @property
    def tensors(self):
        return [each for each in (*self.args, *self.kwargs.values()) if torch.is_tensor(each)]

    @property
    def writes_over_itself(self):
        """Its out= or in-place argument shares memory with one of the two that it multiplies, or
        repeats an element."""
        written = self.args[0] if self.overload.endswith("_") else self.kwargs.get("out")
        return written is not None and (
            place_of(written) in map(place_of, self.args[-2:])
            or torch._debug_has_internal_overlap(written) == 1
        )

    def run(self):
        """By its name in `torch` if it has one: through `torch.ops`, warnings only get printed."""
        name = self.overload.removesuffix(".out")
        function = getattr(torch, name, None) or getattr(torch.Tensor, name, None)
        result = (function or operator_of(self.overload))(*self.args, **self.kwargs)
        if name == "convolution_backward":  # stock may also return a gradient that is not wanted
            return list(itertools.compress(result, self.args[-1]))
        return result

    def copy(self, floats_as=None):
        """Its tensors keep their layouts, and share memory as before."""
        memories, copies = {}, {}

        def copy_of(tensor):
            if not torch.is_tensor(tensor):
                return tensor
            dtype = floats_as if floats_as and tensor.is_floating_point() else tensor.dtype
            if tensor._is_zerotensor():
                return torch._efficientzerotensor(tensor.shape, dtype=dtype)
            place = place_of(tensor), tensor.dtype
            if place not in memories:
                memories[place] = memory_of(tensor).to(dtype, copy=True)
            view = memories[place].as_strided(*layout_of(tensor)[1:])
            view = view.conj() if tensor.is_conj() else view
            return copies.setdefault(id(tensor), view._neg_view() if tensor.is_neg() else view)

        kwargs = {name: copy_of(each) for name, each in self.kwargs.items()}
        return Call(self.overload, tuple(map(copy_of, self.args)), kwargs)

    def __str__(self):
        def shown(each):
            return f"Tensor{layout_of(each)}" if torch.is_tensor(each) else repr(each)

        named = (f"{name}={shown(each)}" for name, each in self.kwargs.items())
        return f"{self.overload}({', '.join([*map(shown, self.args), *named])})"


@dataclasses.dataclass(frozen=True)
class Outcome:
    facts: dict
    """What must be the very same as stock's."""
    outputs: list


def outcome_of(call):
    """The call runs on copies, so it can be made again."""
    call = call.copy()
    held = [tensor for tensor in call.tensors if not tensor._is_zerotensor()]
    before = [memory_of(tensor).clone() for tensor in held]
    error, outputs = None, []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = call.run()
            outputs = [result] if torch.is_tensor(result) else list(result)
        except Exception as raised:
            error = type(raised), str(raised)
    facts = {
        "error": error,
        "warnings": [(each.category, str(each.message)) for each in warned],
        "outputs' layouts": [layout_of(each) for each in outputs],
        "outputs' memory": [
            max(each.untyped_storage().nbytes(), _spare_bytes(call)) for each in outputs
        ],
        "arguments' layouts": [layout_of(each) for each in held],
        "arguments' versions": [each._version for each in held],
        "aliasing": [
            [(output is other, place_of(output) == place_of(other)) for other in held + outputs]
            for output in outputs
        ],
        "writes outside the outputs": [
            _stray_writes(tensor, old, outputs) for tensor, old in zip(held, before, strict=True)
        ],
    }
    return Outcome(facts, outputs)


def _spare_bytes(call):
    """Stock's plain conv_transpose3d resizes a tensor that was as large as the input."""
    is_such = call.overload == "_convolution" and call.args[6] and call.args[0].dim() == 5
    return call.args[0].nbytes if is_such else 0


def _stray_writes(tensor, old, outputs):
    """How many elements of the tensor's storage have changed, and are no output's."""
    if old.numel() == 0:
        return 0
    new = memory_of(tensor)
    changed = torch.zeros(len(new), dtype=torch.bool)
    bytes_differ = new[: len(old)].view(torch.uint8) != old.view(torch.uint8)
    changed[: len(old)] = bytes_differ.view(len(old), -1).any(1)
    for output in outputs:
        if place_of(output) == place_of(tensor):
            changed.as_strided(*layout_of(output)[1:]).fill_(False)
    return int(changed.sum())
