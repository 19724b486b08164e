"""How old a stream's answers get with `newest`, and what `skip_still` saves and notices in a noisy scene."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks.harness import IMAGES, MODELS
from benchmarks.harness.daemon import serving
from benchmarks.harness.inputs import FULL_HD, camera, frame_of
from benchmarks.harness.processes import cpu_clock
from benchmarks.harness.report import Cells, conclude, figure, show
from edged.client import Client
from edged.client.answers import Result
from edged.frames import Picture
from edged.graph.form import Array
from edged.vision import SAMPLE

_PARTS = ("newest", "still")
_FAST_RATE, _RUN_SECONDS = 30, 0.1
_SLOW = f'engines = ["faulty"]\ncores = 1\nengine_options.faulty.seconds = {_RUN_SECONDS}'
_STILL_RATE, _NOISY_FRAMES = 15, 8  # which are shown in turn
_OBJECT, _CONTRAST = round(0.03 * FULL_HD[0]), 30


def _answered(results: Iterable[Result[Any]]) -> Iterator[Result[Any]]:
    for result in results:
        if result.error:
            raise result.error
        yield result


def _newest(seconds: float) -> Cells:
    frames, ages, dropped = camera([SAMPLE.read_bytes()], _FAST_RATE, round(seconds * _FAST_RATE)), [], 0
    model = MODELS / "mobilenet_v1_025_float.tflite"
    with serving(model, {"slow": "max_batch = 1"}, _SLOW) as daemon, Client(daemon.grpc) as client:
        start = time.monotonic()
        for result in _answered(client.classify_stream(frames, newest=True)):
            ages.append(time.monotonic() - start - result.number / _FAST_RATE)
            dropped += result.dropped
    title = f"{_FAST_RATE} frames a second into a model that manages {1 / _RUN_SECONDS:.0f}"
    return [title, len(ages), dropped, figure(max(ages) / _RUN_SECONDS)]


def _still(model: Path, kinds: Sequence[str], noise: float, seconds: float, objects: int) -> Iterator[Cells]:
    scene, random = (
        np.asarray(Image.open(IMAGES / "scenes/kites.jpg").resize(FULL_HD)),
        np.random.default_rng(0),
    )
    noisy = [scene + noise * random.standard_normal(scene.shape, np.float32) for _ in range(_NOISY_FRAMES)]
    with serving(model, {"detector": ""}) as daemon, Client(f"unix:{daemon.socket}") as client:
        for kind in kinds:
            frames = [_frame(pixels, kind) for pixels in noisy]
            list(
                client.detect_stream(camera(frames, _STILL_RATE, 8))
            )  # loads the networks that are fitted to it
            clock, costs = cpu_clock(daemon.process), []
            for skips, length in ((False, seconds / 3), (True, seconds)):
                before, count = clock(), round(length * _STILL_RATE)
                results = list(
                    _answered(client.detect_stream(camera(frames, _STILL_RATE, count), skip_still=skips))
                )
                costs.append(1000 * (clock() - before) / count)
            runs, noticed = sum(not each.repeated for each in results), 0
            for _ in range(objects):
                shown = [*frames[:2], _frame(_with_object(noisy[2], random), kind)]
                *_, still, changed = client.detect_stream(shown, skip_still=True)
                noticed += still.repeated and not changed.repeated
            figures = map(figure, (*costs, costs[0] / costs[1]))
            yield [kind.upper(), *figures, f"{runs} of {count}", f"{noticed} of {objects}"]


def _frame(pixels: Array, kind: str) -> Picture:
    return frame_of(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), kind)


def _with_object(pixels: Array, random: np.random.Generator) -> Array:
    """A square that is a little lighter or darker than what lies behind it."""
    (x, y), pixels = random.integers(np.subtract(FULL_HD, _OBJECT)), pixels.copy()
    patch = pixels[y : y + _OBJECT, x : x + _OBJECT]
    patch += _CONTRAST if patch.mean() < 128 else -_CONTRAST
    return pixels


@click.command(help=__doc__)
@click.option("--only", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS)
@click.option("--seconds", type=click.FloatRange(0.5), default=9.0, help="How long each camera runs.")
@click.option("--model", type=Path, default=MODELS / "detectors/yolov8n_dynrange_640.tflite")
@click.option("--format", "kinds", multiple=True, default=["i420", "rgbx"], help="A raw format, or jpeg.")
@click.option("--noise", default=6.0, help="Its standard deviation, in levels of 255.")
@click.option("--objects", default=10, help="How many to show, each somewhere else.")
def main(
    parts: Sequence[str], seconds: float, model: Path, kinds: Sequence[str], noise: float, objects: int
) -> None:
    if "newest" in parts:
        show(
            ["With `newest`", "Answered", "Dropped", "The oldest answer, in inference times"],
            [_newest(seconds)],
        )
    if "still" in parts:
        header = ["Frames", "The daemon's CPU-ms a frame", "With `skip_still`", "Ratio", "Frames run"]
        show([*header, "Squares noticed at once"], _still(model, kinds, noise, seconds, objects))
    conclude()
