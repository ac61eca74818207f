"""The settings. Each is declared once, here; `render` writes conf/gemm-tuned.toml from them."""

import difflib
import textwrap
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec
from msgspec import Meta

from tuned.errors import BadInput
from tuned.machine import paths

_DAY = 86400


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Tuning(_Section, frozen=True):
    candidate_timeout_s: Annotated[
        float,
        Meta(
            gt=0,
            le=_DAY,
            description="How long one call of a candidate may take. Large problems get longer: on "
            "the CPU a second more for every 0.5 GFLOP and every 50 MB, and on a GPU for every "
            "100 GFLOP and every GB.",
        ),
    ] = 10
    job_timeout_s: Annotated[
        float,
        Meta(
            gt=0,
            le=_DAY,
            description="How long a whole job may keep a worker busy. It also gets four times "
            "budget_s, and four times what its size adds to candidate_timeout_s. Each of "
            "cpu.blas_libraries adds those two again. Waiting for a core hardly counts.",
        ),
    ] = 60
    budget_s: Annotated[
        float,
        Meta(
            gt=0,
            le=_DAY,
            description="Time for one problem, after which the best so far is taken. The first "
            "candidate is always verified and confirmed, however long that takes.",
        ),
    ] = 1.8
    min_gain: Annotated[
        float,
        Meta(ge=0.03, le=100, description="How much faster than the default a winner must be."),
    ] = 0.03
    rotation_mb: Annotated[
        int,
        Meta(
            ge=-1,
            le=2**20,
            description="Timed calls rotate through this many megabytes of operand copies, so that "
            "they start out of the cache. -1 is twice the threads' last-level cache; 0 is off.",
        ),
    ] = -1
    trials: Annotated[
        bool,
        Meta(
            description="Let programs time verified candidates on their own calls, and keep "
            "watching winners. Without it, kernels are chosen only by the daemon's races."
        ),
    ] = True


class Cpu(_Section, frozen=True):
    blas_libraries: Annotated[
        tuple[str, ...],
        Meta(
            description="Paths of shared libraries that export cblas_sgemm (and, for float64, "
            "cblas_dgemm). Each becomes a candidate, and one that wins is loaded into programs."
        ),
    ] = ()
    max_teraflop: Annotated[
        float, Meta(gt=0, le=1e6, description="Problems with more arithmetic are refused.")
    ] = 5


class Gpu(_Section, frozen=True):
    reserve_mb: Annotated[
        int,
        Meta(
            ge=0,
            le=2**30,
            description="A job waits until it would leave this much of the GPU's memory free. "
            "Raise it if programs share the GPU and may grow while a job runs.",
        ),
    ] = 2048
    trials: Annotated[
        bool,
        Meta(
            description="On an NVIDIA GPU that a program keeps busy, verify a few candidates "
            "beside it, and let the program judge them on its own calls. This has never run on "
            "hardware."
        ),
    ] = False
    search_timeout_s: Annotated[
        float,
        Meta(
            ge=0,
            le=_DAY,
            description="On AMD, what TunableOp's search of one problem adds to the deadline.",
        ),
    ] = 180


class Background(_Section, frozen=True):
    patience_s: Annotated[
        float,
        Meta(
            ge=0,
            le=_DAY,
            description="Shapes that cannot go on trial wait this long for an idle device. After "
            "that they are tuned provisionally, on one thread. On a GPU, shapes wait until it is "
            "idle, or with gpu.trials for at most 3 s.",
        ),
    ] = 15
    busy_share: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="The share of a busy device's time that those shapes get. With 0, "
            "nothing at all runs on a busy device.",
        ),
    ] = 0.07


class Memory(_Section, frozen=True):
    reserve_mb: Annotated[
        int,
        Meta(ge=0, le=2**30, description="A job waits until it would leave this much free."),
    ] = 256
    wait_s: Annotated[
        float, Meta(ge=0, le=_DAY, description="A job that has waited this long for memory fails.")
    ] = 300
    runaway_mb: Annotated[
        int,
        Meta(
            ge=16,
            le=2**30,
            description="A worker that takes this much more than its job needs is stopped; "
            "sooner, if that is over half of the free memory.",
        ),
    ] = 1024
    recycle_mb: Annotated[
        int,
        Meta(
            ge=1,
            le=2**30,
            description="A worker that holds this much more between jobs than after warming up "
            "is replaced.",
        ),
    ] = 512


class Daemon(_Section, frozen=True):
    max_queue: Annotated[
        int, Meta(ge=1, le=100_000, description="The most jobs that may be unfinished at once.")
    ] = 4096
    max_queue_per_user: Annotated[
        int, Meta(ge=1, le=100_000, description="The same for each user but the administrator.")
    ] = 1024
    worker_idle_s: Annotated[
        float, Meta(gt=0, le=_DAY, description="A worker with nothing to do exits after this long.")
    ] = 30
    metrics_port: Annotated[
        int,
        Meta(
            ge=0,
            le=65535,
            description="Also serve /metrics, and nothing else, on this port of 127.0.0.1. 0 is "
            "off. A change needs a restart.",
        ),
    ] = 0
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Meta(description="One of debug, info, warning and error."),
    ] = "info"


class Config(_Section, frozen=True):
    tuning: Tuning = Tuning()
    cpu: Cpu = Cpu()
    gpu: Gpu = Gpu()
    background: Background = Background()
    memory: Memory = Memory()
    daemon: Daemon = Daemon()


def load(where: paths.ConfigPath | None = None) -> Config:
    path, required = where or paths.config_path()
    if not required and not path.exists():
        return Config()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _name_unknown_keys(table)
        config = msgspec.convert(table, Config)
        libraries = tuple(_library(path.parent, name) for name in config.cpu.blas_libraries)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        reason = str(error).replace("`$.", "`")
        raise BadInput(f"cannot use the settings in {path}: {reason}", "bad_config") from None
    cpu = msgspec.structs.replace(config.cpu, blas_libraries=tuple(dict.fromkeys(libraries)))
    return msgspec.structs.replace(config, cpu=cpu)


def _library(folder: Path, name: str) -> str:
    path = folder / Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"cpu.blas_libraries names {path}, which is not a file; give a full path")
    return str(path)


def _name_unknown_keys(table: dict[str, Any]) -> None:
    known = [f"{section}.{key}" for section, key, _, _ in settings()]
    for section, keys in table.items():
        names = [f"{section}.{key}" for key in keys] if isinstance(keys, dict) else [section]
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(name.lower(), known, n=1)
                hint = f"did you mean {close[0]}?" if close else "see conf/gemm-tuned.toml"
                raise ValueError(f"unknown key {name}; {hint}")


def settings() -> list[tuple[str, str, object, str]]:
    """Each setting's section, key, default and description."""
    return [
        (section, key, getattr(kind(), key), get_args(hint)[1].description)
        for section, kind in get_type_hints(Config).items()
        for key, hint in get_type_hints(kind, include_extras=True).items()
    ]


def render() -> str:
    lines = ["# Every setting, at its default. docs/reference/settings.md says where they go."]
    for section, key, default, description in settings():
        if f"[{section}]" not in lines:
            lines += ["", f"[{section}]"]
        lines += textwrap.wrap(description, 100, initial_indent="# ", subsequent_indent="# ")
        lines.append(f"{key} = {msgspec.json.encode(default).decode()}")
    return "\n".join(lines) + "\n"
