"""The errors that users see. Each says what was found, what was expected and what to do next."""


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


class DeadlineExceededError(EdgedError):
    """The caller's time ran out."""

    code = "DEADLINE_EXCEEDED"


class CrashError(EdgedError):
    """A worker process died or hung."""


class EngineError(EdgedError):
    """An engine gave an answer that cannot be right."""
