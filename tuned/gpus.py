"""What torch knows about its GPUs, for the processes that have torch."""

import os
from typing import Any

import torch

from tuned.errors import Refused
from tuned.native import _native, torch_build
from tuned.orders import GpuFacts
from tuned.results import Environment


def is_amd() -> bool:
    return torch.version.hip is not None


def is_nvidia() -> bool:
    return torch.version.cuda is not None and not is_amd()


def require_one() -> None:
    """Raises Refused, saying what is missing. It opens no device."""
    if not (is_nvidia() or is_amd()):
        raise Refused(
            f"torch {torch.__version__} is a build for the CPU only: install one for CUDA or ROCm "
            "where the daemon runs, or use --device cpu",
            "no_device",
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        limits = [f"{k}={v!r}" for k, v in os.environ.items() if k.endswith("_VISIBLE_DEVICES")]
        advice = f"Check {' and '.join(limits)}" if limits else "Check the GPU's driver"
        said = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise Refused(f"torch finds no GPU: {said}. {advice}", "no_device") from None


def facts_of(ordinal: int) -> GpuFacts:
    of: Any = torch.cuda.get_device_properties(ordinal)
    if is_amd():
        identity = f"{of.pci_domain_id:04x}:{of.pci_bus_id:02x}:{of.pci_device_id:02x}.0"
        family = of.gcnArchName
    else:
        identity, family = f"GPU-{of.uuid}", f"sm_{of.major}{of.minor}"
    return GpuFacts(
        uuid=identity,
        model=of.name,
        architecture=f"{family}, {of.multi_processor_count} multiprocessors",
        amd=is_amd(),
        cache_bytes=of.L2_cache_size,
    )


def environment_of(ordinal: int) -> Environment:
    """This opens the device, if the process has not."""
    facts = facts_of(ordinal)
    with torch.cuda.device(ordinal):
        listed = torch.cuda.tunable.get_validators()
    validators = tuple(sorted((pair[0], pair[1]) for pair in listed))
    kernels = "TunableOp" if is_amd() else f"cuBLASLt {_native.load_cublaslt('libtorch_cuda.so')}"
    return Environment(facts.model, facts.architecture, torch_build(), kernels, "", validators)


def workspace_bytes() -> int:
    """What the process allows cuBLASLt. Before torch 2.13, 0 unless the user has set it."""
    if getter := getattr(torch.backends.cuda, "cublaslt_workspace_size", None):
        return int(getter())
    kibibytes = os.environ.get("CUBLASLT_WORKSPACE_SIZE", "")
    return int(kibibytes) * 1024 if kibibytes.isdecimal() else 0
