"""A model as the daemon reads and runs it, but in this process and with no server."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from edged.engines.contract import Engine
from edged.errors import EdgedError, ModelError
from edged.graph.facts import TextFile
from edged.graph.form import Array
from edged.serving.ipc.messages import Done, Input, Item, Limits, Load, ModelSource, Placement, Stack
from edged.serving.ipc.trials import Measurement, Timing
from edged.serving.store.discovery import one_model
from edged.serving.store.reading import Reading
from edged.serving.store.snapshot import Snapshot, Texts
from edged.serving.tasks import TASKS
from edged.serving.tasks.contract import Query, T, Task, TriedModel
from edged.serving.worker.lane import Runners
from edged.serving.worker.lengths import describe_with_lengths
from edged.serving.worker.pictures import Decoder
from edged.settings.plain import parse_toml
from edged.vision.info import model_info

_ONE, _PLENTY = Stack(rows=1, seconds=0, memory=0), 1 << 30


@contextmanager
def reading_of(path: Path, settings: str = "") -> Iterator[Reading]:
    """`settings` stand in where it has no TOML file."""
    files, facts = one_model(str(path)), describe_with_lengths(path)
    toml = files.toml.read_text() if files.toml.exists() else settings
    labels = TextFile(found.name, found.read_text()) if (found := files.own_labels()) else None
    with path.open("rb") as file:
        info = model_info(facts.stated, parse_toml(toml), files.toml.name, labels)
        yield Reading(files, Snapshot(file, "", 0), Texts(toml, None), facts, info, ())


def tasks_of(reading: Reading, source: ModelSource, outputs: Sequence[Array]) -> dict[str, Task]:
    """The tasks for pictures that a model with such outputs can do."""
    shapes, tasks = tuple(output.shape for output in outputs), {}
    measured = Measurement(_ONE, Timing(0, 0, 0, 0), 0, 0, "", shapes, (False,) * len(shapes))
    for kind in TASKS.values():
        if kind.parameters is not None:
            with suppress(ModelError):
                tasks[kind.name] = kind(TriedModel(reading, source.entry, source.recipe, measured))
    return tasks


def with_variants(source: ModelSource, reading: Reading, task: Task) -> ModelSource:
    assert source.recipe
    return replace(source, variants=tuple(task.variants(reading, source.entry, source.recipe)))


class Lane:
    """A worker's own code for one model. A task can ask it as it asks the daemon's core."""

    max_message = _PLENTY

    def __init__(self, engine: Engine, source: ModelSource, placement: Placement, task: Task) -> None:
        assert source.recipe
        self.recipe, self.task, decoder = source.recipe, task, Decoder()
        self.others: Mapping[str, Lane] = {}  # for a task that goes on to a second model
        decoder.configure(Limits(max_pixels=_PLENTY, decode_bytes=_PLENTY, decode_threads=1))
        self._runners = Runners(engine, Load(0, source, placement, (_ONE,), variants_held=1), decoder)

    def close(self) -> None:
        self._runners.close()

    def batch(self, inputs: Sequence[Input], query: Query) -> Done:
        done = self._runners.run([Item((each,), query) for each in inputs], lambda _: None)
        if error := next((each for each in done.findings if isinstance(each, EdgedError)), None):
            raise error
        return done

    async def run(self, inputs: Sequence[Input], query: Query) -> list[Any]:
        findings: Any = self.batch(inputs, query).findings
        if inputs[0].crops:  # they are buffers, which a worker's pipe turns into bytes
            findings = pickle.loads(pickle.dumps(findings, 5))
        return [each for found in findings for each in found]

    def other(self, model: str, kind: type[T]) -> tuple[T, "Lane"]:
        return cast(T, self.others[model].task), self.others[model]

    def answer(self, picture: Input, **parameters: Any) -> Any:
        """The task's result. Nothing here ever waits, so one step ends the coroutine, with no event loop."""
        try:
            self.task.answer(self, [picture], **parameters).send(None)
        except StopIteration as end:
            return end.value[0]
