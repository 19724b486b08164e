"""The command that measures edged against the stock TFLite wheel and ncnn on emulated 32-bit ARM boards."""

import math
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from benchmarks.armv7 import engines, servers
from benchmarks.engines.subjects import find_models, subject
from benchmarks.harness import FILE, MODELS, BenchmarkError
from benchmarks.harness.inputs import seeded_file
from benchmarks.harness.report import Cells, bullets, figure, show
from benchmarks.serving import detection
from benchmarks.serving.contract import Answer
from benchmarks.serving.servers import Edged
from benchmarks.serving.workloads import Workload, load_workloads
from emulation.board import Board, boot
from emulation.calls import call
from emulation.host import EmulationError, cached
from emulation.roots import RECIPES, install_wheels, root

T = TypeVar("T")

# The stock wheel needs Debian 12 and VFPv4. With more cores, each would count the others' instructions.
COUNTING = Board("cortex-a15", cores=1, count=True)
SIZING = (Board("cortex-a9", cores=2), Board("cortex-a15", cores=4))
_MOBILENETS = [MODELS / f"mobilenet_v2_{kind}.tflite" for kind in ("float", "uint8")]
_YOLOS = ("yolov8n_int8_416", "yolov8n_dynrange_640")
_DETECTOR = detection.DETECTORS / "yolov8n_int8_416.tflite"
_ENGINE = "Engine alone, M instructions"
STOCK = servers.Stock("ordinary")
METHOD = (
    "Under QEMU with Debian 12 armhf; no real board. Instructions are counted on one Cortex-A15 core and "
    "ignore caches and pipelines. Stock is tflite-runtime 2.14.0, behind a plain grpcio server with "
    "ordinary Pillow code; edged has its default settings. Memory is the PSS of all the daemon's processes, "
    "sharing no library with another program. Alone, ncnn runs the same layers with empty weights, and "
    "leaves out the decoding in a detector's head. In a Detect it has the weights and tuned code around it; "
    "the client is counted too."
)


@dataclass(frozen=True)
class Row:
    title: str
    model: str
    edged: float
    stock: float | None = None  # or ncnn, where the title says so
    in_numpy: float | None = None


def engine_rows(models: Sequence[Path], picture: Path) -> Iterator[Row]:
    for model in models or filter(_takes_pictures, find_models([MODELS])):
        ours, stock, share = _on(COUNTING, partial(engines.compare, model))
        if ours:
            yield Row(_ENGINE, model.stem, ours / 1e6, stock and stock / 1e6, share)


def _takes_pictures(model: Path) -> bool:
    return not model.stem.startswith("needs_") and subject(model).takes_pictures


def _ncnn_wheel() -> Path:
    return cached("ncnn", detection.NCNN, partial(install_wheels, [detection.NCNN], RECIPES[12].python))


