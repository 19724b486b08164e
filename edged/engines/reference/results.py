"""From real or wide values to what a tensor stores, and back: quantisation and fused activations."""

import math

import numpy as np

from edged.engines.reference.fixed_point import Integers, round_away
from edged.engines.reference.kernel import QUANTIZED, per_op, quantization, type_of
from edged.graph.form import Array, Op, Tensor

ACTIVATIONS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def quantize(values: Array, tensor: Tensor) -> Array:
    steps = round_away(values / np.float32(quantization(tensor).scale))
    return saturate(steps + quantization(tensor).zero_point, tensor)


def dequantize(stored: Array, tensor: Tensor | None) -> Array:
    """The float32 values of any tensor, quantised or not."""
    if tensor is None or tensor.quantization is None:
        return stored.astype(np.float32, copy=False)
    scales, zero_points = tensor.quantization.scales, tensor.quantization.zero_points
    shape = [-1 if axis == tensor.quantization.axis and len(scales) > 1 else 1 for axis in range(stored.ndim)]
    values = stored.astype(np.float32)
    values -= np.array(zero_points, np.float32).reshape(shape)
    values *= np.array(scales, np.float32).reshape(shape)
    return values


def saturate(values: Array, tensor: Tensor) -> Array:
    limits = np.iinfo(tensor.dtype)
    return np.asarray(np.clip(values, limits.min, limits.max)).astype(tensor.dtype)


def centered(stored: Array, tensor: Tensor | None, dtype: str = "int64") -> Array:
    """Stored values as steps from zero."""
    return np.subtract(stored, quantization(tensor).zero_point, dtype=dtype)


@per_op
def _bounds(op: Op) -> tuple[float, float]:
    """What the operator's activation lets through, in stored values."""
    result = op.outputs[0]
    name = op.kind if op.kind in ACTIVATIONS else op.options.get("fused_activation_function", "NONE")
    low, high = ACTIVATIONS[name]
    if type_of(result) in QUANTIZED:
        low, high = quantize(np.array([low, high], np.float32), result).tolist()
    return low, high


def activate(op: Op, values: Array) -> Array:
    """The operator's result, from values that are the caller's own and are clamped in place."""
    low, high = _bounds(op)
    values = np.asarray(values)
    if low > -math.inf:
        np.maximum(values, values.dtype.type(low), out=values)
    if high < math.inf:
        np.minimum(values, values.dtype.type(high), out=values)
    return values.astype(op.outputs[0].dtype, copy=False)


def store(op: Op, steps: Integers) -> Array:
    """The operator's quantised result, from steps of its scale."""
    return activate(op, steps + quantization(op.outputs[0]).zero_point)
