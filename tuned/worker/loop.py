"""Takes orders one at a time until the daemon closes the channel."""

import ctypes
import os
import socket
import sys
import time
import traceback

import msgspec
import psutil

from tuned.errors import TunedError
from tuned.native.bridge import _native
from tuned.orders import CONTEXT_LOST, Check, Confirmed, Ready, Reply, Tune, Usage
from tuned.worker.tuner import ContextLost, Tuner
from tuned.worker.tuners import tuner_for


def serve(device: str, channel: socket.socket, marker_descriptor: int) -> None:
    def send(message: Ready | Reply | Confirmed) -> None:
        channel.sendall(msgspec.json.encode(message) + b"\n")

    _native.install_signal_handlers()
    marker = _native.Marker(marker_descriptor)
    try:
        tuner = tuner_for(device, marker)
    except TunedError as error:
        send(Reply(error=str(error), error_code=error.code))
        return
    tuner.on_confirmed = lambda result: send(Confirmed(result))
    send(tuner.ready())
    for line in channel.makefile("rb"):
        reply = _carry_out(tuner, msgspec.json.decode(line, type=Tune | Check))
        marker.announce("tidy")
        tuner.tidy()
        reply.usage = _usage(tuner)
        send(reply)


def _carry_out(tuner: Tuner, order: Tune | Check) -> Reply:
    try:
        tuner.prepare(order)
        if isinstance(order, Tune):
            started, result = time.monotonic(), tuner.tune(order)
            result.tuning_s = round(time.monotonic() - started, 3)
            return Reply(result=result)
        return Reply(verdict=tuner.check(order))
    except _native.Cancelled:
        return Reply(error="cancelled", error_code="cancelled")
    except ContextLost as error:  # dying with the candidate announced is what gets it blamed
        traceback.print_exc()
        print(error, file=sys.stderr, flush=True)
        os._exit(CONTEXT_LOST)
    except MemoryError:
        return Reply(error="memory ran out: free some, and try again", error_code="no_memory")
    except TunedError as error:
        return Reply(error=str(error), error_code=error.code)
    except RuntimeError as error:
        return Reply(error=f"PyTorch cannot run this problem: {error}", error_code="torch_error")


def _usage(tuner: Tuner) -> Usage:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    process = psutil.Process()
    memory = process.memory_info()
    return Usage(
        native_bytes=_native.live_bytes(),
        memory_bytes=memory.rss - memory.shared,
        device_bytes=tuner.device_bytes(),
        descriptors=process.num_fds(),
        threads=process.num_threads(),
    )
