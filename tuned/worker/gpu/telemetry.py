"""What NVML can tell a worker about its own GPU. What it cannot tell is taken to be in order."""

import os
import time
from typing import Any

import pynvml as nvml
import torch

from tuned.orders import SLOWDOWNS

_FRESH_S = 0.02
_RECENT_S = 0.25
_BUSY_PERCENT = 10


class Telemetry:
    def __init__(self, uuid: str) -> None:
        self._asked, self._disturbed = 0.0, False
        try:
            nvml.nvmlInit()
            self._handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        except nvml.NVMLError:
            self._handle = None

    def _ask(self, function: Any, *arguments: object) -> Any:
        try:
            return function(self._handle, *arguments) if self._handle else None
        except nvml.NVMLError:
            return None

    def _processes(self) -> dict[int, int | None]:
        listed = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses) or ()
        return {process.pid: process.usedGpuMemory for process in listed}

    def is_disturbed(self) -> bool:
        """Whether the GPU is slowed down, or another process is using it."""
        if time.monotonic() - self._asked > _FRESH_S:
            slowed = (self._ask(nvml.nvmlDeviceGetCurrentClocksEventReasons) or 0) & SLOWDOWNS
            since = int((time.time() - _RECENT_S) * 1e6)
            samples = self._ask(nvml.nvmlDeviceGetProcessUtilization, since) or ()
            busy = {each.pid for each in samples if each.smUtil >= _BUSY_PERCENT}
            # In a container, either list may know this process by another number.
            listed = self._processes().keys() if busy - {os.getpid()} else set()
            shared = len(busy) > 1 or (os.getpid() in listed and bool(busy & listed))
            self._asked, self._disturbed = time.monotonic(), bool(slowed) or shared
        return self._disturbed

    def device_bytes(self) -> int | None:
        """What this process holds. None if it cannot be told from another's."""
        processes = self._processes()
        if os.getpid() in processes:
            return processes[os.getpid()]
        if not processes:
            return torch.cuda.memory_reserved()
        return next(iter(processes.values())) if len(processes) == 1 else None
