"""The graph form: tensors, operators and the model that holds them.

Tensors are compared by identity, so an operator refers to its tensors directly and a pass never
renumbers anything. Operator kinds and option names are those of TFLite's schema.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Quantization:
    """real = scale × (stored - zero_point), with one pair in all or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str  # NumPy's name where it has the type ("float32"), else TFLite's ("string", "int4")
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)  # a constant; raw bytes if NumPy lacks the type
    signature: Shape | None = None  # the shape with -1 for each free dimension, if there is one
    variable: bool = False  # state that operators update in place

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Op:
    """One operator. Make new ones with `schema.make_op`, which fills in the default options."""

    kind: str  # "CONV_2D", or a custom operator's own name
    inputs: tuple[Tensor | None, ...]  # None where an optional input is left out
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # "stride_w": 2, "padding": "SAME"
    version: int = 1
    custom: bytes | None = field(default=None, repr=False)  # a custom operator's options, else None
    intermediates: tuple[Tensor, ...] = ()
    opaque: bool = False  # uses a part of the format that this form does not hold, so cannot be written


@dataclass(frozen=True, eq=False)
class Graph:
    """Operators in the order they run. Control flow holds its bodies as graphs among its options."""

    ops: tuple[Op, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    name: str = "main"

    def tensors(self) -> list[Tensor]:
        """Every tensor once, in order of first use."""
        used = (t for op in self.ops for t in (*op.inputs, *op.outputs, *op.intermediates) if t is not None)
        return list(dict.fromkeys((*self.inputs, *used, *self.outputs)))

    def bodies(self) -> list["Graph"]:
        """This graph, then every graph that it calls, each once."""
        found = [self]
        for graph in found:
            for op in graph.ops:
                for value in op.options.values():
                    if isinstance(value, Graph) and value not in found:
                        found.append(value)
        return found


@dataclass(frozen=True, eq=False)
class Signature:
    """A named way in: a graph, with a name for each of its inputs and outputs, in their order."""

    key: str
    graph: Graph
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph  # the one that runs when no signature is named
    signatures: tuple[Signature, ...] = ()
    metadata: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    description: str = ""


def constant(name: str, values: Any, dtype: str, quantization: Quantization | None = None) -> Tensor:
    data = np.asarray(values, dtype, order="C")
    return Tensor(name, data.shape, dtype, quantization, data)
