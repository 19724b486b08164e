"""What a graph becomes on the device: layers, each of which is one kernel launch."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from edged.graph.form import Array, Op, Shape, Tensor

Pair = tuple[int, int]


def ceil_div(total: Any, part: Any) -> Any:
    """Of integers or arrays of them."""
    return -(-total // part)


@dataclass(frozen=True)
class Window:
    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    start: Pair = (0, 0)  # the padding above and to the left
    gathers: str = "0"  # DEPTHWISE, AVERAGE or MAXIMUM, as in common.cl; 0 for a convolution
    skips_padding: bool = False  # else padding counts as zeros
    multiplier: int = 1

    @property
    def taps(self) -> int:
        return math.prod(self.size)


@dataclass(frozen=True)
class Table:
    """A constant, and how to lay out its real values for a kernel."""

    tensor: Tensor
    pack: Callable[[Array], Array]
    narrows: bool = False  # held as float16 when the layer computes in it


@dataclass(frozen=True)
class Operand:
    """The second input of an elementwise operator. Each of its pixels serves `every` in a row."""

    tensor: Tensor
    pixels: int
    every: int
    channels: int


@dataclass(frozen=True, eq=False)
class Layer:
    kernel: str  # the name of a file in kernels/
    source: Tensor
    result: Tensor
    source_shape: Shape  # NHWC, as the kernel sees the tensors
    result_shape: Shape
    window: Window = Window()
    tables: tuple[Table | None, ...] = ()  # the kernel's arguments after the tensors
    finish: tuple[str, ...] = ()  # OpenCL C statements on the value v and the operand r
    operand: Operand | None = None
    offset: int = 0  # with `pitch`: where among the channels of a wider result this one goes
    pitch: int = 0
    planes: int = 1  # how many sets of weights a convolution has, each for its share of the images
    hidden: int = 0  # the channels inside a block
    constants: Mapping[str, str | int] = field(default_factory=dict)  # those of this kernel alone

    @property
    def pixels(self) -> int:
        return math.prod(self.result_shape[:3])

    @property
    def quads(self) -> int:
        return int(ceil_div(self.result_shape[3], 4))

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.source, self.operand.tensor) if self.operand else (self.source,)

    @property
    def task(self) -> str:
        """The same for all layers that are best launched in the same way."""
        window = self.window
        return (
            f"{self.kernel} {self.source.dtype}{list(self.source_shape)} {list(self.result_shape)} "
            f"{window.gathers} {window.size} {window.stride} {window.dilation} "
            f"{self.operand is not None} {self.planes} {self.hidden} {window.multiplier}"
        )


Step = Layer | Op  # an operator runs on the host


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    aliases: Mapping[Tensor, Tensor]  # a reshaped tensor, and the one whose memory it is

    def root(self, tensor: Tensor) -> Tensor:
        return self.aliases.get(tensor, tensor)

    def layers(self) -> list[Layer]:
        return [step for step in self.steps if isinstance(step, Layer)]

    def host_ops(self) -> list[Op]:
        return [step for step in self.steps if isinstance(step, Op)]

    def read_by_host(self) -> Iterator[Tensor]:
        yield from map(self.root, self.outputs)
        yield from (self.root(tensor) for op in self.host_ops() for tensor in op.inputs if tensor)
