"""Tries a model on an engine: loads it, really runs it, checks the answer and times it.

This runs in a throwaway process, so whatever goes wrong here costs no request.
"""

import time
from pathlib import Path

import numpy as np

from edged.board.process import release_memory, resident_memory
from edged.engines.contract import Engine, Runner, run
from edged.errors import ModelError
from edged.graph.agreement import FLOAT_TOLERANCE, relative_error
from edged.graph.form import Array
from edged.serving.messages import Passed, Placement, Source, Stack, Trial
from edged.serving.worker.loading import load_runner
from edged.serving.worker.samples import sample, stacked

_TIMING_SECONDS = 0.1

# Single rows' outputs, kept from a model's first trial for its stacked ones.
_singles: dict[tuple[Source, Placement], list[list[Array]]] = {}


def trial(engine: Engine, message: Trial) -> Passed:
    source, rows = message.source, message.rows
    samples = [sample(source, variant) for variant in range(2)]
    variants = [
        row.bit_count() % 2 for row in range(rows)
    ]  # an order with no period for mixed rows to hide in
    inputs = stacked([samples[variant] for variant in variants])

    release_memory(Path(source.path))
    before = resident_memory()
    runner = load_runner(engine, source, message.placement, rows)
    outputs = run(runner, inputs)
    release_memory(Path(source.path))
    seconds = _time(runner, inputs)
    memory = max(resident_memory() - before, 0)

    if rows == 1:
        _singles[source, message.placement] = [outputs, run(runner, samples[1])]
    else:
        singles = _singles[source, message.placement]
        error = relative_error(outputs, stacked([singles[variant] for variant in variants]))
        if error > FLOAT_TOLERANCE:
            raise ModelError(f"{rows} stacked rows differ from single ones by {error:.1e}")
    runner.close()
    shapes = tuple(output.shape for output in outputs)
    return Passed(Stack(rows, seconds, memory), runner.note, shapes, tuple(map(_sums_to_one, outputs)))


def _time(runner: Runner, inputs: list[Array]) -> float:
    """The best of a few runs: noise only ever adds time."""
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS and len(times) < 50:
        start = time.perf_counter()
        run(runner, inputs)
        times.append(time.perf_counter() - start)
    return min(times)


def _sums_to_one(output: Array) -> bool:
    if output.dtype.kind != "f" or output.size < 2:
        return False
    return bool(output.min() >= 0 and abs(output.sum(dtype=np.float64) - 1) < 1e-3)
