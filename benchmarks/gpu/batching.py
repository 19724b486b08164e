"""What batching gains through the daemon on a GPU.

ResNet50 with seeded weights and small JPEGs, with `max_batch = 1` against the default. Beside each figure is
where the CPU time went, since a fast GPU leaves the host as the bound.
"""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from benchmarks.harness.daemon import Daemon, serving
from benchmarks.harness.inputs import sample_jpeg, seeded_file
from benchmarks.harness.load import all_answered, load, pictures
from benchmarks.harness.processes import spawned
from benchmarks.harness.report import Cells, conclude, show
from edged.cli.loadgen import Report

_SETTINGS = {"unbatched": "max_batch = 1", "default": ""}
_CLIENTS, _IMAGES_IN_FLIGHT = 4, 256


@click.command(help=__doc__)
@click.option("--network", default="resnet50")
@click.option("--engine", default="opencl")
@click.option("--seconds", default=4.0)
@click.option("--config", default="", help="More TOML for the daemon.")
def main(network: str, engine: str, config: str, seconds: float) -> None:
    def rows(model: Path) -> Iterator[Cells]:
        for name, toml in _SETTINGS.items():
            settings = {name: f'normalize = "imagenet"\nscores = "logits"\n{toml}'}
            with serving(model, settings, f'engines = ["{engine}"]\n{config}') as daemon:
                yield from ([name, images, *_measure(daemon, images, seconds)] for images in (1, 16))

    header = [
        "Setting",
        "Images a request",
        "Images/s",
        "Mean batch",
        "Front's loop, % of a core",
        "Workers, %",
    ]
    with tempfile.TemporaryDirectory() as folder:
        show(header, rows(seeded_file(network, Path(folder))))
    conclude(
        f"{network} on `{engine}`, with {_IMAGES_IN_FLIGHT} JPEGs of 224 × 224 in flight for {seconds:g} s."
    )


def _measure(daemon: Daemon, images: int, seconds: float) -> list[str]:
    front = daemon.process

    def state() -> list[float]:
        loop = next(thread for thread in front.threads() if thread.id == front.pid)
        workers = sum(sum(child.cpu_times()[:2]) for child in front.children())
        batches = (daemon.metric(f"edged_batch_size_{part}") for part in ("sum", "count"))
        return [time.monotonic(), *batches, loop.user_time + loop.system_time, workers]

    with spawned(_CLIENTS) as clients:
        job = partial(_load, daemon.grpc, images, seconds + 3)
        loads = [clients.submit(job) for _ in range(_CLIENTS)]
        time.sleep(2)
        before = state()
        time.sleep(seconds)
        elapsed, done, batches, loop, workers = (b - a for a, b in zip(before, state(), strict=True))
        for each in loads:
            all_answered(each.result())
    return [
        f"{done / elapsed:,.0f}",
        f"{done / batches:.1f}",
        f"{100 * loop / elapsed:.0f}",
        f"{100 * workers / elapsed:.0f}",
    ]


def _load(address: str, images: int, seconds: float) -> Report:
    message = pictures("", sample_jpeg((224, 224)), images)
    return load(address, message, _IMAGES_IN_FLIGHT // images // _CLIENTS, seconds)
