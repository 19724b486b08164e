"""Loads a model's variants, for their trials and for the lanes that use them."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path

from PIL.Image import Image

from edged.board.process import release_memory, resident_memory
from edged.board.resources import on_fastest_cores
from edged.engines import reference
from edged.engines.contract import Engine, Program, Runner
from edged.engines.prepared import simplify
from edged.errors import ModelError
from edged.graph.form import Graph, Model
from edged.graph.reader import read_model
from edged.serving.ipc.messages import Busy, Load, ModelSource, Placement
from edged.serving.ipc.trials import VariantTrial
from edged.serving.tasks.contract import Outputs, Query, Variant, VariantRunner
from edged.serving.worker.allowance import Send
from edged.serving.worker.loading import load_runner, program
from edged.serving.worker.rewriting import rewritten_files
from edged.serving.worker.stopwatch import time_runs
from edged.vision import SAMPLE
from edged.vision.decode import decode, framing_of
from edged.vision.pixels import PixelWriter

_TIMED_SECONDS, _TIMED_RUNS = 0.3, 50


class HeldVariants:
    """Those that an instance used last. Where it has no room for any, one takes the model's own place."""

    def __init__(self, engine: Engine, load: Load, drop_model: Callable[[], None]) -> None:
        self._engine, self._load, self._drop_model = engine, load, drop_model
        self._held: dict[str, tuple[VariantRunner, ExitStack]] = {}  # the latest comes last

    def ready(self, variant: Variant, send: Send) -> VariantRunner:
        if variant.name not in self._held:
            self.make_room(send)
            source, placement = self._load.source, self._load.placement
            self._held[variant.name] = _open(self._engine, source, placement, variant, _simplified)
        self._held[variant.name] = held = self._held.pop(variant.name)
        return held[0]

    def make_room(self, send: Send) -> None:
        send(Busy(self._load.seconds))
        if not self._load.variants_held:
            self._drop_model()
        if self._held and len(self._held) >= self._load.variants_held:
            self._held.pop(next(iter(self._held)))[1].close()
        release_memory()

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1][1].close()


def try_variant(engine: Engine, message: VariantTrial) -> int:
    """Gives the memory that it holds. Raises ModelError if it cannot be made, is wrong or is no faster."""
    with on_fastest_cores(message.placement.threads):  # or big.LITTLE's scheduler would decide
        return _try_variant(engine, message)


def _try_variant(engine: Engine, message: VariantTrial) -> int:
    source, placement, variant = message.source, message.placement, message.variant

    def load(graph: Graph) -> Runner:
        return engine.load(Program(lambda: graph), placement.device, placement.threads)

    expected = variant.expect(_simplified_once(source, placement), reference.evaluate, load)
    assert source.recipe is not None
    picture, query = decode(SAMPLE.read_bytes(), source.recipe), variant.usual_query
    plain = _plain_seconds(engine, source, placement, query, picture)
    release_memory()
    before = resident_memory()
    runner, opened = _open(engine, source, placement, variant, _simplified_once)
    with opened:
        runner.check(expected)
        if (own := _seconds(partial(runner.answer, query, picture))) >= plain:
            raise ModelError(f"it is no faster: {1000 * own:.3g} ms against {1000 * plain:.3g}")
        release_memory()
        return max(resident_memory() - before, 0)


def _plain_seconds(
    engine: Engine, source: ModelSource, placement: Placement, query: Query, picture: Image
) -> float:
    """With the host's work, and anew for each variant, as the machine may have become busier."""
    assert source.recipe is not None
    pixels = PixelWriter(source.recipe)
    with closing(load_runner(engine, source, placement)) as runner:

        def answer() -> None:
            pixels.fill(runner, [picture], 1)
            query.read(Outputs(runner.run(), 1, source.entry, source.recipe, framing_of(picture)))

        answer()
        return _seconds(answer)


def _seconds(answer: Callable[[], object]) -> float:
    return time_runs(answer, _TIMED_SECONDS, _TIMED_RUNS).best


def _simplified(source: ModelSource, placement: Placement) -> Graph:
    graph = program(source, rewrite=placement.rewrite).graph
    reference.check(graph)
    return simplify(graph)


# For a trial's process, where reading the model would otherwise take half of each variant's time.
_simplified_once = lru_cache(1)(_simplified)


def _open(
    engine: Engine,
    source: ModelSource,
    placement: Placement,
    variant: Variant,
    simplified: Callable[[ModelSource, Placement], Graph],
) -> tuple[VariantRunner, ExitStack]:
    passes = engine.passes(placement.device)

    def make() -> list[Model]:
        models = variant.rewrite(simplified(source, placement), reference.evaluate)
        for each in passes:
            models = [replace(model, graph=each(model.graph)) for model in models]
        return models

    paths = rewritten_files(source, repr((placement.rewrite, variant, [p.__name__ for p in passes])), make)
    models = list(map(read_model, paths)) or make()
    with ExitStack() as opened:
        runners = []
        for model, path in zip_longest(models, paths):
            read = partial(_graph_of, path or model)
            runner = engine.load(Program(read, path), placement.device, placement.threads)
            runners.append(opened.enter_context(closing(runner)))
            release_memory(path)
        return variant.open(models, runners), opened.pop_all()


def _graph_of(model: Model | Path) -> Graph:
    """A runner may keep its program's `read`, which must then not keep the weights."""
    return (model if isinstance(model, Model) else read_model(model)).graph
