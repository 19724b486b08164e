"""Runs on an emulated board: counts the instructions that one inference takes, with no server."""

import time
from pathlib import Path

import numpy as np

from edged.engines.contract import Program, run
from edged.engines.registry import open_engine
from edged.graph.form import Array, Tensor
from edged.graph.reader import read_model

_RUNS = 2  # the first pays for page faults; later ones agree to a fraction of a percent


def count(engine: str, model: Path) -> float:
    """Instructions to fill the input, run on one thread and copy the output."""
    program = Program(lambda: read_model(model).graph, model)
    runner = open_engine(engine).load(program)
    inputs = [_noise(tensor) for tensor in program.graph.inputs]
    counts = []
    for _ in range(_RUNS):
        start = time.process_time_ns()
        run(runner, inputs)
        counts.append(time.process_time_ns() - start)
    runner.close()
    return min(counts)


def _noise(tensor: Tensor) -> Array:
    random = np.random.default_rng(0)
    if tensor.dtype == "float32":
        return random.standard_normal(tensor.shape, np.float32)
    return random.integers(256, size=tensor.shape).astype(tensor.dtype)
