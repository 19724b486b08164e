"""Holds the trial against real models. PLACES are files or folders; the default is ../shared/models.

Every engine must pass on every model that LiteRT runs. LiteRT with one layer made wrong must fail, unless the
fault leaves the model's answers as they were. It exits non-zero if either does not hold.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.engines.alone import reading_of
from benchmarks.engines.faults import FAULTS, WrongEngine, layer_names
from benchmarks.engines.subjects import find_models
from benchmarks.harness import MODELS, PLACE
from benchmarks.harness.report import Cells, conclude, progress, show
from edged.engines.contract import Engine, run
from edged.engines.registry import LAST_RESORT, open_engine
from edged.errors import EdgedError
from edged.graph.agreement import FLOAT_TOLERANCE, distances
from edged.serving.ipc.messages import INT8, ModelSource, Placement
from edged.serving.ipc.trials import Expect, Standard, Trial
from edged.serving.worker.loading import load_runner, program
from edged.serving.worker.samples import sample
from edged.serving.worker.standard import expect
from edged.serving.worker.trial import trial

_LITERT = Placement("tflite")
_OUTCOMES = ("passed", "rejected", "caught", "harmless", "missed")
_INPUTS = 12  # for the photo, every turn by 30°


def sources(path: Path) -> list[ModelSource]:
    """Each entry of a model, as the daemon would try it."""
    with reading_of(path) as reading:
        return [replace(reading.source(entry)[0], path=str(path)) for entry in reading.facts.entries]


def fault_in_trial(engine: Engine, source: ModelSource, placement: Placement, standard: Standard) -> str:
    return trial(engine, Trial(source, placement, standard, runs=1)).fault


def right_engines(source: ModelSource, standard: Standard, names: Sequence[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    engines = {name: open_engine(name) for name in names}
    # Under another name LiteRT gets no allowances, which shows that a fault is what the wrong ones fail by.
    for name, engine in (engines | {"unharmed": WrongEngine(FAULTS["bias"], "")}).items():
        for rewrite in ("", INT8) if source.entry.is_uint8 and name != LAST_RESORT else ("",):
            placement = Placement(name, engine.devices()[0].name, rewrite=rewrite)
            if fault := fault_in_trial(engine, source, placement, standard):
                progress(f"REJECTED on {placement.title}: {fault}")
            counts["rejected" if fault else "passed"] += 1
    return counts


def wrong_engines(source: ModelSource, standard: Standard, layers: int, seed: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    seeded, graph = random.Random(seed), program(source).graph
    for kind, fault in FAULTS.items():
        names = layer_names(graph, fault)
        if len(names) > layers:
            names = [names[0], *seeded.sample(names[1:-1], layers - 2), names[-1]]
        for name in names:
            engine = WrongEngine(fault, name, seeded.randrange(1000))
            if fault_in_trial(engine, source, Placement("wrong"), standard):
                counts["caught"] += 1
                continue
            error = _largest_change(engine, source)
            counts["missed" if error > FLOAT_TOLERANCE else "harmless"] += 1
            if error > FLOAT_TOLERANCE:
                progress(f"MISSED {kind} in {name}, which changes an answer by {error:.2g}")
    return counts


def _largest_change(engine: Engine, source: ModelSource) -> float:
    """Beyond one step, for a quantised output: far stricter than what makes such answers the same."""
    graph, inputs = program(source).graph, [sample(source, variant) for variant in range(_INPUTS)]
    with (
        closing(load_runner(engine, source, _LITERT)) as wrong,
        closing(load_runner(open_engine("tflite"), source, _LITERT)) as right,
    ):
        return max(max(distances(run(wrong, each), run(right, each), graph)) for each in inputs)


@click.command(help=__doc__)
@click.argument("places", nargs=-1, type=PLACE)
@click.option("--engine", "names", multiple=True, default=["tflite", "cpu", LAST_RESORT])
@click.option("--layers", type=click.IntRange(2), default=4, help="For each fault: first, last and others.")
@click.option("--seed", default=0, help="Picks those others, and the channels.")
def main(places: Sequence[Path], names: Sequence[str], layers: int, seed: int) -> None:
    total: Counter[str] = Counter()

    def rows() -> Iterator[Cells]:
        for path in find_models(places or [MODELS]):
            for source in sources(path):
                title = f"{path.stem} {source.entry.signature}".strip()
                try:
                    with closing(load_runner(open_engine("tflite"), source, _LITERT)) as runner:
                        run(runner, sample(source))
                except EdgedError:
                    progress(f"{title}: LiteRT does not run it")
                    continue
                standard = expect(open_engine(LAST_RESORT), Expect(source, Placement(LAST_RESORT)))
                counts = right_engines(source, standard, names) + wrong_engines(
                    source, standard, layers, seed
                )
                total.update(counts)
                yield [title, *(counts[each] for each in _OUTCOMES)]
        yield ["In all", *(total[each] for each in _OUTCOMES)]

    show(["Model", "Right engines that passed", "Rejected", "Faults caught", "Harmless", "Missed"], rows())
    conclude(misses=[f"{total[each]} were {each}" for each in ("rejected", "missed") if total[each]])
