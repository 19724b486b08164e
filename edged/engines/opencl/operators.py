"""Single operators as layers. Kernels trust their shapes, so whatever does not add up is turned down."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edged.engines.opencl import packing
from edged.engines.opencl.elementwise import activation, literal
from edged.engines.opencl.layers import Layer, Table, Window
from edged.engines.reference import evaluate
from edged.graph.form import Op, Shape, Tensor, constant
from edged.graph.passes import fuse


def fits_device(tensor: Tensor | None) -> bool:
    """Whether kernels can read and write the tensor."""
    if tensor is None or not tensor.size:
        return False
    return tensor.dtype in ("float32", "uint8", "int8") and (
        tensor.quantization is None or len(tensor.quantization.scales) == 1
    )


def as_layer(op: Op) -> Layer | None:
    """None where there is no kernel. Elementwise operators, reshapes and joins are left to `lowering`."""
    source, *settings = op.inputs
    if op.kind not in _LAYERS or source is None or not fits_device(source) or not fits_device(op.outputs[0]):
        return None
    if any(tensor and tensor.data is None for tensor in settings):
        return None
    layer = _LAYERS[op.kind](op, source, op.outputs[0], *filter(None, settings))
    return layer and replace(layer, finish=activation(op))


def copy(source: Tensor, result: Tensor, channels: int) -> Layer:
    shape = (1, 1, source.size // channels, channels)
    return Layer("window", source, result, shape, shape, Window(gathers="MAXIMUM"), (None, None))


def _sliding(op: Op, source: Tensor, result: Tensor, size: Shape, channels: int) -> Window | None:
    """The operator's window, if it leads from the source's shape to the result's."""
    options = op.options
    stride = options["stride_h"], options["stride_w"]
    dilation = options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)
    if len(source.shape) != 4 or min(*size, *stride, *dilation) < 1:
        return None
    edges = fuse.edges(op)
    axes = zip(source.shape[1:3], edges, fuse.window(op), stride, strict=True)
    stops = ((length + sum(padding) - extent) // step + 1 for length, padding, extent, step in axes)
    if result.shape != (source.shape[0], *stops, channels):
        return None
    return Window((size[0], size[1]), stride, dilation, (edges[0][0], edges[1][0]))


def _bias(bias: Tensor | None, channels: int, source: Tensor, weights: Tensor) -> Table | None:
    if bias is None or bias.data is None:
        return Table(constant("bias", np.zeros(channels), "float32"), packing.channels)
    values = bias.data.ravel()
    if values.size != channels:
        return None
    if source.quantization and weights.quantization:  # as in TFLite, the bias's own scale is not consulted
        values = values * (source.quantization.scale * np.array(weights.quantization.scales))
    return Table(constant("bias", values, "float32"), packing.channels)


def _conv(
    op: Op, source: Tensor, result: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Layer | None:
    if len(weights.shape) != 4 or source.shape[3:] != weights.shape[3:]:
        return None
    window = _sliding(op, source, result, weights.shape[1:3], weights.shape[0])
    offsets = _bias(bias, weights.shape[0], source, weights)
    if window is None or offsets is None:
        return None
    tables = Table(weights, packing.matrix, narrows=True), offsets, None, None
    return Layer("conv", source, result, source.shape, result.shape, window, tables)


def _dense(
    op: Op, source: Tensor, result: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Layer | None:
    if len(weights.shape) != 2 or result.shape[-1:] != weights.shape[:1]:
        return None
    units, depth = weights.shape
    rows, offsets = result.size // units, _bias(bias, units, source, weights)
    if source.size != rows * depth or offsets is None:
        return None
    tables = Table(weights, packing.matrix, narrows=True), offsets, None, None
    return Layer("conv", source, result, (rows, 1, 1, depth), (rows, 1, 1, units), tables=tables)


def _depthwise(
    op: Op, source: Tensor, result: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Layer | None:
    if len(weights.shape) != 4:
        return None
    filters = weights.shape[3]
    window, offsets = (
        _sliding(op, source, result, weights.shape[1:3], filters),
        _bias(bias, filters, source, weights),
    )
    if window is None or offsets is None or filters % source.shape[3] or not weights.size:
        return None
    window = replace(window, gathers="DEPTHWISE", multiplier=filters // source.shape[3])
    tables = Table(weights, packing.channels, narrows=True), offsets
    return Layer("window", source, result, source.shape, result.shape, window, tables)


def _pool(op: Op, source: Tensor, result: Tensor) -> Layer | None:
    size = op.options["filter_height"], op.options["filter_width"]
    window = _sliding(op, source, result, size, source.shape[-1] if source.shape else 0)
    if window is None or not fuse.same_encoding(source, result):
        return None
    gathers = "AVERAGE" if op.kind == "AVERAGE_POOL_2D" else "MAXIMUM"
    if gathers == "AVERAGE" and size == source.shape[1:3] and fuse.edges(op) == ((0, 0), (0, 0)):
        return _whole_average(source, result)
    window = replace(window, gathers=gathers, skips_padding=True)
    return Layer("window", source, result, source.shape, result.shape, window, (None, None))


def _whole_average(source: Tensor, result: Tensor) -> Layer:
    images, height, width, channels = source.shape
    window = Window((height, width), gathers="AVERAGE")
    return Layer("mean", source, result, source.shape, (images, 1, 1, channels), window)


def _mean(op: Op, source: Tensor, result: Tensor, axes: Tensor) -> Layer | None:
    if len(source.shape) != 4 or axes.data is None or set(axes.data.ravel() % 4) != {1, 2}:
        return None
    images, channels = source.shape[::3]
    return (
        _whole_average(source, result)
        if result.shape in ((images, channels), (images, 1, 1, channels))
        else None
    )


def _pad(op: Op, source: Tensor, result: Tensor, amounts: Tensor) -> Layer | None:
    if len(source.shape) != 4 or amounts.data is None or amounts.shape != (4, 2):
        return None
    padded = tuple((source.shape + amounts.data.sum(1)).tolist())
    if result.shape != padded or amounts.data[::3].any() or amounts.data.min() < 0:
        return None
    window = Window(start=(int(amounts.data[1, 0]), int(amounts.data[2, 0])), gathers="MAXIMUM")
    return Layer("window", source, result, source.shape, result.shape, window, (None, None))


def _softmax(op: Op, source: Tensor, result: Tensor) -> Layer | None:
    if not source.shape or source.shape != result.shape:
        return None
    layer = copy(source, result, source.shape[-1])
    return replace(layer, kernel="softmax", tables=(), constants={"BETA": literal(op.options["beta"])})


def _resize(op: Op, source: Tensor, result: Tensor, size: Tensor) -> Layer | None:
    if len(source.shape) != 4 or size.data is None:
        return None
    if result.shape != (source.shape[0], *size.data.ravel().tolist(), source.shape[3]):
        return None
    between = []
    for old, new in zip(source.shape[1:3], result.shape[1:3], strict=True):
        # Resizing a ramp shows where each new pixel comes from, under any of the operator's options.
        ramp = np.arange(old, dtype=np.float32).reshape(1, old, 1, 1)
        position = evaluate(op, [ramp, np.array([new, 1])])[0].ravel().clip(0, old - 1)
        first = np.floor(position)
        between.append(np.stack([first, np.minimum(first + 1, old - 1), position - first], axis=1))
    table = Table(constant("between", np.concatenate(between), "float32"), packing.channels)
    constants = {"BILINEAR": int(op.kind == "RESIZE_BILINEAR")}
    return Layer("resize", source, result, source.shape, result.shape, tables=(table,), constants=constants)


_LAYERS: dict[str, Callable[..., Layer | None]] = {
    "AVERAGE_POOL_2D": _pool,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "MAX_POOL_2D": _pool,
    "MEAN": _mean,
    "PAD": _pad,
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "SOFTMAX": _softmax,
}
