"""The ways of running a model. This file never imports tuned.

A way's `make(model, example, folder)` returns a function of a new input. One that traces, saves or
compiles leaves its work in the folder, and has a `load(model, folder)` that takes it up again.
"""

import copyreg
import dataclasses
import functools
import pkgutil
from collections.abc import Callable

import torch
from conformance import models
from torch.fx.experimental.proxy_tensor import make_fx

BACKWARD = ".*_backward"


@dataclasses.dataclass(frozen=True)
class Way:
    make: Callable
    load: Callable | None = None
    refused: tuple = ()
    """The model's parts that stock PyTorch cannot run in this way."""
    unreached: str = ""
    """A pattern of the overloads that it cannot reach. It must reach all the others."""
    precision: torch.dtype = torch.float32
    is_extended: bool = False

    def model(self):
        return models.Model(part for part in models.PARTS if part not in self.refused)


def within(context):
    return lambda model, example, folder: context()(model.forward)


def loss_of(outputs):
    return sum(each.float().sin().sum() for each in outputs if each.is_floating_point())


def differentiated(function, model, twice=False):
    """It also returns the gradients of the input and of each weight."""

    def run(x):
        leaves = [x.detach().requires_grad_(), *model.parameters()]
        outputs = list(function(leaves[0]))
        of = functools.partial(torch.autograd.grad, inputs=leaves, materialize_grads=True)
        gradients = of(loss_of(outputs), create_graph=twice)
        if twice:
            gradients += of(sum(each.square().sum() for each in gradients))
        return [*outputs, *gradients]

    return run


def autograd(model, example, folder, twice=False):
    return differentiated(model, model, twice)


def autocast(dtype):
    def make(model, example, folder):
        return differentiated(torch.autocast("cpu", dtype)(model.forward), model)

    return make


def vmap(model, example, folder):
    # Once over the input, and once beside it, so that the operators see ordinary tensors too.
    return lambda x: [
        *torch.func.vmap(model)(torch.stack([x, -2 * x])),
        *torch.func.vmap(lambda scale: [scale * each for each in model(x)])(torch.ones(2)),
    ]


def grad(model, example, folder):
    def loss(weights, x):
        return loss_of(torch.func.functional_call(model, weights, (x,)))

    def run(x):
        of_weights, of_input = torch.func.grad(loss, (0, 1))(dict(model.named_parameters()), x)
        return [*of_weights.values(), of_input]

    return run


def jvp(model, example, folder):
    return lambda x: [each for half in torch.func.jvp(model, (x,), (example,)) for each in half]


def saved(module, folder):
    torch.jit.save(module, folder / "script.pt")
    return module


def trace(model, example, folder):
    with torch.no_grad():
        traced = torch.jit.trace(model, example, strict=False)
    return torch.no_grad()(saved(traced, folder).forward)


def trace_with_gradients(model, example, folder):
    return differentiated(saved(torch.jit.trace(model, example, strict=False), folder), model)


def script(model, example, folder):
    return differentiated(saved(torch.jit.script(model), folder), model)


def freeze_script(model, example, folder):
    return saved(torch.jit.freeze(torch.jit.script(model)), folder)


def freeze_trace(model, example, folder):
    return saved(torch.jit.freeze(torch.jit.trace(model, example, strict=False)), folder)


def load_script(model, folder):
    return torch.jit.load(folder / "script.pt")


def onnx(model, example, folder, dynamo):
    torch.onnx.export(model, (example,), folder / "model.onnx", dynamo=dynamo, verbose=False)
    return load_onnx(model, folder)


def load_onnx(model, folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    (given,) = session.get_inputs()
    return lambda x: [torch.from_numpy(each) for each in session.run(None, {given.name: x.numpy()})]


def export(model, example, folder):
    program = torch.export.export(model, (example,))
    torch.export.save(program, folder / "model.pt2")
    return program.module()


def load_export(model, folder):
    return torch.export.load(folder / "model.pt2").module()


def fx(model, example, folder):
    graph = make_fx(differentiated(model, model))(example)
    torch.save(graph, folder / "graph.pt")
    return torch.no_grad()(graph.forward)


def load_fx(model, folder):
    import torch._higher_order_ops.triton_kernel_wrap  # which torch's unpickling forgets

    return torch.no_grad()(torch.load(folder / "graph.pt", weights_only=False).forward)


def compiled(model):
    # The cache's keys pickle memory formats, which names whichever module imported torch first.
    copyreg.pickle(torch.memory_format, lambda each: (pkgutil.resolve_name, (str(each),)))
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True)


