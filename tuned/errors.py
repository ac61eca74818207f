"""Errors, split by whose fault they are. Every message ends with what to do next."""


class TunedError(Exception):
    """The base of everything that gemm-tuned raises. `code` is stable; the message is not."""

    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class BadInput(TunedError, ValueError):
    """The caller's: a problem, file or setting that makes no sense."""

    code = "bad_input"


class Refused(TunedError):
    """The daemon understood, and will not do it: a limit, a permission, an unknown name."""

    code = "refused"


class TuningFailed(TunedError):
    """The job was accepted, and could not be finished."""

    code = "failed"


class DaemonUnavailable(TunedError, ConnectionError):
    """No daemon answers, or one could not be started."""

    code = "no_daemon"


class StoreError(TunedError):
    """The store cannot be read or written."""

    code = "store"
