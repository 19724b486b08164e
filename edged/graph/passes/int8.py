"""Re-encodes a uint8 graph as per-channel int8, for which current kernels are often twice as fast."""

from dataclasses import replace

import numpy as np

from edged.graph.edit import prune
from edged.graph.form import Graph, Op, Quantization, Tensor, constant
from edged.graph.schema import make_op

_CHANNEL_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
_UNWEIGHTED = frozenset(
    "ADD AVERAGE_POOL_2D CONCATENATION HARD_SWISH LOGISTIC MAX_POOL_2D MEAN MUL PAD RELU RELU6 RESHAPE "
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SQUEEZE SUB".split()
)


def can_reencode(graph: Graph) -> bool:
    return any(op.kind in _CHANNEL_AXIS and _converts(op) for op in graph.ops)


def reencode(graph: Graph) -> Graph:
    """Inputs and outputs keep their types. Operators that have no int8 form keep their uint8 tensors."""
    signed: dict[Tensor, Tensor] = {}
    ops: list[Op] = []

    def as_signed(tensor: Tensor) -> Tensor:
        if _is_uint8(tensor) and tensor not in signed:
            signed[tensor] = _shifted(tensor)
            if tensor.data is None:
                # By way of floats, which is exact, as LiteRT has SIMD kernels only for these two steps.
                real = Tensor(f"{tensor.name}/real", tensor.shape, "float32", signature=tensor.signature)
                ops.append(make_op("DEQUANTIZE", [tensor], [real]))
                ops.append(make_op("QUANTIZE", [real], [signed[tensor]]))
        return signed.get(tensor, tensor)

    for op in graph.ops:
        if not _converts(op):
            ops.append(op)
            continue
        (result,), operands = op.outputs, [tensor for tensor in op.inputs if tensor is not None]
        inputs: tuple[Tensor, ...]
        if op.kind in _CHANNEL_AXIS:
            inputs = (as_signed(operands[0]), *_per_channel(_CHANNEL_AXIS[op.kind], *operands))
        else:
            inputs = tuple(map(as_signed, operands))
        signed[result] = _shifted(result)
        ops.append(replace(op, inputs=inputs, outputs=(signed[result],)))
        ops.append(make_op("QUANTIZE", [signed[result]], [result]))  # pruned, unless something needs uint8
    return prune(replace(graph, ops=tuple(ops)))


def _is_uint8(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype == "uint8" and tensor.quantization is not None


def _converts(op: Op) -> bool:
    if (
        op.opaque
        or len(op.outputs) != 1
        or not op.inputs
        or not _is_uint8(op.inputs[0])
        or not _is_uint8(op.outputs[0])
    ):
        return False
    if op.kind in _CHANNEL_AXIS:
        return (
            len(op.inputs) > 1
            and _is_uint8(op.inputs[1])
            and all(t.data is not None for t in op.inputs[1:] if t)
        )
    if op.kind == "CONCATENATION":  # only the uint8 kernel can rescale
        return all(t and t.quantization == op.outputs[0].quantization for t in op.inputs)
    return op.kind in _UNWEIGHTED


def _shifted(tensor: Tensor) -> Tensor:
    """The same real values, exactly."""
    assert tensor.quantization is not None
    quantization = Quantization((tensor.quantization.scale,), (tensor.quantization.zero_point - 128,))
    data = None if tensor.data is None else (tensor.data ^ np.uint8(128)).view(np.int8)
    return replace(tensor, name=f"{tensor.name}/int8", dtype="int8", quantization=quantization, data=data)


def _per_channel(
    axis: int, source: Tensor, weights: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Without its zero point nearly every channel fits int8 exactly; the rest get a coarser scale."""
    assert source.quantization and weights.quantization and weights.data is not None
    centred = weights.data.astype(np.float32) - weights.quantization.zero_point
    others = tuple(index for index in range(centred.ndim) if index != axis)
    stretch = np.maximum(np.abs(centred).max(others, keepdims=True) / 127, 1)
    scales = (weights.quantization.scale * stretch.ravel()).astype(np.float32)
    zeros = (0,) * len(scales)
    sums = np.zeros(len(scales)) if bias is None or bias.data is None else bias.data.astype(np.float64)
    bias_scales = scales * np.float32(source.quantization.scale)
    return (
        constant(
            weights.name,
            np.rint(centred / stretch),
            "int8",
            Quantization(tuple(scales.tolist()), zeros, axis),
        ),
        constant(
            f"{weights.name}/bias",
            np.rint(sums / stretch.ravel()),
            "int32",
            Quantization(tuple(bias_scales.tolist()), zeros),
        ),
    )