def ncnn_rows(models: Sequence[Path], picture: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        if not models:
            resnet = seeded_file("resnet50", Path(folder))
            models = [_MOBILENETS[0], resnet, *(detection.DETECTORS / f"{name}.tflite" for name in _YOLOS)]
        for model in models:
            ours = _on(COUNTING, partial(engines.count, "cpu", model)) or math.nan
            theirs = _on(COUNTING, partial(engines.count_ncnn, _ncnn_wheel(), model))
            yield Row("Against ncnn in float32, M instructions", model.stem, ours / 1e6, theirs / 1e6)


def request_rows(models: Sequence[Path], picture: Path) -> Iterator[Row]:
    for model in models or _MOBILENETS:
        ours, stock = (
            _on(COUNTING, partial(servers.count, server, model, picture)) for server in (Edged(), STOCK)
        )
        _check(model, load_workloads(model, [picture])[0], ours.answer, stock.answer)
        yield Row("Request, server, M instructions", model.stem, ours.server / 1e6, stock.server / 1e6)
        both = ((cost.server + cost.client) / 1e6 for cost in (ours, stock))
        yield Row("Request, server and client, M instructions", model.stem, *both)


def memory_rows(models: Sequence[Path], picture: Path) -> Iterator[Row]:
    model = (models or _MOBILENETS)[-1]
    for board in SIZING:
        size, classes = _on(board, partial(servers.memory, Edged(), model, picture))
        _check(model, load_workloads(model, [picture])[0], classes)
        yield Row(f"Memory, {board.cores} × {board.cpu}, MB", model.stem, size / 1e6)


def detect_rows(models: Sequence[Path], picture: Path) -> Iterator[Row]:
    """For a YOLOv8. The stock wheel has ordinary code around it, and ncnn tuned code."""
    for source in models or [_DETECTOR]:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(_ncnn_wheel(), folder, dirs_exist_ok=True)
            model = shutil.copyfile(source, Path(folder, source.name))
            frames = detection.load_frames(model, "", [picture])
            peers = {"the stock wheel": servers.Detecting("ordinary")} | {
                code.replace("_", " "): servers.Detecting("tuned", code=code)
                for code in detection.write_for_ncnn(model)
            }
            ours = _on(COUNTING, partial(servers.count, detection.EdgedDetect(), model, picture))
            for name, peer in peers.items():
                theirs = _on(COUNTING, partial(servers.count, peer, model, picture))
                _check(model, frames, ours.answer, theirs.answer)
                both = ((cost.server + cost.client) / 1e6 for cost in (ours, theirs))
                yield Row(f"Detect against {name}, M instructions", model.stem, *both)


def detect_memory_rows(models: Sequence[Path], picture: Path) -> Iterator[Row]:
    model, board = (models or [_DETECTOR])[-1], SIZING[0]
    size, boxes = _on(board, partial(servers.memory, detection.EdgedDetect(), model, picture))
    _check(model, detection.load_frames(model, "", [picture]), boxes)
    yield Row(f"Memory, {board.cores} × {board.cpu}, MB", model.stem, size / 1e6)


CELLS = {
    "engine": engine_rows,
    "ncnn": ncnn_rows,
    "request": request_rows,
    "memory": memory_rows,
    "detect": detect_rows,
    "detect-memory": detect_memory_rows,
}


def _on(board: Board, function: Callable[[], T]) -> T:
    return call(partial(boot, root(12), board=board), function)


def _check(model: Path, workload: Workload, *answers: Answer) -> None:
    (picture,) = workload.pictures
    for answer in answers:
        if not picture.fits(answer):
            raise BenchmarkError(
                f"for {picture.path}, {model.stem} gave {answer}, which is not LiteRT's answer"
            )


def _table(rows: Iterable[Row]) -> Iterator[Cells]:
    leads = []
    for row in rows:
        lead = row.stock and row.stock / row.edged
        leads += [lead] if lead and row.title == _ENGINE else []
        share = "" if row.in_numpy is None else f"{row.in_numpy:.0%}"
        yield [row.title, row.model, figure(row.stock), figure(row.edged), figure(lead), share]
    if leads:
        yield [
            f"Engine alone, geometric mean of {len(leads)}",
            "",
            "",
            "",
            figure(statistics.geometric_mean(leads)),
        ]


@click.command()
@click.option("--cell", "cells", type=click.Choice(list(CELLS)), multiple=True, default=list(CELLS))
@click.option("--model", "models", type=FILE, multiple=True, help="Memory uses the last.")
@click.option("--image", type=FILE, default=detection.FRAME)
def main(cells: Sequence[str], models: Sequence[Path], image: Path) -> None:
    """Count ARM instructions and measure memory on emulated boards. Other load changes neither."""
    rows = (row for cell in cells for row in CELLS[cell](models, image))
    try:
        show(["", "Model", "Peer", "edged", "Lead", "In NumPy"], _table(rows))
    except EmulationError as error:
        raise BenchmarkError(str(error)) from error
    click.echo(bullets([METHOD]))
