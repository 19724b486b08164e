"""Runs every model on every engine, and holds its answer and its time against LiteRT's.

A MODEL is a .tflite or .onnx file, a folder of them, or a zoo network, which gets seeded weights; the default
is ../shared/models. A run fills the input and copies the output. "In NumPy" is the share of its time that the
engine spends outside its library or device. Each model gets a process of its own, so a crash is a row like
any other.
"""

import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.engines.subjects import difference, find_models, numpy_share, onnx_runtime, subject
from benchmarks.harness import MODELS, PLACE
from benchmarks.harness.inputs import seeded_file
from benchmarks.harness.processes import apart
from benchmarks.harness.report import Cells, conclude, figure, show
from benchmarks.harness.turns import milliseconds, timer
from edged.engines.contract import run
from edged.engines.registry import open_engine
from edged.errors import EdgedError
from edged.graph.formats import ONNX, SUFFIXES
from edged.zoo.networks import NETWORKS

_LITERT, _REFUSED = "tflite", "LiteRT does not run it"
_BASELINES = {"litert": "LiteRT", "onnxruntime": "ONNX Runtime"}


@dataclass(frozen=True)
class Outcome:
    cause: str = ""  # why it did not pass
    ours: float = 0  # milliseconds
    theirs: float = 0
    outside: float | None = None  # the share in NumPy, if the engine has a profile


def measure(path: Path, name: str, seconds: float, against: str = "litert", threads: int = 1) -> Outcome:
    try:
        model = subject(path)
        litert = model.load(open_engine(_LITERT), threads=threads)
        expected = run(litert, model.inputs)
    except EdgedError as error:
        return Outcome(f"{_REFUSED}: {error}")
    try:
        engine = open_engine(name)
        device = engine.devices()[0].name
        runner = model.load(engine, device, threads)
        wrong = difference(model, engine, device, run(runner, model.inputs), expected)
        if wrong or not seconds:
            return Outcome(wrong)
        baseline = (
            partial(run, litert, model.inputs)
            if against == "litert"
            else onnx_runtime(path, model.inputs, threads)
        )
        timers = {"ours": timer(partial(run, runner, model.inputs)), "theirs": timer(baseline)}
        times = milliseconds(timers, seconds)
        runner.close()
        return Outcome("", times["ours"], times["theirs"], numpy_share(engine, model, device))
    except EdgedError as error:
        return Outcome(str(error))


def _in_a_process(path: Path, name: str, *options: object) -> Outcome:
    try:
        return apart(measure, path, name, *options)
    except BrokenProcessPool:
        is_litert = name == _LITERT or _in_a_process(path, _LITERT, 0).cause
        return Outcome(f"{_REFUSED}: it crashes" if is_litert else "its process crashed")
    except Exception as error:
        return Outcome(f"{type(error).__name__}: {error}")


def _cells(outcome: Outcome) -> Cells:
    if not outcome.ours:
        return [outcome.cause or "pass"]
    outside = "" if outcome.outside is None else f"{outcome.outside:.0%}"
    return [
        "pass",
        figure(outcome.ours),
        figure(outcome.theirs),
        f"{outcome.ours / outcome.theirs:.2f}",
        outside,
    ]


def _summary(name: str, outcomes: Sequence[Outcome], baseline: str) -> str:
    own = [each for each in outcomes if not each.cause.startswith(_REFUSED)]
    text = f"`{name}` passes {sum(not each.cause for each in own)} of the {len(own)} that LiteRT runs"
    if ratios := [each.ours / each.theirs for each in own if each.ours]:
        text += f", in {statistics.geometric_mean(ratios):.2f} times {baseline}'s time (geometric mean)"
    with suppress(EdgedError):  # each row has said why
        text += f". It is {open_engine(name).devices()[0].identity}"
    return f"{text}."


@click.command(help=__doc__)
@click.argument("models", nargs=-1)
@click.option("--engine", "names", multiple=True, default=["cpu", "opencl", "reference"])
@click.option(
    "--against",
    type=click.Choice(list(_BASELINES)),
    default="litert",
    help="Whose time is the baseline. With onnxruntime, only ONNX files are run.",
)
@click.option("--threads", default=1)
@click.option("--seconds", default=1.0, help="Of timing, for each model and engine; 0 only checks.")
def main(models: Sequence[str], names: Sequence[str], against: str, threads: int, seconds: float) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the processes, as in the daemon's workers
    outcomes: dict[str, list[Outcome]] = {name: [] for name in names}
    baseline = _BASELINES[against]

    def rows(paths: Sequence[Path]) -> Iterator[Cells]:
        for path in (path for path in paths if against == "litert" or path.suffix == ONNX):
            for name in names:
                outcomes[name].append(outcome := _in_a_process(path, name, seconds, against, threads))
                yield [path.stem, name, *_cells(outcome)]

    with tempfile.TemporaryDirectory() as folder:
        places = [seeded_file(each, Path(folder)) if each in NETWORKS else PLACE(each) for each in models]
        header = ["Model", "Engine", "Answer", "ms", f"{baseline}, ms", f"÷ {baseline}", "In NumPy"]
        show(header, rows(find_models(places or [MODELS], SUFFIXES)))
    release = version("ai-edge-litert" if against == "litert" else against)
    conclude(
        *(_summary(name, each, baseline) for name, each in outcomes.items()),
        f"Medians of alternating turns on {threads} thread{'s' * (threads > 1)}, with {baseline} {release}.",
    )
