"""The opencl engine in float32 beside cuDNN in three precisions, from host memory to host memory."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache

import click
import numpy as np

from benchmarks.harness import BenchmarkError
from benchmarks.harness.report import Cells, conclude, show
from benchmarks.harness.turns import milliseconds, timer
from edged.engines.contract import Program, run
from edged.engines.opencl import OpenclEngine
from edged.engines.reference import ReferenceEngine
from edged.graph.agreement import FLOAT_TOLERANCE, relative_error
from edged.graph.form import Array, Graph
from edged.graph.passes.batch import stack
from edged.zoo.networks import seeded

NETWORKS = ("mobilenet_v1", "mobilenet_v2", "resnet50", "inception_v3")
BATCHES = (1, 32)
# cuDNN's precisions, with the error that each may have and the layouts of which the faster counts.
PRECISIONS = {
    "float32": (FLOAT_TOLERANCE, ("NCHW", "NHWC")),
    "TF32": (0.05, ("NCHW", "NHWC")),
    "float16": (0.05, ("NHWC",)),
}

network = cache(seeded)


def _expected(graph: Graph, images: Array) -> Iterator[tuple[int, Array]]:
    """The reference engine's answer for the first and the last image."""
    with closing(ReferenceEngine().load(Program(lambda: graph))) as runner:
        for row in {0, len(images) - 1}:
            yield row, run(runner, [images[row : row + 1]])[0][0]


def measure(engine: OpenclEngine, name: str, batch: int, tune: float, has_peer: bool) -> Cells:
    program, device = Program(lambda: stack(network(name), batch)), engine.devices()[0].name
    images = np.random.default_rng(0).standard_normal(program.graph.inputs[0].shape, np.float32)
    loads: list[float] = []
    contenders: dict[str, Callable[[], Array]] = {}
    limits = dict.fromkeys(("untuned", "tuned"), FLOAT_TOLERANCE)
    with ExitStack() as open_runners:

        def enter(label: str) -> None:
            start = time.perf_counter()
            runner = open_runners.enter_context(closing(engine.load(program, device)))
            loads.append(time.perf_counter() - start)
            runner.write(0, images)
            contenders[label] = lambda: runner.run()[0]

        enter("untuned")
        if tune:
            engine.tune(program, device, tune, lambda done, total: None)
            enter("tuned")
        if has_peer:
            from benchmarks.gpu import peer

            for precision, (limit, layouts) in PRECISIONS.items():
                for layout in layouts:
                    limits[label := f"{precision} {layout}"] = limit
                    contenders[label] = peer.load(program.graph, images, precision, layout)

        expected = dict(_expected(network(name), images))
        errors = {
            label: relative_error(list(function()[list(expected)]), list(expected.values()))
            for label, function in contenders.items()
        }
        if any(error > limits[label] for label, error in errors.items()):
            raise BenchmarkError(f"{name} at batch {batch} gave a wrong answer: {errors}")
        times = milliseconds(
            {label: timer(each) for label, each in contenders.items()}, 0.5 * len(contenders)
        )
    cells = [f"{times[label]:.3f}" if label in times else "" for label in ("untuned", "tuned")]
    for precision, (_, layouts) in PRECISIONS.items() if has_peer else ():
        best = min(times[f"{precision} {layout}"] for layout in layouts)
        cells += f"{best:.3f}", f"{best / times.get('tuned', times['untuned']):.2f}"
    return [name, batch, *cells, f"{errors['untuned']:.0e}", f"{loads[0]:.1f}"]


@click.command(help=__doc__)
@click.option("--network", "networks", multiple=True, default=NETWORKS)
@click.option("--batch", "batches", multiple=True, type=int, default=BATCHES)
@click.option("--tune", default=0.0, help="Seconds of tuning for each cell.")
@click.option("--device", help="Part of a name, or an index.")
@click.option("--peer/--no-peer", default=True, help="cuDNN, which needs PyTorch with CUDA.")
def main(
    networks: tuple[str, ...], batches: tuple[int, ...], tune: float, device: str | None, peer: bool
) -> None:
    engine = OpenclEngine({"device": device} if device else {})
    notes = [f"On {engine.devices()[0].identity}. The lead is over cuDNN's faster layout."]

    def row(name: str, batch: int) -> Cells:
        with tempfile.TemporaryDirectory() as folder:  # no row inherits another's tuning
            os.environ["EDGED_CACHE_DIR"] = folder
            return measure(engine, name, batch, tune, peer)

    peers = [title for precision in PRECISIONS if peer for title in (f"cuDNN, {precision}", "Lead")]
    header = ["Median ms", "Batch", "Untuned", "Tuned", *peers, "Error", "First load, s"]
    show(header, (row(name, batch) for name in networks for batch in batches))
    if peer:
        from benchmarks.gpu.peer import describe

        notes.append(f"{describe()}.")
    conclude(*notes)
