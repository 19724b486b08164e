"""What a task must do. The core, the scheduler and the lanes pass its queries and findings on unread."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from PIL.Image import Image

    from edged.engines.contract import Runner
    from edged.graph.facts import Entry
    from edged.graph.form import Array, Graph, Model
    from edged.graph.shapes import Evaluate
    from edged.serving.ipc.messages import Input
    from edged.serving.ipc.trials import Measurement
    from edged.serving.store.reading import Reading
    from edged.vision.geometry import Framing
    from edged.vision.recipe import Recipe

T = TypeVar("T", bound="Task")


@dataclass(frozen=True)
class TriedModel:
    """What is known of a signature once it has passed a trial."""

    reading: Reading  # the model's files, facts, settings and labels
    entry: Entry  # with the output shapes that the trial showed
    recipe: Recipe | None
    measurement: Measurement


class Outputs(NamedTuple):
    """What an engine gave for some rows of one request."""

    arrays: list[Array]
    rows: int
    entry: Entry
    recipe: Recipe | None
    framing: Framing | None  # where the input lies on the picture, if it was one

    def each_row(self) -> list[Outputs]:
        if self.rows == 1:
            return [self]
        return [self.part(row, 1) for row in range(self.rows)]

    def part(self, first: int, count: int) -> Outputs:
        arrays = [a[len(a) // self.rows * first : len(a) // self.rows * (first + count)] for a in self.arrays]
        return Outputs(arrays, count, *self[2:])


class Query(Protocol):
    """What one request wants from the outputs. It is pickled for every batch, so make it a NamedTuple."""

    def size(self, entry: Entry) -> int:
        """About how many bytes the answer for one row takes."""

    def read(self, outputs: Outputs) -> list[Any]:
        """The findings for these rows, as plain data. This runs in a worker, so import NumPy only here."""


class Variant(Protocol):
    """A rewrite of a model that answers some of a task's pictures with less work. It is plain, hashable data.

    `rewrite` and `expect` get the simplified graph, and raise ModelError if the rewrite does not suit it.
    """

    @property
    def name(self) -> str: ...

    @property
    def usual_query(self) -> Query:
        """The one on which it must be faster than the model itself."""

    def takes(self, query: Query, framing: Framing) -> bool: ...

    def rewrite(self, graph: Graph, evaluate: Evaluate) -> list[Model]: ...

    def open(self, models: Sequence[Model], runners: Sequence[Runner]) -> VariantRunner:
        """With a runner for each model that `rewrite` gave."""

    def expect(self, graph: Graph, evaluate: Evaluate, load: Callable[[Graph], Runner]) -> Any:
        """What the model itself computes for a sample, for `VariantRunner.check`."""


class VariantRunner(Protocol):
    def answer(self, query: Any, picture: Image) -> list[Any]:
        """What `Query.read` would find."""

    def check(self, expected: Any) -> None:
        """Raises ModelError if it computes something else."""


class Asking(Protocol):
    """One request's way to one model."""

    @property
    def recipe(self) -> Recipe:
        """Raises ModelError if the model takes no pictures."""

    @property
    def max_message(self) -> int: ...

    def run(self, inputs: Sequence[Input], query: Query) -> Awaitable[list[Any]]: ...

    def other(self, model: str, kind: type[T]) -> tuple[T, Asking]:
        """Another model, within the same request's deadline."""


class Task(ABC):
    """One thing that one model can do.

    A task with `parameters` is served at POST /v1/NAME, and by the gRPC methods Name and NameStream if
    inference.proto has them, with one result for each picture.
    """

    name: ClassVar[str]
    parameters: ClassVar[Mapping[str, Callable[[str], Any]] | None] = None  # of `query`, with their types
    note = ""  # what it had to assume, for the model's status
    detail: ClassVar = 1  # along each side, a JPEG's pixels to decode for each of the input's

    @abstractmethod
    def __init__(self, model: TriedModel) -> None:
        """Raises ModelError with why the model cannot do it."""

    @classmethod
    def variants(cls, reading: Reading, entry: Entry, recipe: Recipe) -> Sequence[Variant]:
        """Those that are worth a trial."""
        return ()

    @abstractmethod
    def query(self) -> Query:
        """Takes the request's parameters by name. Raises InvalidArgumentError for a wrong one."""

    @abstractmethod
    def results(self, findings: list[Any]) -> list[Any]:
        """From all that `Query.read` found for a request. With `parameters`, each is a dict fit for JSON."""

    async def answer(self, asking: Asking, pictures: Sequence[Input], **parameters: Any) -> list[Any]:
        """The results for a request's pictures."""
        if self.detail > 1:
            pictures = [each._replace(detail=self.detail) for each in pictures]
        return self.results(await asking.run(pictures, self.query(**parameters)))

    def describe(self) -> str:
        """For `edged doctor`."""
        return ""
