"""GPUs as the daemon sees them: listed by a short-lived helper, and read by the probes."""

import asyncio
import os
import time
from collections.abc import Sequence

import msgspec

from tuned.config import Config
from tuned.connection import launcher
from tuned.daemon.devices.hardware import Condition, Hardware, installation_stamp
from tuned.daemon.devices.policy import DevicePolicy, for_amd, for_nvidia
from tuned.daemon.devices.probe import STALE_S, Probe
from tuned.errors import BadInput, Refused
from tuned.formats.grammar import Blas
from tuned.orders import OWN_GPU, GpuFacts, Ready
from tuned.problem import ITEM_SIZES, Problem
from tuned.protocol import Reading
from tuned.results import Mode, digest

_CENSUS_TIMEOUT_S = 120
_CONTEXT_BYTES = 2**30
"""A worker's context, the libraries' workspaces and the temporaries of a comparison."""
_TEMPORARY_BYTES = 2**30
"""Twice the most that a kernel of several steps takes: once to time it, and once to check it."""
_IDLE_PERCENT = 5
# A program's own settings, which a daemon that it started has inherited. Orders carry them.
_SETTINGS = (
    "PYTORCH_TUNABLEOP_",
    "CUBLASLT_WORKSPACE_SIZE",
    "CUBLAS_WORKSPACE_CONFIG",
    "TORCH_BLAS_PREFER_",
)
_DEBUGGING = ("NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING")


async def census() -> list[GpuFacts]:
    """Raises Refused, saying what is missing."""
    process = await asyncio.create_subprocess_exec(
        *launcher.helper_command("tuned.worker.gpu.census"),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=launcher.helper_environment(),
    )
    try:
        printed, said = await asyncio.wait_for(process.communicate(), _CENSUS_TIMEOUT_S)
    except TimeoutError:
        message = f"the GPU's driver did not answer within {_CENSUS_TIMEOUT_S} s: look in dmesg"
        raise Refused(message, "no_device") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        last = said.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(last or "the GPUs could not be listed: look in dmesg", "no_device")
    line = next(line for line in reversed(printed.splitlines()) if line.startswith(b"["))
    return msgspec.json.decode(line, type=list[GpuFacts])


class Gpu(Hardware):
    kind = "cuda"

    def __init__(self, ordinal: int, facts: GpuFacts, probes: Sequence[Probe]) -> None:
        self.name = f"cuda:{ordinal}"
        self.uuid, self.model = facts.uuid, facts.model
        self.pool = f"{facts.model}, {facts.architecture}"
        self._ordinal, self._facts, self._probes = ordinal, facts, probes

    def policy(self, config: Config) -> DevicePolicy:
        return for_amd(config) if self._facts.amd else for_nvidia(config)

    def _reading(self) -> Reading | None:
        readings = (each for probe in self._probes for each in probe.sample.readings)
        own = next((each for each in readings if each.uuid == self.uuid), None)
        return own if own and time.time() - own.sampled < STALE_S else None

    def condition(self) -> Condition:
        own = self._reading()
        alarms = (alarm for probe in self._probes for alarm in probe.sample.alarms)
        failing = (a for a in alarms if own and a.device == own.name and a.severity == "failing")
        trouble = next((alarm.message for alarm in failing), None)
        if own is None or own.utilisation is None or own.memory_free is None:
            unknown = f"`gemm-tuned wait`, since nothing shows whether {self.name} is idle"
            return Condition(False, unknown, trouble)
        return Condition(own.utilisation <= _IDLE_PERCENT, None, trouble)

    def refusal(self, problem: Problem, config: Config) -> str | None:
        if not problem.operator.runs_on_gpus:
            return f"{problem.operator.name} is tuned only on the CPU"
        if 0 in problem.sizes:
            return "it is empty, so no kernel would run"
        try:
            Blas.of(problem)
        except BadInput as error:
            return f"{error}, so PyTorch copies it first: tune the contiguous problem"
        if not problem.scaling:
            widens = ITEM_SIZES[problem.dtype] == 2 and problem.out_dtype == "float32"
            if problem.out_dtype and (self._facts.amd or not widens):
                return "another output type is tuned for float8, and on NVIDIA float32 for 16 bits"
            return None
        if not self._facts.amd and "fnuz" in f"{problem.dtype} {problem.b_dtype}":
            return "the fnuz types are AMD's: use float8_e4m3fn or float8_e5m2"
        if problem.out_dtype not in ("bfloat16", "float16", "float32"):
            return "float8 is tuned with an output of bfloat16, float16 or float32"
        if problem.batch > 1 or problem.alignment:
            return "PyTorch multiplies float8 only one fully aligned matrix at a time"
        return None

    def memory(self) -> tuple[int, int] | None:
        own = self._reading()
        if own is None or own.memory_total is None or own.memory_free is None:
            return None
        return own.memory_total, own.memory_free

    def bytes_needed(self, problem: Problem) -> int:
        """Operands to time and to check on, and the reference's. TunableOp makes copies too."""
        reference = problem.operator.reference_bytes(problem, is_whole=True)
        steps = min(_TEMPORARY_BYTES, 4 * problem.nbytes)
        own = 3 * problem.nbytes if self._facts.amd else steps
        return _CONTEXT_BYTES + 2 * problem.nbytes + own + reference

    def resolve(self, mode: Mode, ready: Ready) -> Mode:
        if self._facts.amd:  # TunableOp's key holds no settings
            return Mode()
        lt, cublas = mode.workspace_bytes, mode.cublas_workspace_bytes
        return Mode(
            workspace_bytes=ready.mode.workspace_bytes if lt is None else lt,
            cublas_workspace_bytes=ready.mode.cublas_workspace_bytes if cublas is None else cublas,
            blas=mode.blas or ready.mode.blas,
            reduction=mode.reduction,
            fast_accumulation=mode.fast_accumulation,
        )

    def cache_bytes(self, mode: Mode) -> int:
        return self._facts.cache_bytes

    def stamp(self) -> str:
        return digest(installation_stamp(), self._facts, os.environ.get("LD_LIBRARY_PATH"))

    def worker_environment(self, may_be_light: bool) -> dict[str, str]:
        """It is shown its own GPU alone, so it cannot take memory on another."""
        uuid = self._facts.uuid
        variables = launcher.helper_environment(*_SETTINGS, *_DEBUGGING) | {OWN_GPU: uuid}
        listed = variables.get("CUDA_VISIBLE_DEVICES")
        if self._facts.amd:
            listed = variables.get("HIP_VISIBLE_DEVICES", listed)
        entry = listed.split(",")[self._ordinal].strip() if listed else str(self._ordinal)
        if self._facts.amd:
            return variables | {"HIP_VISIBLE_DEVICES": entry, "CUDA_VISIBLE_DEVICES": entry}
        # Only a whole GPU can be named by the UUID that torch reports.
        sliced = " MIG " in self.model
        return variables | {"CUDA_VISIBLE_DEVICES": entry if sliced else uuid}
