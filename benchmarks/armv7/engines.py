"""Runs on an emulated board: counts the instructions that one inference takes, with no server."""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.engines.subjects import numpy_share, subject
from benchmarks.serving import ncnn_peer
from edged.engines.contract import CPU, run
from edged.engines.registry import open_engine
from edged.errors import ModelError


def _instructions(function: Callable[[], object]) -> float:
    """Of a second call. The first pays for page faults; later ones agree to a fraction of a percent."""
    function()
    start = time.process_time_ns()
    function()
    return time.process_time_ns() - start


def count(engine: str, model: Path) -> float | None:
    """Instructions to fill the input, run on one thread and copy the output; None if it is refused."""
    loaded = subject(model)
    try:
        runner = loaded.load(open_engine(engine))
    except ModelError:
        return None
    with closing(runner):
        return _instructions(partial(run, runner, loaded.inputs))


def compare(model: Path) -> tuple[float | None, float | None, float | None]:
    """The counts of `cpu` and of the stock wheel, and the share of the first that NumPy has."""
    ours = count("cpu", model)
    return ours, count("tflite", model), ours and numpy_share(open_engine("cpu"), subject(model), CPU, runs=1)


def count_ncnn(wheel: Path, model: Path) -> float:
    sys.path.append(str(wheel))
    return _instructions(ncnn_peer.load(subject(model).program.graph))