def compile_with_gradients(model, example, folder):
    """Its work goes to TORCHINDUCTOR_CACHE_DIR, which the caller has set."""
    function = differentiated(compiled(model), model)
    function(example)
    return function


def load_compiled(model, folder):
    def run(x):
        outputs = differentiated(compiled(model), model)(x)
        counts = torch._dynamo.utils.counters["inductor"]
        assert counts["fxgraph_cache_hit"] and not counts["fxgraph_cache_miss"], counts
        return outputs

    return run


def compile_with_freezing(model, example, folder):
    """Inductor keeps no frozen graph on disk. AOTInductor does."""
    from torch._inductor import config

    function = config.patch(freezing=True)(torch.no_grad()(compiled(model).forward))
    function(example)
    return function


def aot_inductor(model, example, folder):
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(
            torch.export.export(model, (example,)),
            package_path=str(folder / "package.pt2"),
            inductor_configs={"freezing": True},
        )
    return load_aot_inductor(model, folder)


def load_aot_inductor(model, folder):
    return torch._inductor.aoti_load_package(str(folder / "package.pt2"))


INTO_OUT = (models.IntoOut, models.OthersIntoOut)
NOT_IN_ONNX = (*INTO_OUT, models.Vectors, models.Activated, models.Quantized)
# It gives each multiply an out=, and writes its own code for a matrix times a vector.
NOT_IN_INDUCTOR = "(_int_|add|b|baddb|)mm_?|addmv.*"
WAYS = {
    "eager": Way(within(torch.no_grad), unreached=BACKWARD),
    "inference mode": Way(within(torch.inference_mode), unreached=BACKWARD),
    "autocast to bfloat16": Way(autocast(torch.bfloat16), precision=torch.bfloat16),
    "autocast to float16": Way(autocast(torch.float16), precision=torch.float16),
    "autograd": Way(autograd),
    "double backward": Way(
        functools.partial(autograd, twice=True),
        refused=(models.Attention,),
        unreached=".*attention.*",
    ),
    "func.vmap": Way(vmap, refused=INTO_OUT, unreached=f"{BACKWARD}|.*[.]out"),
    "func.grad": Way(grad),
    "func.jvp": Way(jvp, refused=(models.Attention,), unreached=f"{BACKWARD}|.*attention.*"),
    "jit.trace": Way(trace, load_script, unreached=BACKWARD),
    "jit.trace with gradients": Way(trace_with_gradients, load_script),
    "jit.script": Way(script, load_script),
    "jit.freeze of a script": Way(freeze_script, load_script, unreached=BACKWARD, is_extended=True),
    "jit.freeze of a trace": Way(freeze_trace, load_script, unreached=BACKWARD),
    "onnx by TorchScript": Way(
        functools.partial(onnx, dynamo=False),
        load_onnx,
        refused=NOT_IN_ONNX,
        unreached=f"{BACKWARD}|.*[.]out|addmv|_addmm_activation|_int_mm|_weight.*",
    ),
    # It traces on fake tensors, and onnxruntime runs what it makes.
    "onnx by dynamo": Way(
        functools.partial(onnx, dynamo=True),
        load_onnx,
        refused=NOT_IN_ONNX,
        unreached=".*",
        is_extended=True,
    ),
    "export": Way(export, load_export, unreached=BACKWARD, is_extended=True),
    "make_fx": Way(fx, load_fx, is_extended=True),
    "compile": Way(
        compile_with_gradients, load_compiled, unreached=NOT_IN_INDUCTOR, is_extended=True
    ),
    # Freezing packs the weights of mm and addmm for a library's own operators.
    "compile with freezing": Way(
        compile_with_freezing,
        unreached=f"{NOT_IN_INDUCTOR}|{BACKWARD}|(add)?mm.out",
        is_extended=True,
    ),
    # Its package calls PyTorch's kernels directly. The constants that it folds do pass the hook.
    "AOTInductor with freezing": Way(
        aot_inductor, load_aot_inductor, unreached="(?!mm$).*", is_extended=True
    ),
}
