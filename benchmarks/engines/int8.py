"""Holds int8 models against their float sources. MODELS are pairs of files: FLOAT INT8.

It times both on `tflite` and `cpu`. An ONNX source is timed on ONNX Runtime. With --pictures, it also
compares the answers of two .tflite files, and counts their top-1 hits if the folder has a labels.tsv.
Each .tflite file must have its scaling inside, as those from `edged pull` and `edged convert` do.
"""

import csv
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.engines.subjects import onnx_runtime
from benchmarks.harness import FILE
from benchmarks.harness.report import conclude, figure, show
from benchmarks.harness.turns import Timer, milliseconds, timer
from edged.convert.agreement import Outputs, Subject, measure
from edged.convert.check import outputs_of
from edged.convert.pictures import as_inputs, find_files
from edged.engines.contract import Program, run
from edged.engines.registry import open_engine
from edged.graph.form import Array
from edged.graph.reader import read_model
from edged.vision import SAMPLE
from edged.vision.decode import decode

ENGINES = ("tflite", "cpu")


def _program(path: Path) -> Program:
    return Program(lambda: read_model(path).graph, path)


def _inputs(path: Path, files: Sequence[Path]) -> Iterator[Array]:
    subject = Subject.read(path)
    pictures = (decode(file.read_bytes(), subject.recipe) for file in files)
    return as_inputs(pictures, subject.recipe, subject.entry.inputs[0])


def times(source: Path, quantized: Path, seconds: float) -> list[str]:
    """For each engine: the milliseconds in float, and how many times as fast it is in int8."""
    is_onnx, runs = source.suffix == ".onnx", dict[tuple[Path, str], Timer]()
    for path in (quantized,) if is_onnx else (source, quantized):
        inputs = list(_inputs(path, [SAMPLE]))
        runs |= {
            (path, name): timer(partial(run, open_engine(name).load(_program(path)), inputs))
            for name in ENGINES
        }
    if is_onnx:
        values = np.random.default_rng(0).random(inputs[0].shape, np.float32)
        runs |= dict.fromkeys(((source, name) for name in ENGINES), timer(onnx_runtime(source, [values])))
    found = milliseconds(runs, seconds)
    pairs = ((found[source, name], found[quantized, name]) for name in ENGINES)
    return [cell for before, after in pairs for cell in (figure(before), f"{before / after:.2f}")]


def answers(source: Path, quantized: Path, folder: Path, engine: str) -> str:
    classes: dict[Path, int] = {}
    if (table := folder / "labels.tsv").exists():
        rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
        classes = {folder / row["file"]: int(row["index_1000"]) for row in rows}
    files, subject, hits = list(classes or find_files(folder)), Subject.read(source), np.zeros(2, int)

    def pairs() -> Iterator[tuple[Outputs, Outputs]]:
        before, after = (outputs_of(_program(p), _inputs(p, files), [engine]) for p in (source, quantized))
        for file, expected, found in zip(files, before, after, strict=True):
            hits[:] += [outputs[0].argmax() == classes.get(file) for outputs in (expected, found)]
            yield expected, found

    found = measure(subject, pairs())
    return f"{found}" + f"; {hits[0]} hits in float, {hits[1]} in int8" * bool(classes and found.classes)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=FILE)
@click.option("--pictures", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--engine", default="tflite", help="For the answers.")
@click.option("--seconds", default=3.0, help="For the times of each pair.")
def main(models: Sequence[Path], pictures: Path | None, engine: str, seconds: float) -> None:
    if len(models) % 2:
        raise click.UsageError(f"got {len(models)} files; expected pairs of a float model and its int8 form")
    header = ["Model", *(title for name in ENGINES for title in ("Float, ms", f"Times as fast on `{name}`"))]
    rows = (
        [
            source.stem,
            *times(source, int8, seconds),
            *([answers(source, int8, pictures, engine)] if pictures else []),
        ]
        for source, int8 in zip(models[::2], models[1::2], strict=True)
    )
    show(header + ["Answers"] * bool(pictures), rows)
    conclude("Medians of alternating turns on one thread. An ONNX file's time in float is ONNX Runtime's.")
