"""Whether the daemon keeps to its memory budget, and whether swaps and cancelled streams leave memory flat.

`budget` watches a cold start and full load. `pictures` sends sixteen 50 MP files at once. `swaps` copies two
models over each other under load, with a truncated, half-filled or corrupt file before every fifth swap.
`streams` leaves each stream after its first answer. A failed request also fails the run.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import click
import psutil
from PIL import Image

from benchmarks.harness import MIB, MODELS
from benchmarks.harness.daemon import Daemon, add_model, new_home, serving, started
from benchmarks.harness.inputs import FULL_HD, encoded, sample_jpeg
from benchmarks.harness.load import all_answered, load, pictures, rows
from benchmarks.harness.processes import pss, pss_alone
from benchmarks.harness.report import Cells, conclude, show
from edged.client import AsyncClient, Client
from edged.files import model_dir
from edged.vision import SAMPLE
from edged.zoo.install import install
from edged.zoo.sources import find

_PARTS = ("budget", "pictures", "swaps", "streams")
_SWAPPED = MODELS / "mobilenet_v1_uint8.tflite", MODELS / "mobilenet_v2_uint8_logits.tflite"
_LARGE, _AT_ONCE = (8660, 5774), 16
_ALLOWED_GROWTH = 5  # MiB

Peak = tuple[str, float]  # a phase, and the most MiB that the daemon's processes took together in it


def _peak(daemon: Daemon, work: Callable[[], object]) -> float:
    sizes, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            with suppress(psutil.Error):  # a trial's process ended while it was read
                sizes.append(pss(daemon.process))

    threading.Thread(target=watch).start()
    try:
        work()
    finally:
        done.set()
    return max(sizes) / MIB


@contextmanager
def _cold_start(model: str, config: str) -> Iterator[Daemon]:
    with new_home() as home:
        add_model(home, "m", Path(model) if Path(model).is_file() else install(find(model), model_dir()).path)
        with started(home, config) as daemon:
            yield daemon


def _from_start_to_load(model: str, config: str, seconds: float) -> Iterator[Peak]:
    frame = pictures("m", sample_jpeg(FULL_HD, quality=90))
    with _cold_start(model, config) as daemon:
        yield f"{model}: trial and loading", _peak(daemon, daemon.wait_until_ready)
        peak = _peak(daemon, lambda: all_answered(load(daemon.grpc, frame, _AT_ONCE, seconds)))
        yield f"{model}: 1080p frames, {_AT_ONCE} at a time, on {daemon.placement('m').title}", peak


def _large_files() -> Iterator[tuple[str, bytes]]:
    """The sample in large flat pixels, so that sixteen fit a small queue and all meet at the decoder."""
    photo = Image.open(SAMPLE).resize(_LARGE, Image.Resampling.NEAREST)
    yield "JPEG", encoded(photo, quality=30, optimize=True)
    yield "progressive JPEG", encoded(photo, quality=30, progressive=True)
    yield "PNG", encoded(photo, "PNG")
    photo.putalpha(250)
    yield "PNG with alpha", encoded(photo, "PNG")


def _large_pictures(config: str, misses: list[str]) -> Iterator[Peak]:
    def classify(kind: str, file: bytes) -> None:
        with ThreadPoolExecutor(_AT_ONCE) as callers:
            calls = [callers.submit(client.classify, file) for _ in range(_AT_ONCE)]
        answers = Counter(str(call.exception() or call.result()[0].label) for call in calls)
        misses.extend(
            f"{n} of the {kind} files got: {text}" for text, n in answers.items() if text != expected
        )

    with _cold_start(str(MODELS / "mobilenet_v2_uint8.tflite"), config) as daemon:
        daemon.wait_until_ready()
        with Client(daemon.grpc) as client:
            expected = client.classify(SAMPLE)[0].label
            for kind, file in _large_files():
                yield (
                    f"{_AT_ONCE} × 50 MP {kind} of {len(file) / MIB:.1f} MiB",
                    _peak(daemon, partial(classify, kind, file)),
                )


def _swap(daemon: Daemon, content: bytes, bad: bytes | None = None) -> None:
    path = daemon.folder / "m.tflite"
    if bad:
        path.write_bytes(bad)
        with Client(daemon.grpc) as client:
            daemon.wait_until(lambda: client.model().refused_update, "refuse a bad file")
    before = daemon.log().count(" runs on ")
    path.write_bytes(content)
    daemon.wait_until(
        lambda: daemon.log().count(" runs on ") > before and not daemon.metric("edged_model_update_failed"),
        "swap",
    )


def _swaps(count: int) -> tuple[str, list[tuple[float, int]]]:
    first, second = (model.read_bytes() for model in _SWAPPED)
    half, message, answers = second[: len(second) // 2], rows("m", _SWAPPED[0]), 0
    bad = cycle((half, half.ljust(len(second), b"\0"), half[:8] + b"\xff" * len(half)))

    def swap(times: int) -> None:
        for number in range(times):
            _swap(daemon, first if number % 2 else second, next(bad) if number % 5 == 4 else None)

    with serving(_SWAPPED[0], {"m": ""}, "watch_seconds = 0.05") as daemon, ThreadPoolExecutor(1) as swapper:
        (daemon.folder / "m.tflite").unlink()  # a link, through which the original would be overwritten
        for content in (second, first):  # so that each has all its verdicts, and ends on the same engine
            _swap(daemon, content)
            daemon.settle()
        held = []
        for times in (10, count + count % 2):  # the first ten warm it up
            swapping = swapper.submit(swap, times)
            while not swapping.done():
                answers += all_answered(load(daemon.grpc, message, 2, 0.1)).answers
            swapping.result()
            held.append(_held(daemon))
    return f"{times} swaps, in which none of {answers:,} requests failed", held


def _cancelled_streams(count: int) -> tuple[str, list[tuple[float, int]]]:
    jpeg, callers, held = SAMPLE.read_bytes(), 10, []

    async def leave(client: AsyncClient, times: int) -> None:
        for turn in range(times):
            stream = client.classify_stream([jpeg] * 4, newest=bool(turn % 2))
            await anext(stream)
            await stream.aclose()

    async def cancel(streams: int) -> None:
        async with AsyncClient(daemon.grpc) as client:
            await asyncio.gather(*(leave(client, streams // callers) for _ in range(callers)))

    with serving(MODELS / "mobilenet_v1_025_float.tflite", {"m": ""}) as daemon:
        for streams in (count // 5, count):  # the first warm it up
            asyncio.run(cancel(streams))
            held.append(_held(daemon))
    return f"{count:,} cancelled streams", held


def _held(daemon: Daemon) -> tuple[float, int]:
    daemon.settle()
    return pss_alone(daemon.process) / MIB, daemon.process.num_fds()


@click.command(help=__doc__)
@click.option("--only", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS)
@click.option(
    "--model", default="resnet50", help="For `budget`: a file, or a zoo name, pulled if it is missing."
)
@click.option("--cores", default=4)
@click.option("--memory", default=512, help="The budget, in MiB.")
@click.option("--seconds", default=10.0, help="How long the load of `budget` lasts.")
@click.option("--swaps", default=50)
@click.option("--streams", default=5000)
def main(
    parts: Sequence[str], model: str, cores: int, memory: int, seconds: float, swaps: int, streams: int
) -> None:
    config, misses = f'cores = {cores}\nmemory = "{memory}M"', list[str]()
    peaks = {
        "budget": _from_start_to_load(model, config, seconds),
        "pictures": _large_pictures(config, misses),
    }
    leaks = {"swaps": partial(_swaps, swaps), "streams": partial(_cancelled_streams, streams)}

    def peak_row(phase: str, size: float) -> Cells:
        if size > memory:
            misses.append(f"{phase} went over the budget")
        return [phase, f"{size:.0f}"]

    def leak_row(what: str, held: list[tuple[float, int]]) -> Cells:
        (before, descriptors), (after, descriptors_after) = held
        if after - before > _ALLOWED_GROWTH:
            misses.append(f"memory grew by over {_ALLOWED_GROWTH} MiB in {what}")
        return [what, f"{before:.1f}", f"{after:.1f}", descriptors, descriptors_after]

    if chosen := [part for part in parts if part in peaks]:
        header = [f"With `--cores {cores} --memory {memory}M`", "Peak, MiB"]
        show(header, (peak_row(*peak) for part in chosen for peak in peaks[part]))
    if chosen := [part for part in parts if part in leaks]:
        header = ["Around", "MiB before", "After", "The front's descriptors before", "After"]
        show(header, (leak_row(*leaks[part]()) for part in chosen))
    conclude("Memory is the PSS of all the daemon's processes.", misses=misses)
