"""Our own results file: results, grouped by the environment that they were measured in."""

import os
import secrets
from pathlib import Path

import msgspec

from tuned.errors import BadInput
from tuned.protocol import Bundle

FORMAT = "gemm-tuned-results"
VERSION = 1
MAX_BYTES = 2**30


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    bundles: list[Bundle]


def encode(bundles: list[Bundle]) -> bytes:
    return msgspec.json.encode(_File(FORMAT, VERSION, bundles)) + b"\n"


def read(path: Path) -> list[Bundle]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 30} GiB")
        text = data.decode("utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise ValueError(f"its format is {header.format!r}")
        if header.version == VERSION:
            return msgspec.json.decode(text, type=_File).bundles
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadInput(
            f"{path} is not a whole file from `gemm-tuned export` ({error}). "
            "For a list of shapes, use `gemm-tuned tune`"
        ) from None
    raise BadInput(
        f"{path} has format version {header.version}, and this gemm-tuned reads version "
        f"{VERSION}: upgrade gemm-tuned"
    )


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the whole new one."""
    if path.exists() and not path.is_file():  # /dev/stdout, a pipe
        path.write_bytes(data)
        return
    path = path.resolve()
    part = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with part.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    except OSError as error:
        part.unlink(missing_ok=True)
        raise OSError(f"cannot write {path}: {error.strerror}") from None
