"""The errors that users see. Each says what was found, what was expected and what to do next."""

import errno
from collections.abc import Sequence

from edged.text import listed

# These say something about a file, and hold until the file changes.
_LASTING: set[int | None] = {
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EINVAL,
}
_LASTING |= {errno.EACCES, errno.EPERM, None}


class EdgedError(Exception):
    """A failure whose message is fit to show as it is. `code` names its gRPC status."""

    code = "INTERNAL"


class InvalidArgumentError(EdgedError):
    """A bad image, tensor or parameter."""

    code = "INVALID_ARGUMENT"


class NotFoundError(EdgedError):
    """No such model or version."""

    code = "NOT_FOUND"


class ModelError(EdgedError):
    """The model cannot be loaded, or cannot do this task as configured."""

    code = "FAILED_PRECONDITION"


class UnsizedError(ModelError):
    """The model leaves a size free that its settings have to give."""


class SettingsError(EdgedError):
    """A flag, variable or TOML file is wrong."""

    code = "FAILED_PRECONDITION"


class EngineUnavailableError(EdgedError):
    """An engine cannot work on this machine, whatever the model."""

    code = "FAILED_PRECONDITION"


class ResourceExhaustedError(EdgedError):
    """Over a size limit, the queue is full, or the deadline cannot be met."""

    code = "RESOURCE_EXHAUSTED"


class UnavailableError(EdgedError):
    """Starting, draining or without a worker; safe to retry."""

    code = "UNAVAILABLE"


class TransientError(UnavailableError):
    """A failure that may pass, such as a shortage of memory, disk or file descriptors."""


class DeadlineExceededError(EdgedError):
    """The caller's time ran out."""

    code = "DEADLINE_EXCEEDED"


class CrashError(EdgedError):
    """A worker process died or hung."""


class FaultError(CrashError):
    """A process died of its own instructions, as it would again."""


class EngineError(EdgedError):
    """An engine gave an answer that cannot be right."""


def no_default_model(task: str, able: Sequence[str], names: Sequence[str]) -> NotFoundError:
    """For a request that names no model, when none of the models or several can do its task."""
    if able:
        return NotFoundError(f"no model was named, and several can {task}; name one of {listed(able)}")
    if names:
        return NotFoundError(f"no model can {task}; `edged models NAME` says why for each of {listed(names)}")
    return NotFoundError("the daemon serves no model; add one to its model folder")


def is_transient(error: BaseException | None) -> bool:
    """Whether it, or its cause, may be no fault of the model or the engine, and so is worth another try."""
    if error is None or isinstance(error, FaultError):
        return False
    if isinstance(error, OSError):
        return error.errno not in _LASTING
    return isinstance(error, TransientError | CrashError | MemoryError) or is_transient(error.__cause__)
