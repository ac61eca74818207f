"""The calls of hooked overloads that torch's own OpInfo and ModuleInfo samples lead to.

Each sample runs on stock PyTorch, forward and backward, and every call that would reach the hook is
kept. So each call is judged alone, and a deep module's rounding errors cannot hide a fault.
"""

import contextlib
import functools
import re
import warnings
from collections import defaultdict

import torch
from conformance.calls import Call
from conformance.hook import watching
from torch.utils._pytree import tree_leaves

# Of the entries in torch's tables. The first kind are the hooked operators' own.
NEAREST = (
    r"(add|b|baddb|)mm|(add|)mv|matmul|nn.MultiheadAttention|nn.TransformerDecoderLayer"
    r"|nn.functional.(linear|conv(_transpose|)[123]d|scaled_dot_product_attention)"
)
ALL = (
    r".*(mm|mv)|.*(matmul|[lL]inear|[cC]onv|[aA]ttention|Transformer|RNN|LSTM|GRU).*"
    r"|einsum|tensordot|inner|cov|corrcoef|cdist|matrix_exp|linalg.(multi_dot|matrix_power|pinv|qr)"
)


@functools.cache
def torchs_calls(pattern, dtype):
    """By overload, with one of any that differ only in their values. The hook is off."""
    found = defaultdict(dict)

    def keep(overload, args, kwargs):
        call = Call(overload, args, kwargs)
        is_dense = all(each.layout == torch.strided and not each.is_nested for each in call.tensors)
        if is_dense and str(call) not in found[overload]:
            with torch.no_grad():
                found[overload][str(call)] = call.copy()
        return contextlib.nullcontext()

    # Importing torch's samples would forbid later tests to set any flag of `torch.backends`.
    flags_stay_free = torch.backends.__allow_nonbracketed_mutation()
    with flags_stay_free, torch.random.fork_rng([]), warnings.catch_warnings(), watching(keep):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        _run_operators(pattern, dtype)
        _run_modules(pattern, dtype)
    return {overload: list(calls.values()) for overload, calls in found.items()}


def _with_gradients(function, *args, **kwargs):
    # Some samples are errors, and others are in this type or have no derivative.
    with contextlib.suppress(RuntimeError, ValueError, IndexError, TypeError, AssertionError):
        outputs = tree_leaves(function(*args, **kwargs))
        wanted = [each for each in outputs if torch.is_tensor(each) and each.requires_grad]
        torch.autograd.backward(wanted, [torch.randn_like(each) for each in wanted])


def _run_operators(pattern, dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        if not re.fullmatch(pattern, op.name) or not op.supports_dtype(dtype, "cpu"):
            continue
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd))
        samples += [sample.noncontiguous() for sample in samples if "sparse" not in op.name]
        if op.error_inputs_func:
            samples += [each.sample_input for each in op.error_inputs("cpu")]
        for sample in samples:
            _with_gradients(op, sample.input, *sample.args, **sample.kwargs)
            if sample.kwargs.get("dropout_p"):  # which keeps attention off the fused operator
                _with_gradients(op, sample.input, *sample.args, **sample.kwargs | {"dropout_p": 0})


def _run_modules(pattern, dtype):
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        if not re.fullmatch(pattern, info.name):
            continue
        for training in (True, False):
            options = {"dtype": dtype, "requires_grad": training, "training": training}
            samples = info.module_inputs_func(info, device="cpu", **options)
            if info.module_error_inputs_func:
                errors = info.module_error_inputs_func(info, device="cpu", **options)
                samples = [*samples, *(each.module_error_input for each in errors)]
            for sample in samples:
                with torch.set_grad_enabled(training):
                    _with_gradients(_run_module, info.module_cls, sample, dtype, training)


def _run_module(kind, sample, dtype, training):
    made, given = sample.constructor_input, sample.forward_input
    module = kind(*made.args, **made.kwargs).to(dtype).train(training)
    return module(*given.args, **given.kwargs) if given else ()
