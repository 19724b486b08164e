"""Tells when a model's files have changed, and when they have stopped changing."""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path

from edged.serving.sources import Versions

Stamp = tuple[object, ...]


def stamp(versions: Versions) -> Stamp:
    paths = [path for files in versions for path in (files.path, files.toml, files.labels()) if path]
    return tuple((path, _state(path)) for path in paths)


def _state(path: Path) -> object:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def is_being_written(path: Path) -> bool:
    """Whether a process has it open for writing. Linux tells only the file's owner."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a writer's arrival must not kill us
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
    return False
