"""The opencl engine beside cuDNN: float32, from host memory to host memory, untuned and tuned.

python -m benchmarks.gpu --tune 30
"""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np

from edged.engines.contract import Program, run
from edged.engines.opencl import OpenclEngine
from edged.engines.reference import ReferenceEngine
from edged.graph.agreement import FLOAT_TOLERANCE, relative_error
from edged.graph.form import Array, Graph
from edged.graph.passes.batch import stack
from edged.zoo.networks import seeded

NETWORKS = ("mobilenet_v1", "mobilenet_v2", "resnet50", "inception_v3")
BATCHES = (1, 32)

network = cache(seeded)


def milliseconds(contenders: Mapping[str, Callable[[], object]], seconds: float = 0.15) -> dict[str, float]:
    """The median of each, over three turns taken in rotation so that all see the same clocks."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3):
        for name, function in contenders.items():
            function()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                function()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(found) for name, found in times.items()}


def _expected(graph: Graph, images: Array) -> Iterator[tuple[int, Array]]:
    """The reference engine's answer for the first and the last image."""
    with closing(ReferenceEngine().load(Program(lambda: graph))) as runner:
        for row in {0, len(images) - 1}:
            yield row, run(runner, [images[row : row + 1]])[0][0]


def measure(engine: OpenclEngine, name: str, batch: int, tune: float, peer: bool) -> dict[str, Any]:
    program, device = Program(lambda: stack(network(name), batch)), engine.devices()[0].name
    images = np.random.default_rng(0).standard_normal(program.graph.inputs[0].shape, np.float32)
    cell: dict[str, Any] = {"network": name, "batch": batch}
    contenders: dict[str, Callable[[], Array]] = {}
    with ExitStack() as open_runners:

        def enter(label: str) -> None:
            start = time.perf_counter()
            runner = open_runners.enter_context(closing(engine.load(program, device)))
            cell[f"{label} load seconds"] = time.perf_counter() - start
            runner.write(0, images)
            contenders[label] = lambda: runner.run()[0]

        enter("untuned")
        if tune:
            cell["tuning"] = asdict(engine.tune(program, device, tune, lambda done, total: None))
            enter("tuned")
        if peer:
            from benchmarks import gpu_peer

            cell["peer"] = gpu_peer.describe()
            for layout in gpu_peer.LAYOUTS:
                contenders[f"cuDNN {layout}"] = gpu_peer.load(program.graph, images, layout)

        expected = dict(_expected(network(name), images))
        cell["errors"] = {
            label: relative_error(list(function()[list(expected)]), list(expected.values()))
            for label, function in contenders.items()
        }
        if max(cell["errors"].values()) > FLOAT_TOLERANCE:
            raise click.ClickException(f"{name} at batch {batch} gave a wrong answer: {cell['errors']}")
        cell["milliseconds"] = milliseconds(contenders)
    return cell


@click.command(help=__doc__)
@click.option("--network", "networks", multiple=True, default=NETWORKS)
@click.option("--batch", "batches", multiple=True, type=int, default=BATCHES)
@click.option("--tune", default=0.0, help="Seconds of tuning for each cell.")
@click.option("--device", help="Part of a name, or an index.")
@click.option("--peer/--no-peer", default=True, help="cuDNN, which needs PyTorch with CUDA.")
@click.option("--output", type=click.Path(path_type=Path), help="A file for every figure, as JSON.")
def main(
    networks: tuple[str, ...],
    batches: tuple[int, ...],
    tune: float,
    device: str | None,
    peer: bool,
    output: Path | None,
) -> None:
    engine = OpenclEngine({"device": device} if device else {})
    click.echo(engine.devices()[0].identity)
    cells = []
    for name in networks:
        for batch in batches:
            with tempfile.TemporaryDirectory() as folder:  # no cell inherits another's tuning
                os.environ["EDGED_CACHE_DIR"] = folder
                cells.append(cell := measure(engine, name, batch, tune, peer))
            figures = ", ".join(f"{label} {ms:.3f}" for label, ms in cell["milliseconds"].items())
            click.echo(f"{name} at batch {batch}, ms: {figures}; error {max(cell['errors'].values()):.0e}")
            if output:
                output.write_text(json.dumps(cells, indent=1))


if __name__ == "__main__":
    main()
