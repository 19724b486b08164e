"""Elementwise operators as OpenCL C statements, which any kernel can run on a value before storing it."""

import math

import numpy as np

from edged.engines.opencl.layers import Operand
from edged.engines.reference.results import ACTIVATIONS, dequantize
from edged.graph.form import Op, Shape, Tensor

_EXPRESSIONS = {
    "ABS": "fabs({0})",
    "ADD": "{0} + {1}",
    "CAST": "{0}",
    "DEQUANTIZE": "{0}",
    "DIV": "{0} / {1}",
    "EXP": "exp({0})",
    "FLOOR": "floor({0})",
    "HARD_SWISH": "{0} * clamp({0} + 3.0f, 0.0f, 6.0f) * (1.0f / 6)",
    "LEAKY_RELU": "fmax({0}, 0.0f) + fmin({0}, 0.0f) * {alpha}",
    "LOGISTIC": "1.0f / (1.0f + exp(-{0}))",
    "MAXIMUM": "fmax({0}, {1})",
    "MINIMUM": "fmin({0}, {1})",
    "MUL": "{0} * {1}",
    "NEG": "-{0}",
    "PRELU": "fmax({0}, 0.0f) + fmin({0}, 0.0f) * {1}",
    "QUANTIZE": "{0}",
    "RSQRT": "rsqrt({0})",
    "SQRT": "sqrt({0})",
    "SQUARE": "{0} * {0}",
    "SQUARED_DIFFERENCE": "({0} - {1}) * ({0} - {1})",
    "SUB": "{0} - {1}",
    "TANH": "tanh({0})",
} | dict.fromkeys(ACTIVATIONS, "{0}")


def literal(value: float) -> str:
    """Exactly this float32."""
    return f"as_float({np.float32(value).view(np.uint32):#x}u)"


def is_elementwise(op: Op) -> bool:
    if op.kind == "CAST":  # it takes stored values, where kernels see real ones
        return op.outputs[0].dtype == "float32" and not any(t and t.quantization for t in op.inputs)
    return op.kind in _EXPRESSIONS


def activation(op: Op) -> tuple[str, ...]:
    name = op.kind if op.kind in ACTIVATIONS else op.options.get("fused_activation_function", "NONE")
    low, high = ACTIVATIONS[name]
    if high < math.inf:
        return (f"v = clamp(v, {low}f, {high}f)",)
    return (f"v = fmax(v, {low}f)",) if low > -math.inf else ()


def rounding(tensor: Tensor) -> tuple[str, ...]:
    """What storing a value in the tensor would do to it, for when fusing leaves the tensor out."""
    if tensor.quantization is None:
        return ()
    scale, limits = tensor.quantization.scale, np.iinfo(tensor.dtype)
    low, high = (float(limit - tensor.quantization.zero_point) for limit in (limits.min, limits.max))
    return (f"v = clamp(round(v * {literal(1 / scale)}), {low}f, {high}f) * {literal(scale)}",)


def statements(op: Op, source: Tensor) -> tuple[tuple[str, ...], Operand | None] | None:
    """The operator on v, which holds `source`, and the operand that it needs as r.

    None where an input broadcasts in a way that the kernels do not.
    """
    shape = op.outputs[0].shape
    if source.shape != shape:
        return None
    names, operand = [], None
    for tensor in filter(None, op.inputs):
        if tensor is source:
            names.append("v")
        elif tensor.data is not None and tensor.size == 1:
            names.append(f"(float4){literal(dequantize(tensor.data, tensor).item())}")
        elif operand := _broadcast(tensor, shape or (1,)):
            names.append("r")
        else:
            return None
    expression = _EXPRESSIONS[op.kind].format(*names, alpha=literal(op.options.get("alpha", 0)))
    return (f"v = {expression}", *activation(op)), operand


def _broadcast(tensor: Tensor, shape: Shape) -> Operand | None:
    """Leaving channels aside, the axes that the operand has must be next to each other."""
    own = (1,) * (len(shape) - len(tensor.shape)) + tensor.shape
    if len(own) != len(shape) or own[-1] not in (1, shape[-1]):
        return None
    axes = [axis for axis, size in enumerate(own[:-1]) if size > 1]
    first, end = (axes[0], axes[-1] + 1) if axes else (0, 0)
    if own[first:end] != shape[first:end]:
        return None
    return Operand(tensor, math.prod(own[:-1]), math.prod(shape[end:-1]), own[-1])
