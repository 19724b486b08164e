"""A model that has passed its trial: what it can do, and where it may run."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, TypeVar

from edged.errors import EdgedError, InvalidArgumentError, ModelError, TransientError
from edged.graph.facts import Entry
from edged.serving.ipc.trials import Measurement
from edged.serving.models.candidates import Candidates, MakeRoom
from edged.serving.models.health import EngineHealth
from edged.serving.store.reading import Reading
from edged.serving.store.snapshot import Kept
from edged.serving.tasks import TASKS
from edged.serving.tasks.contract import Task, TriedModel
from edged.serving.trials.result import TrialResult, choose
from edged.serving.trials.runner import TrialRunner
from edged.text import listed, quoted
from edged.vision.recipe import scaling_note

T = TypeVar("T", bound=Task)


class Endpoint:
    """One signature of one version of a model. It has its own queue and instances."""

    def __init__(
        self, reading: Reading, entry: Entry, trials: TrialRunner, may_rewrite: bool, make_room: MakeRoom
    ) -> None:
        self.reading, self.name, self.version = reading, reading.files.name, reading.files.version
        self.source, self.why_no_pictures = reading.source(entry)
        if may_rewrite and (recipe := self.source.recipe):
            offered = (kind.variants(reading, self.source.entry, recipe) for kind in TASKS.values())
            self.source = replace(self.source, variants=tuple(chain.from_iterable(offered)))
        self.entry = self.source.entry  # gets the output shapes that its first trial shows
        self.candidates = Candidates(reading, self.source, trials, may_rewrite, make_room)
        self.passed: list[TrialResult] = []
        self.health: defaultdict[TrialResult, EngineHealth] = defaultdict(EngineHealth)
        self.tasks: dict[str, Task] = {}
        self.refusals: dict[str, str] = {}  # why it cannot do each of the other tasks
        self.gives_nan = False  # for some picture, on every engine
        self.handles = 0  # held by requests; it is not unloaded while there are any

    async def try_next(self) -> TrialResult | None:
        result = await self.candidates.try_next()
        if result and result.passed and not self.passed:
            self._find_tasks(result.passed)
        before = {each.placement: each for each in self.passed}
        self.passed = [each for each in self.candidates.results if each.passed]
        for each in self.passed:  # one whose variants have been tried is a new result, in the same health
            self.health[each] = self.health.pop(before.get(each.placement, each), EngineHealth())
        return result

    def usable(self) -> list[TrialResult]:
        return [result for result in self.passed if not self.health[result].fault]

    def choices(self) -> list[TrialResult]:
        """One for each device, the fastest first. The last usable one is never put in quarantine."""
        return choose(self.usable())

    def why_not_chosen(self, result: TrialResult) -> str:
        if fault := self.health[result].fault:
            return f"in quarantine: {fault}"
        (best,) = (each for each in self.choices() if each.placement.device == result.placement.device)
        if best is result:
            return ""
        how = "slower" if best.seconds < result.seconds else "not clearly faster"
        own, other = 1000 * result.seconds, 1000 * best.seconds
        return f"{how} than {best.title} in its trial: {own:.3g} ms against {other:.3g}"

    def failure(self) -> EdgedError:
        """Why no engine has passed: each cause once, with the engines that gave it."""
        causes = defaultdict(list)
        for result in self.candidates.results:
            causes[result.failure].append(result.title)
        kind = TransientError if self.candidates.to_retry else ModelError
        return kind("; ".join(f"{', '.join(titles)}: {cause}" for cause, titles in causes.items()))

    @property
    def task_names(self) -> tuple[str, ...]:
        """Of the tasks that a request can ask it for."""
        return tuple(name for name in self.tasks if name not in self.refusals)

    def task(self, kind: type[T]) -> T:
        if not self.passed:
            raise self.refusal("run this signature", str(self.failure()))
        if not isinstance(task := self.tasks.get(kind.name), kind):
            raise self.refusal(kind.name, self.refusals[kind.name])
        return task

    def refusal(self, what: str, reason: str) -> ModelError:
        instead = f". It can: {', '.join(self.task_names)}" if self.task_names else ""
        return ModelError(f"model {quoted(self.name)} cannot {what}: {reason}{instead}")

    def _find_tasks(self, measured: Measurement) -> None:
        shapes = zip(self.entry.outputs, measured.output_shapes, strict=True)
        self.entry = replace(self.entry, outputs=tuple(replace(port, shape=shape) for port, shape in shapes))
        for name, kind in TASKS.items():
            try:
                self.tasks[name] = kind(TriedModel(self.reading, self.entry, self.source.recipe, measured))
            except ModelError as error:
                self.refusals[name] = str(error)
            if kind.parameters is not None and self.why_no_pictures:  # it may still read a tensor's outputs
                self.refusals.setdefault(name, self.why_no_pictures)
            if kind.parameters is not None and (task := self.tasks.get(name)):
                task.note = "; ".join(filter(None, (task.note, scaling_note(self.source.recipe, self.entry))))


@dataclass(frozen=True, eq=False)
class ServedModel:
    endpoints: tuple[Endpoint, ...]  # the default first

    @classmethod
    async def prepare(
        cls, reading: Reading, trials: TrialRunner, may_rewrite: bool, make_room: MakeRoom
    ) -> Self:
        """Tries each signature until one engine passes. Raises the cause if none does for the default."""
        endpoints = [
            Endpoint(reading, each, trials, may_rewrite, make_room) for each in reading.facts.entries
        ]
        for endpoint in endpoints:
            while endpoint.candidates.untried and not endpoint.passed:
                await endpoint.try_next()
            if not endpoints[0].passed:
                raise endpoint.failure()
        return cls(tuple(endpoints))

    @property
    def default(self) -> Endpoint:
        return self.endpoints[0]

    @property
    def runnable(self) -> list[Endpoint]:
        return [endpoint for endpoint in self.endpoints if endpoint.passed]

    @property
    def kept(self) -> Kept:
        """What it takes to serve this version again, and to hold the next against it."""
        reading, tasks = self.default.reading, self.default.task_names
        snapshot, has_labels = reading.snapshot, bool(reading.labels)
        return Kept(
            self.default.version, snapshot.digest, reading.texts, tasks, has_labels, snapshot.originals
        )

    def endpoint(self, signature: str, input_names: set[str] | None = None) -> Endpoint:
        """By its signature's name, or else the first that takes inputs of these names."""
        if signature:
            for endpoint in self.endpoints:
                if endpoint.entry.signature == signature:
                    return endpoint
            known = listed(each.entry.signature for each in self.endpoints if each.entry.signature)
            raise InvalidArgumentError(
                f"model {quoted(self.default.name)} has no signature {quoted(signature)}; it has {known}"
            )
        matching = (e for e in self.endpoints if {port.name for port in e.entry.inputs} == input_names)
        return next(matching, self.default)
