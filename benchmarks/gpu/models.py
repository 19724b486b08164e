"""Other people's image models on the opencl engine, one picture at a time, from host memory to host memory.

"Network" starts with the input's bytes and ends with the outputs. A task goes on to the classes, boxes, mask
or keypoints. "In a lane" is what the daemon adds to that: it starts with a Pillow image, and checks for NaN.
"Fitted" is that with the network fitted to the picture. The census checks the answers.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import click

from benchmarks.engines.alone import Lane, reading_of, tasks_of, with_variants
from benchmarks.engines.subjects import PHOTO, find_models, is_picture
from benchmarks.harness import MODELS, PLACE
from benchmarks.harness.report import Cells, conclude, show
from benchmarks.harness.turns import Timer, milliseconds, timer
from edged.board.process import tame_malloc
from edged.engines.contract import Engine, Runner
from edged.engines.opencl import OpenclEngine
from edged.errors import EdgedError
from edged.graph.form import Array, Graph
from edged.serving.ipc.messages import Input, ModelSource, Placement
from edged.serving.tasks.contract import Outputs
from edged.serving.worker.loading import load_runner, program
from edged.serving.worker.samples import sample
from edged.vision.decode import decode, framing_of
from edged.vision.pixels import PixelWriter

# What a user would have to add for files that do not say what they are.
_SETTINGS = {"yolox_nano_channels_first": 'detector = "yolox"', "fomo_faces": 'detector = "fomo"'}
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_COLUMNS = ("Network", "With its task", "In a lane", "Fitted")
_SECONDS = 0.3  # for each


def multiply_adds(graph: Graph) -> int:
    return sum(
        op.outputs[0].size // op.outputs[0].shape[-1] * math.prod(op.inputs[1].shape)
        for op in graph.ops
        if op.kind in _WEIGHTED and op.inputs[1]
    )


def _network(runner: Runner, source: ModelSource) -> Callable[[], list[Array]]:
    inputs, scaling, pixels = sample(source), None, None
    if source.recipe:
        writer, picture = PixelWriter(source.recipe), decode(PHOTO.read_bytes(), source.recipe)
        writer.write(picture, inputs[0].reshape(-1))
        if (memory := runner.pixel_input(writer.gain, writer.offset)) is not None:
            writer.write_bytes(picture, memory.reshape(-1))
            scaling, pixels = (writer.gain, writer.offset), memory.copy()

    def network() -> list[Array]:
        for index, values in enumerate(inputs):
            if index == 0 and scaling and (memory := runner.pixel_input(*scaling)) is not None:
                memory[...] = pixels  # a float input travels as bytes, as it does in the daemon
            else:
                runner.write(index, values)
        return runner.run()

    return network


def _in_lane(lane: Lane) -> Timer:
    picture, query = Input(PHOTO.read_bytes()), lane.task.query()

    def once() -> float:
        done = lane.batch([picture], query)
        return done.infer + done.postprocess

    return once


def _measure(engine: Engine, path: Path, opened: ExitStack) -> Iterator[Cells]:
    """Nothing if it takes no pictures."""
    reading = opened.enter_context(reading_of(path, _SETTINGS.get(path.stem, "")))
    source, _ = reading.source(reading.facts.entries[0])
    if not is_picture(source.entry.inputs[0].shape):
        return
    placement = Placement("opencl", engine.devices()[0].name)
    runner = opened.enter_context(closing(load_runner(engine, source, placement)))
    timers = [timer(network := _network(runner, source))]
    if (recipe := source.recipe) and (
        task := next(iter(tasks_of(reading, source, network()).values()), None)
    ):
        query, framing = task.query(), framing_of(decode(PHOTO.read_bytes(), recipe))
        timers.append(timer(lambda: query.read(Outputs(network(), 1, source.entry, recipe, framing))))
        fitted = with_variants(source, reading, task)
        for each in (source, fitted) if fitted.variants else (source,):
            timers.append(_in_lane(opened.enter_context(closing(Lane(engine, each, placement, task)))))
    times = milliseconds(dict(zip(_COLUMNS, timers, strict=False)), _SECONDS * len(timers))
    cells = (f"{times[column]:.2f}" if column in times else "" for column in _COLUMNS)
    yield [path.stem, f"{multiply_adds(program(source).graph) / 1e9:.2f}", *cells, runner.note]


@click.command(help=__doc__)
@click.argument("places", nargs=-1, type=PLACE)
@click.option("--device", help="Part of a name, or an index.")
def main(places: tuple[Path, ...], device: str | None) -> None:
    tame_malloc()  # as the daemon's workers do
    engine = OpenclEngine({"device": device} if device else {})

    def rows() -> Iterator[Cells]:
        for path in find_models(places or [MODELS]):
            try:
                with ExitStack() as opened:
                    yield from _measure(engine, path, opened)
            except EdgedError as error:
                yield [path.stem, "", *[""] * len(_COLUMNS), error]

    show(["Model", "Billion multiply-adds", *_COLUMNS, "Note"], rows())
    conclude(f"Median milliseconds on {engine.devices()[0].identity}.")
