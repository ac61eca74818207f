"""What tuning on NVIDIA's and on AMD's GPUs share: the device, its settings, and losing it."""

import contextlib
import gc
import os
from collections.abc import Iterator

import torch

from tuned.errors import Refused, TunedError
from tuned.native import gpus
from tuned.native.bridge import _native
from tuned.orders import OWN_GPU, SPENT, Check, Ready, Tune
from tuned.problem import Problem
from tuned.results import Mode
from tuned.units import size
from tuned.worker.gpu.bench import GpuBench, least_aligned, open_calls_for
from tuned.worker.gpu.telemetry import Telemetry
from tuned.worker.tuner import ContextLost, Tuner


def _ordinal_of(device: str) -> int:
    """A worker is told its GPU's UUID, since it is shown no other. `replay` sees them all."""
    gpus.require_one()
    uuids = [gpus.facts_of(ordinal).uuid for ordinal in range(torch.cuda.device_count())]
    if own := os.environ.get(OWN_GPU):
        if own in uuids:
            return uuids.index(own)
    elif (ordinal := int(device.partition(":")[2] or 0)) < len(uuids):
        return ordinal
    raise Refused(f"{device} has gone: restart the daemon, and see its health", "no_device")


class GpuTuner(Tuner):
    bench_class: type[GpuBench]
    defaults = Mode()

    def __init__(self, device: str, marker: _native.Marker) -> None:
        super().__init__(marker)
        self.ordinal = _ordinal_of(device)
        torch.cuda.set_device(self.ordinal)
        # The default stream cannot be captured into a graph.
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        self.telemetry = Telemetry(gpus.facts_of(self.ordinal).uuid)
        self._environment = gpus.environment_of(self.ordinal)
        self._variables: dict[str, str] | None = None

    def ready(self) -> Ready:
        return Ready(self._environment, 1, self.defaults)

    def device_bytes(self) -> int | None:
        return self.telemetry.device_bytes()

    def set_once(self, variables: dict[str, str]) -> None:
        """Sets variables that torch reads only once. To change them takes a fresh worker."""
        if self._variables not in (None, variables):
            raise TunedError("this worker has other settings", SPENT)
        self._variables = variables
        os.environ.update(variables)

    def bench(self, order: Tune | Check, problem: Problem, rotation_bytes: int) -> GpuBench:
        torch.backends.cuda.matmul.allow_tf32 = bool(problem.tf32)
        torch.cuda.manual_seed(0)
        return self.bench_class(problem, order.mode, rotation_bytes, self.marker, self.telemetry)

    def open_cases(self, order: Tune | Check, name: str) -> _native.Finding:
        """Verifies the candidate for whatever else TunableOp would run it on."""
        bench = self.bench(order, least_aligned(order.problem), 0)
        return bench.check_all(name, open_calls_for(order.problem))

    @contextlib.contextmanager
    def guarded(self, order: Tune | Check) -> Iterator[None]:
        try:
            needed = order.least_free_bytes if isinstance(order, Tune) else 0
            if needed and (free := torch.cuda.mem_get_info()[0]) < needed:
                raise TunedError(
                    f"the job needs {size(needed)} with the reserve, and the GPU has {size(free)} "
                    "free. Free some, and try again",
                    "no_memory",
                )
            yield
            torch.cuda.synchronize()
        except torch.OutOfMemoryError:
            raise MemoryError from None
        except RuntimeError as error:
            # After a kernel's fault every later call fails, in whichever library meets it first.
            try:
                torch.cuda.synchronize()
            except RuntimeError as lasting:
                raise ContextLost(str(lasting).partition("\n")[0]) from error
            if not isinstance(error, torch.AcceleratorError):
                raise
            if "out of memory" in str(error):
                raise MemoryError from None
            raise ContextLost(str(error).partition("\n")[0]) from error

    def tidy(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()
