"""Starts a daemon on a folder of different models. Its cache lies beside the folder, and outlasts it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.contract import Command, free_address
from benchmarks.pool import Daemon
from benchmarks.processes import running


@contextmanager
def serving_folder(folder: Path, **settings: object) -> Iterator[Daemon]:
    """Does not wait for it, so that the start can be timed."""
    grpc, http = free_address(), free_address()
    settings |= {"grpc": grpc, "http": http, "cache_dir": folder.parent / "cache"}
    variables = {f"EDGED_{key.upper()}": str(value) for key, value in settings.items()}
    command = Command([sys.executable, "-m", "edged", "serve", folder], variables)
    with running(command, folder.parent / "log") as process:
        yield Daemon(process, folder, grpc, http)
