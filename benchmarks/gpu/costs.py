"""Times many tiles of the benchmark's layers, and fits the costs that choose tiles on an untuned desktop GPU.

\b
python -m benchmarks gpu-costs collect timings.json     (on the GPU)
python -m benchmarks gpu-costs fit timings.json         (anywhere; needs SciPy)
"""

import json
import time
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import click
import numpy as np

from benchmarks.gpu.networks import NETWORKS, network
from edged.engines.opencl import OpenclEngine, estimates, forms
from edged.engines.opencl.layers import Layer
from edged.engines.opencl.lowering import lower
from edged.engines.opencl.tiles import Hardware
from edged.graph.passes.batch import stack

H100 = Hardware(units=132, threads=1024, local_bytes=49152, desktop=True)
_BATCHES = (1, 8, 16)  # a batch of 32 runs in parts


def layers() -> dict[str, Layer]:
    plans = (lower(stack(network(name), batch)) for name in NETWORKS for batch in _BATCHES)
    return {layer.task: layer for plan in plans for layer in forms.every_layer(plan, half=False)}


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--seconds", default=120.0)
def collect(output: Path, seconds: float) -> None:
    engine = OpenclEngine()
    gpu = engine.open()
    from edged.engines.opencl import choices, testbed, tuner

    searches = tuner.searches_for(layers().values(), choices.Choices(gpu.hardware, gpu.store, half=False))
    end = time.monotonic() + seconds
    tuner.explore(testbed.Testbed(gpu, half=False), searches, lambda: time.monotonic() < end, engine.open)
    found = {search.layer.task: [[*t.tile, t.microseconds] for t in search.timings] for search in searches}
    output.write_text(json.dumps(found))


@main.command()
@click.argument("timings", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def fit(timings: tuple[Path, ...]) -> None:
    least_squares = import_module("scipy.optimize").least_squares
    rows: dict[str, list[list[float]]] = defaultdict(list)
    for path in timings:
        for task, found in json.loads(path.read_text()).items():
            rows[task] += found
    samples = [(layer, np.array(rows[task])) for task, layer in layers().items() if rows[task]]
    start = np.log(estimates.Costs())

    def errors(logs: np.ndarray) -> list[np.ndarray]:
        costs = estimates.Costs(*np.exp(logs))
        return [
            np.log(estimates.microseconds(layer, table[:, :-1].astype(int), H100, costs) / table[:, -1])
            for layer, table in samples
        ]

    def residuals(logs: np.ndarray) -> np.ndarray:
        parts = [0.1 * (logs - start)]
        for (_, table), error in zip(samples, errors(logs), strict=True):
            # Above all, the tiles that the estimate favours should be fast ones.
            slowness = np.log(table[:, -1] / table[:, -1].min())
            favour = np.exp(-(error + slowness) / 0.04)
            parts += [0.5 * (error - 0.6 * error.mean()), [3 * favour @ slowness / favour.sum()]]
        return np.concatenate(parts)

    fitted = least_squares(residuals, start, loss="soft_l1", f_scale=0.3, max_nfev=20, diff_step=1e-2).x
    for name, value in zip(estimates.Costs._fields, np.exp(fitted), strict=True):
        click.echo(f"    {name}: float = {float(f'{value:.3g}'):g}")
    for label, logs in (("before", start), ("after", fitted)):
        pairs = zip(samples, errors(logs), strict=True)
        losses = [
            table[(np.exp(error) * table[:, -1]).argmin(), -1] / table[:, -1].min()
            for (_, table), error in pairs
        ]
        click.echo(f"{label}, the estimate's pick takes {np.mean(losses):.3f} times as long as the fastest")
