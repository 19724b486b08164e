"""Fills the cache from several processes, as a driver compiles one program at a time in each."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from edged.engines.opencl.engine import OpenclEngine

_PROGRAMS_EACH = 3  # fewer would not repay a process's start


def processes() -> int:
    """None on a board, which has no memory to spare for more copies of the driver."""
    cores = len(os.sched_getaffinity(0))
    return min(cores, 12) if cores > 8 else 0


def prebuild(library: str, device: str, sources: Sequence[str]) -> None:
    """Only ever a head start: whatever fails here is built, or reported, by the caller."""
    count = min(processes(), len(sources) // _PROGRAMS_EACH)
    if count < 2:
        return

    def build(share: int) -> None:
        order = json.dumps([{"library": library}, device, sources[share::count]])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with suppress(OSError):
            command = [sys.executable, "-P", "-m", __name__]
            subprocess.run(command, input=order.encode(), env=environment, capture_output=True)

    with ThreadPoolExecutor(count) as pool:
        pool.map(build, range(count))


if __name__ == "__main__":
    options, name, wanted = json.load(sys.stdin)
    gpu = OpenclEngine(options).open(name)
    for source in wanted:
        gpu.store.write("programs", source, gpu.binary(source))
