"""The messages of a model's trial. Each gets one reply, or an EdgedError."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from edged.graph.facts import Sizes
from edged.serving.ipc.messages import ModelSource, Placement, Stack
from edged.tensors import Tensor

if TYPE_CHECKING:
    from edged.serving.tasks.contract import Variant


@dataclass(frozen=True)
class Survey:
    """Reply: the engine's devices."""

    engine: str


@dataclass(frozen=True)
class Convert:
    """Write an ONNX model as a .tflite file. Reply: None."""

    path: str
    sizes: Sizes
    target: str


@dataclass(frozen=True)
class Describe:
    """Reply: the model's Facts."""

    path: str


@dataclass(frozen=True)
class Expect:
    """Reply: this engine's answer for the sample, as a Standard for others."""

    source: ModelSource
    placement: Placement


@dataclass(frozen=True)
class Standard:
    engine: str
    outputs: tuple[Tensor, ...]
    of_trunk: bool  # the outputs are those of the graph's trunk


@dataclass(frozen=True)
class Trial:
    """Load, run, check and time one runner. Reply: Measurement. One row must be tried before a stack."""

    source: ModelSource
    placement: Placement
    standard: Standard | None
    rows: int = 1
    seconds: float = 0.1  # of timing
    runs: int = 50  # at most


@dataclass(frozen=True)
class VariantTrial:
    """Make, load, check and time it. Reply: the bytes that it holds."""

    source: ModelSource
    placement: Placement
    variant: Variant


@dataclass(frozen=True)
class Timing:
    best: float
    mean: float
    p50: float
    p99: float


@dataclass(frozen=True)
class Measurement:
    stack: Stack
    timing: Timing
    load_seconds: float
    first_run_seconds: float
    note: str
    output_shapes: tuple[tuple[int, ...], ...]
    sums_to_one: tuple[bool, ...]
    error: float | None = None  # relative, against the standard
    fault: str = ""  # why the answer is wrong
