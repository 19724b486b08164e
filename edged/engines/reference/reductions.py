"""Operators that look along an axis: sums, extremes, softmax and normalisation."""

import math

import numpy as np

from edged.engines.reference import fixed_point
from edged.engines.reference.fixed_point import Multiplier
from edged.engines.reference.kernel import (
    FLOAT,
    INDEX,
    QUANTIZED,
    Kernel,
    alike,
    per_op,
    quantization,
    type_of,
)
from edged.engines.reference.results import dequantize, quantize, store
from edged.graph.form import Array, Op


def _axes(values: Array, axes: Array) -> tuple[int, ...]:
    """Files may name an axis twice, or from the end."""
    return tuple({axis + values.ndim if axis < 0 else axis for axis in axes.ravel().tolist()})


@per_op
def _rescale(op: Op) -> Multiplier:
    return Multiplier.of(quantization(op.inputs[0]).scale / quantization(op.outputs[0]).scale)


def mean_or_sum(op: Op, values: Array, axes: Array) -> Array:
    along, keep = _axes(values, axes), op.options["keep_dims"]
    count = math.prod(values.shape[axis] for axis in along)
    if values.dtype.kind == "f":
        sums = values.sum(along, keepdims=keep)
        return np.asarray(sums / np.float32(count) if op.kind == "MEAN" else sums)
    steps = values.sum(along, np.int32, keepdims=keep).astype(np.int64)
    steps -= count * quantization(op.inputs[0]).zero_point
    rescale = _rescale(op)
    if op.kind == "MEAN":  # the division joins the multiplier, with as many bits as fit
        places = min(count.bit_length() - 1, 31 + int(rescale.exponent))
        rescale = Multiplier((rescale.mantissa << places) // count, rescale.exponent - places)
    return store(op, rescale(steps))


def _extreme(function: np.ufunc) -> Kernel:
    def compute(op: Op, values: Array, axes: Array) -> Array:
        return np.asarray(function.reduce(values, _axes(values, axes), keepdims=op.options["keep_dims"]))

    return Kernel(compute, alike(*FLOAT, *INDEX, *QUANTIZED))


def position(op: Op, values: Array, axis: Array) -> Array:
    find = values.argmax if op.kind == "ARG_MAX" else values.argmin
    return np.asarray(find(axis.item()), op.outputs[0].dtype)


def _finds_position(op: Op) -> bool:
    source, *indices = map(type_of, (*op.inputs, *op.outputs))
    return source in (*FLOAT, *QUANTIZED, "int32") and set(indices) <= set(INDEX)


@per_op
def _exponentials(op: Op) -> Array:
    """exp(beta × x) with 31 fractional bits, for x from 0 to 255 steps below a row's largest value."""
    rescale = Multiplier.of(min(op.options["beta"] * quantization(op.inputs[0]).scale * 2**26, 2**31 - 1))
    below = np.arange(256, dtype=np.int64)
    visible = below <= math.floor(31 * 2.0 ** (26 - int(rescale.exponent)))
    return np.asarray(fixed_point.exp_of_negative(rescale(-below * visible)) * visible)


def _real_softmax(op: Op, values: Array) -> Array:
    powers = np.exp((values - values.max(-1, keepdims=True)) * np.float32(op.options["beta"]))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def softmax(op: Op, values: Array) -> Array:
    if values.dtype.kind == "f":
        return _real_softmax(op, values)
    if quantization(op.outputs[0]).scale != 1 / 256:  # the only scale that the fixed-point form can give
        return quantize(_real_softmax(op, dequantize(values, op.inputs[0])), op.outputs[0])
    largest = values.max(-1, keepdims=True)
    powers = _exponentials(op).take((largest - values).view(np.uint8))
    total = ((powers + (1 << 11)) >> 12).sum(-1, keepdims=True)  # 19 fractional bits
    doublings = np.frexp(total)[1].astype(np.int64) - 20  # total / 2^doublings lies from 1 to 2
    inverse = fixed_point.reciprocal((total << 12) >> doublings)
    steps = fixed_point.shift_right(fixed_point.multiply(powers, inverse), doublings + 23)  # of 1/256
    return store(op, steps)


def l2_normalization(op: Op, values: Array) -> Array:
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), np.float32(1e-6)))


KERNELS = {
    "ARG_MAX": Kernel(position, _finds_position),
    "ARG_MIN": Kernel(position, _finds_position),
    "L2_NORMALIZATION": Kernel(l2_normalization, alike(*FLOAT)),
    "MEAN": Kernel(mean_or_sum, alike(*FLOAT, *QUANTIZED)),
    "REDUCE_MAX": _extreme(np.maximum),
    "REDUCE_MIN": _extreme(np.minimum),
    "SOFTMAX": Kernel(softmax, alike(*FLOAT, *QUANTIZED)),
    "SUM": Kernel(mean_or_sum, alike(*FLOAT, *QUANTIZED)),
}
