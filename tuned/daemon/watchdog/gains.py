"""Why a program gains nothing, where its user can do something about that. Pure."""

from typing import NamedTuple

from tuned.daemon.watchdog.assess import Severity
from tuned.protocol import CheckIn

_ENOUGH_CALLS = 100
"""A program's first few say little about the rest."""


class Cause(NamedTuple):
    kind: str
    severity: Severity
    why: str
    remedy: str


_PAUSED = Cause("paused", "info", "paused", "Run `gemm-tuned resume` when the pause may end.")
_NO_HOOK = Cause(
    "no_gain",
    "degraded",
    "the hook could not be built or loaded",
    "Run `gemm-tuned build-hook` with the program's Python, and then restart the program.",
)
_MISMATCH = Cause(
    "no_gain",
    "degraded",
    "the environment differs from the daemon's",
    "`gemm-tuned ps` says how. Run the daemon from the program's Python environment, or set "
    "GEMM_TUNED_STATE_DIR to give the program a daemon of its own.",
)
_HELD_TOO_EARLY = Cause(
    "no_gain",
    "info",
    "kernels were held still before any winner arrived",
    "A frozen or deterministic program takes winners only as it starts. Run `gemm-tuned wait`, "
    "and then restart it.",
)
_BY_REASON = {
    "overridden": Cause(
        "no_gain",
        "info",
        "another library has replaced PyTorch's multiplies",
        "Turn that library's own kernels off, or run the program without gemm-tuned.",
    ),
    "too_many_shapes": Cause(
        "no_gain",
        "info",
        "there are more shapes than the hook's table holds",
        "Pad the inputs to fewer sizes, and restart the program.",
    ),
    "no_memory": Cause(
        "no_gain",
        "info",
        "our kernels cannot get their working memory",
        "Give the program more memory, or have fewer of its threads multiply at once.",
    ),
    "setting": Cause(
        "no_gain",
        "info",
        "a setting of torch's rules our kernels out",
        "Do without the SM carve-out, or the lower precision for float32 convolutions.",
    ),
}


def cause_of(program: CheckIn) -> Cause | None:
    if program.state != "active":
        return {"paused": _PAUSED, "no_hook": _NO_HOOK}.get(program.state)
    if program.tuned_calls:
        return None
    if program.mismatch:
        return _MISMATCH
    if program.default_calls < _ENOUGH_CALLS:
        return None
    if program.usual_bypass == "untuned" and program.mode in ("frozen", "deterministic"):
        return _HELD_TOO_EARLY
    return _BY_REASON.get(program.usual_bypass)
