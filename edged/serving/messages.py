"""What the front and its child processes say to each other. Each message gets one reply, or an EdgedError."""

import pickle
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

from edged.engines.contract import CPU
from edged.errors import EdgedError
from edged.graph.facts import Entry
from edged.tensors import Tensor
from edged.vision.classes import Scoring
from edged.vision.recipe import Recipe

# A frame is the sizes of its pickle and of its attachments, then those themselves.
HEADER = struct.Struct("<II")


def frame(message: object) -> list[bytes | memoryview]:
    attached: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(message, 5, buffer_callback=attached.append)
    views = [buffer.raw() for buffer in attached]
    sizes = struct.pack(f"<{len(views)}I", *map(len, views))
    return [HEADER.pack(len(pickled), len(views)) + sizes + pickled, *views]


@dataclass(frozen=True)
class Source:
    """One entry of one model file, and how pictures are fed to it."""

    path: str
    entry: Entry
    recipe: Recipe | None


@dataclass(frozen=True)
class Placement:
    engine: str
    device: str = CPU
    threads: int = 1
    options: Mapping[str, object] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Stack:
    """What a runner for this many rows at once costs."""

    rows: int
    seconds: float
    memory: int


@dataclass(frozen=True)
class Survey:
    """Reply: the engine's devices."""

    engine: str
    options: Mapping[str, object]


@dataclass(frozen=True)
class Describe:
    """Reply: the model's Facts."""

    path: str


@dataclass(frozen=True)
class Trial:
    """Load, run, check and time one runner. Reply: Passed."""

    source: Source
    placement: Placement
    rows: int


@dataclass(frozen=True)
class Passed:
    stack: Stack
    note: str
    output_shapes: tuple[tuple[int, ...], ...]
    sums_to_one: tuple[bool, ...]


@dataclass(frozen=True)
class Limits:
    """Sent whenever they may have changed, and as a sign of life."""

    max_pixels: int
    decode_bytes: int
    decode_threads: int


@dataclass(frozen=True)
class Load:
    """Make and warm the runners of a slot. Reply: the seconds that one row takes."""

    slot: int
    source: Source
    placement: Placement
    stacks: tuple[Stack, ...]
    scoring: Scoring | None


@dataclass(frozen=True)
class Unload:
    slot: int


@dataclass(frozen=True)
class Task:
    """One picture, or some rows of tensors."""

    payloads: tuple[bytes, ...]  # the picture file, or the data of each input
    shapes: tuple[tuple[int, ...], ...] | None  # of each input, for one row; None for a picture
    rows: int
    outputs: tuple[int, ...]  # the outputs wanted whole
    top_k: int  # how many classes are wanted

    def __reduce__(self) -> tuple[object, ...]:
        """Attach the payloads, so that the socket makes the only copy."""
        attached = tuple(map(pickle.PickleBuffer, self.payloads))
        return Task, (attached, self.shapes, self.rows, self.outputs, self.top_k)


@dataclass(frozen=True)
class Batch:
    """Reply: Done, after any number of Busy."""

    slot: int
    tasks: list[Task]


@dataclass(frozen=True)
class Busy:
    """The lane is not hung: it has found work that may take this much longer."""

    seconds: float


@dataclass(frozen=True)
class Row:
    tensors: list[Tensor]
    classes: list[tuple[int, float]]


@dataclass(frozen=True)
class Done:
    results: list[list[Row] | EdgedError]  # for each task
    decode: list[float]  # seconds, for each task
    infer: float
    postprocess: float
