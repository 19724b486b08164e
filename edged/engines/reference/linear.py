"""Operators with weights: convolutions and FULLY_CONNECTED.

Dynamic-range weights are used at their real values. TFLite also rounds the activations to 8 bits
there, for speed, which only adds noise.
"""

from collections.abc import Callable

import numpy as np

from edged.engines.reference.fixed_point import Multiplier, round_away
from edged.engines.reference.kernel import Kernel, per_op, quantization, type_of
from edged.engines.reference.results import activate, centered, store
from edged.engines.reference.windows import slides
from edged.graph.form import Array, Op

_BLOCK = 1 << 16  # elements widened at a time: bounds the temporaries, and keeps them in the cache
_INT8 = ("quantized int8", "per-channel int8")
# For each type of input and result: the types of weights, and of the bias.
_TYPES = {
    "float32": (("float32", *_INT8), "float32"),
    "quantized uint8": (("quantized uint8",), "int32"),
    "quantized int8": (_INT8, "int32"),
}


def conv(op: Op, image: Array, weights: Array, bias: Array | None = None) -> Array:
    """A sum over the filter's taps, each a matrix product; padding adds nothing, so it is never made."""
    filters, height, width, depth = weights.shape
    groups = image.shape[3] // depth
    rows, columns = slides(op, image, height, width)
    sums = np.zeros((len(image), rows.stops, columns.stops, filters), _sum_type(image))
    for group in range(groups):
        channels = slice(group * depth, (group + 1) * depth)
        results = slice(group * filters // groups, (group + 1) * filters // groups)
        for y, to_rows, from_rows in rows.reach():
            for x, to_columns, from_columns in columns.reach():
                pixels = image[:, from_rows, from_columns, channels]
                sums[:, to_rows, to_columns, results] += _product(op, pixels, weights[results, y, x])
    return _finish(op, sums, bias)


def depthwise_conv(op: Op, image: Array, weights: Array, bias: Array | None = None) -> Array:
    _, height, width, filters = weights.shape
    rows, columns = slides(op, image, height, width)
    if image.dtype.kind != "f":
        image, weights = centered(image, op.inputs[0], "int32"), centered(weights, op.inputs[1], "int32")
    if filters != image.shape[3]:  # files misstate depth_multiplier, so TFLite goes by the shapes too
        image = image.repeat(filters // image.shape[3], axis=3)
    sums = np.zeros((len(image), rows.stops, columns.stops, filters), image.dtype)
    for y, to_rows, from_rows in rows.reach():
        for x, to_columns, from_columns in columns.reach():
            sums[:, to_rows, to_columns] += image[:, from_rows, from_columns] * weights[0, y, x]
    return _finish(op, sums, bias)


def fully_connected(op: Op, values: Array, weights: Array, bias: Array | None = None) -> Array:
    rows = values if op.options["keep_num_dims"] else values.reshape(-1, weights.shape[1])
    return _finish(op, _product(op, rows, weights), bias)


def _sum_type(values: Array) -> str:
    # float64 holds every sum of 8-bit products exactly and, unlike integers, is multiplied by BLAS.
    return "float32" if values.dtype.kind == "f" else "float64"


def _product(op: Op, values: Array, weights: Array) -> Array:
    """values × weightsᵀ over their last axes, before any scale."""
    if values.dtype.kind != "f":
        values = centered(values, op.inputs[0], "float64")
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
    if weights.dtype.kind == "f":
        sums = rows @ weights.T
    else:
        step = max(16, _BLOCK // weights.shape[1])
        blocks = (weights[start : start + step] for start in range(0, len(weights), step))
        sums = np.hstack([rows @ centered(block, op.inputs[1], rows.dtype.name).T for block in blocks])
    return np.reshape(sums, (*values.shape[:-1], len(weights)))


@per_op
def _rescale(op: Op) -> Callable[[Array], Array]:
    """From sums to steps of the result. TFLite's FULLY_CONNECTED alone does this in floating point."""
    source, weights, result = (quantization(t) for t in (*op.inputs[:2], op.outputs[0]))
    factors = source.scale * np.array(weights.scales) / result.scale
    if op.kind == "FULLY_CONNECTED":
        return lambda sums: round_away(sums * factors)
    multiplier = Multiplier.of(factors)
    return lambda sums: multiplier(sums.astype(np.int64))


def _finish(op: Op, sums: Array, bias: Array | None) -> Array:
    weights = op.inputs[1]
    if op.outputs[0].quantization is None and weights and weights.quantization:
        sums *= np.array(weights.quantization.scales, np.float32)
    if bias is not None:
        sums += bias.ravel()
    if op.outputs[0].quantization is None:
        return activate(op, sums)
    rows = sums.reshape(-1, sums.shape[-1])
    result = np.empty(rows.shape, op.outputs[0].dtype)
    step = max(1, _BLOCK // rows.shape[1])
    for start in range(0, len(rows), step):
        result[start : start + step] = store(op, _rescale(op)(rows[start : start + step]))
    return result.reshape(sums.shape)


def _weighted(channel_axis: int) -> Callable[[Op], bool]:
    def accepts(op: Op) -> bool:
        source, weights, bias = map(type_of, (*op.inputs, None, None, None)[:3])
        weight_types, bias_type = _TYPES.get(source, ((), ""))
        if weights not in weight_types or bias not in (bias_type, "nothing"):
            return False
        if weights in _INT8 and any(quantization(op.inputs[1]).zero_points):
            return False
        if weights.startswith("per-channel") and quantization(op.inputs[1]).axis != channel_axis:
            return False
        return type_of(op.outputs[0]) == source and not op.options.get("weights_format")

    return accepts


KERNELS = {
    "CONV_2D": Kernel(conv, _weighted(channel_axis=0)),
    "DEPTHWISE_CONV_2D": Kernel(depthwise_conv, _weighted(channel_axis=3)),
    "FULLY_CONNECTED": Kernel(fully_connected, _weighted(channel_axis=0)),
}
