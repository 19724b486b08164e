"""Builds a float32 graph layer by layer, working out the shapes. Images are NHWC."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from edged.graph.form import Array, Graph, Op, Shape, Tensor, constant
from edged.graph.schema import make_op

Pair = tuple[int, int]  # down, then across
# TFLite's two kinds, or the zeros on both sides as PyTorch counts them.
Padding = Literal["SAME", "VALID"] | Pair

_FUSED = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


class Builder:
    """Each method adds a layer and returns its result.

    `activation` names a one-input operator, such as "RELU6" or "HARD_SWISH"; it is fused where TFLite can.
    """

    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._ops: list[Op] = []

    def input(self, shape: Shape, name: str = "input") -> Tensor:
        self._inputs.append(Tensor(name, tuple(shape), "float32"))
        return self._inputs[-1]

    def graph(self, *outputs: Tensor) -> Graph:
        return Graph(tuple(self._ops), tuple(self._inputs), outputs)

    def op(
        self,
        kind: str,
        inputs: Sequence[Tensor | Array],
        shape: Shape,
        name: str | None = None,
        **options: Any,
    ) -> Tensor:
        """Any builtin operator with one result. Arrays become constants, of float32 or int32."""
        name = name or f"{kind.lower()}_{len(self._ops)}"
        if min(shape, default=1) < 1:
            raise ValueError(f"{name} would have the shape {shape}: its input is too small")
        tensors = [
            value
            if isinstance(value, Tensor)
            else constant(f"{name}/{index}", value, "float32" if value.dtype.kind == "f" else "int32")
            for index, value in enumerate(inputs)
        ]
        result = Tensor(name, shape, "float32")
        self._ops.append(make_op(kind, tensors, (result,), **options))
        return result

    def conv(
        self,
        x: Tensor,
        kernel: Array,
        bias: Array,
        stride: int = 1,
        padding: Padding = "SAME",
        activation: str = "NONE",
    ) -> Tensor:
        """`kernel` is [outputs, height, width, inputs]."""
        _check_channels(x, kernel.shape[3])
        x, area, options = self._window(x, kernel.shape[1:3], stride, padding)
        return self._activated("CONV_2D", (x, kernel, bias), (*area, len(kernel)), activation, **options)

    def depthwise(
        self,
        x: Tensor,
        kernel: Array,
        bias: Array,
        stride: int = 1,
        padding: Padding = "SAME",
        activation: str = "NONE",
    ) -> Tensor:
        """`kernel` is [1, height, width, outputs], with a whole number of outputs for each input."""
        multiplier = max(kernel.shape[3] // x.shape[3], 1)
        _check_channels(x, kernel.shape[3] / multiplier)
        x, area, options = self._window(x, kernel.shape[1:3], stride, padding)
        options["depth_multiplier"] = multiplier
        shape = (*area, kernel.shape[3])
        return self._activated("DEPTHWISE_CONV_2D", (x, kernel, bias), shape, activation, **options)

    def dense(
        self, x: Tensor, kernel: Array, bias: Array, activation: str = "NONE", name: str | None = None
    ) -> Tensor:
        """`x` is [rows, inputs] and `kernel` is [outputs, inputs]."""
        _check_channels(x, kernel.shape[1])
        shape = (x.size // x.shape[-1], len(kernel))
        return self._activated("FULLY_CONNECTED", (x, kernel, bias), shape, activation, name=name)

    def max_pool(self, x: Tensor, size: int, stride: int, padding: Padding = "VALID") -> Tensor:
        """Padding by a pair adds zeros, which is PyTorch's result only where `x` is never negative."""
        return self._pool("MAX_POOL_2D", x, size, stride, padding)

    def average_pool(self, x: Tensor, size: int, stride: int, padding: Padding = "VALID") -> Tensor:
        """Padding by a pair counts towards the average, as in PyTorch; "SAME" does not."""
        return self._pool("AVERAGE_POOL_2D", x, size, stride, padding)

    def mean(self, x: Tensor, keep_dims: bool = False) -> Tensor:
        """The average of each channel over the whole image."""
        rows, _, _, channels = x.shape
        shape = (rows, 1, 1, channels) if keep_dims else (rows, channels)
        return self.op("MEAN", (x, np.array([1, 2])), shape, keep_dims=keep_dims)

    def pad(self, x: Tensor, padding: Pair) -> Tensor:
        sides = (0, *padding, 0)
        shape = tuple(length + 2 * side for length, side in zip(x.shape, sides, strict=True))
        return self.op("PAD", (x, np.array([(side, side) for side in sides])), shape)

    def add(self, x: Tensor, y: Tensor | Array, activation: str = "NONE") -> Tensor:
        return self._activated("ADD", (x, y), np.broadcast_shapes(x.shape, y.shape), activation)

    def mul(self, x: Tensor, y: Tensor | Array, activation: str = "NONE") -> Tensor:
        return self._activated("MUL", (x, y), np.broadcast_shapes(x.shape, y.shape), activation)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Joined along the last axis."""
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        return self.op("CONCATENATION", parts, shape, axis=len(shape) - 1)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if math.prod(shape) != x.size:
            raise ValueError(f"{x.name} has the shape {x.shape}, which does not fill {shape}")
        return self.op("RESHAPE", (x, np.array(shape)), shape)

    def softmax(self, x: Tensor, name: str | None = None) -> Tensor:
        return self.op("SOFTMAX", (x,), x.shape, name, beta=1.0)

    def _activated(
        self,
        kind: str,
        inputs: Sequence[Tensor | Array],
        shape: Shape,
        activation: str,
        name: str | None = None,
        **options: Any,
    ) -> Tensor:
        if activation in _FUSED:
            return self.op(kind, inputs, shape, name, fused_activation_function=activation, **options)
        return self.op(activation, (self.op(kind, inputs, shape, **options),), shape, name)

    def _pool(self, kind: str, x: Tensor, size: int, stride: int, padding: Padding) -> Tensor:
        if kind == "AVERAGE_POOL_2D" and isinstance(padding, tuple) and any(padding):
            x, padding = self.pad(x, padding), "VALID"
        x, area, options = self._window(x, (size, size), stride, padding)
        return self.op(kind, (x,), (*area, x.shape[3]), filter_height=size, filter_width=size, **options)

    def _window(
        self, x: Tensor, window: Shape, stride: int, padding: Padding
    ) -> tuple[Tensor, Shape, dict[str, Any]]:
        """What a sliding window reads, the first three axes of its result, and its options."""
        if isinstance(padding, tuple):
            axes = zip(x.shape[1:3], window, padding, strict=True)
            # SAME pads the far side more where the stride leaves a remainder; only then is a PAD needed.
            if all(size == 2 * side + 1 and (length - 1) % stride == 0 for length, size, side in axes):
                padding = "SAME"
            else:
                x, padding = self.pad(x, padding) if any(padding) else x, "VALID"
        reach = (1, 1) if padding == "SAME" else window
        area = ((length - size) // stride + 1 for length, size in zip(x.shape[1:3], reach, strict=True))
        return x, (x.shape[0], *area), {"padding": padding, "stride_h": stride, "stride_w": stride}


def _check_channels(x: Tensor, expected: float) -> None:
    if x.shape[-1] != expected:
        raise ValueError(f"{x.name} has {x.shape[-1]} channels, and the kernel takes {expected:g}")
