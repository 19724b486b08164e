"""Keeps this process's threads together on one core unless they need more.

A gRPC call passes between three threads several times. Spread over cores, each pass wakes another core and
finds its caches cold, which is a third of a small request's time.
"""

import asyncio
import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ALL = os.sched_getaffinity(0)
_SPELL_SECONDS, _FREE_SECONDS = 1.0, 0.01
_MOST_LOAD = 0.7  # of one core; above it, several are better


async def keep_together() -> None:
    """Runs until it is cancelled. Between spells the threads are free, so that the kernel picks the core."""
    current_core = ctypes.CDLL(None).sched_getcpu
    load = 0.0
    try:
        while len(_ALL) > 1:
            if load < _MOST_LOAD and (core := current_core()) in _ALL:
                _confine({core})
            before = time.process_time()
            await asyncio.sleep(_SPELL_SECONDS)
            load = (time.process_time() - before) / _SPELL_SECONDS
            _confine(_ALL)
            await asyncio.sleep(_FREE_SECONDS)
    finally:
        _confine(_ALL)


@contextmanager
def on_all_cores() -> Iterator[None]:
    """For starting a process, which inherits the cores of the thread that starts it."""
    own = os.sched_getaffinity(0)
    _allow(0, _ALL)
    try:
        yield
    finally:
        _allow(0, own)


def _confine(cores: set[int]) -> None:
    with suppress(OSError):  # no descriptor to spare
        for thread in Path("/proc/self/task").iterdir():
            _allow(int(thread.name), cores)


def _allow(thread: int, cores: set[int]) -> None:
    with suppress(OSError):  # the thread has ended, or the core was taken away
        os.sched_setaffinity(thread, cores)
