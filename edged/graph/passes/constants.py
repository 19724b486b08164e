"""Computes at load what is the same on every run: above all, weights stored as float16 or int8."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from edged.graph.edit import prune
from edged.graph.form import Array, Graph, Op, Tensor, constant
from edged.graph.schema import make_op

Evaluate = Callable[[Op, Sequence[Array | None]], list[Array]]

_WEIGHTED = frozenset("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED".split())


def fold_constants(graph: Graph, evaluate: Evaluate) -> Graph:
    """The graph with a constant in place of each operator whose inputs are all constant.

    Float operators with quantised weights (a "dynamic range" model) get float weights. `evaluate` must
    know every operator of the graph.
    """
    known: dict[Tensor, Tensor] = {}
    ops = []
    for op in graph.ops:
        op = replace(op, inputs=tuple(tensor and known.get(tensor, tensor) for tensor in op.inputs))
        values = _constant_results(op, evaluate)
        if values is None:
            ops.append(_with_float_weights(op, evaluate))
        else:
            for tensor, value in zip(op.outputs, values, strict=True):
                known[tensor] = constant(tensor.name, value, tensor.dtype, tensor.quantization)
    outputs = tuple(known.get(tensor, tensor) for tensor in graph.outputs)
    return prune(replace(graph, ops=tuple(ops), outputs=outputs))


def as_float(tensor: Tensor, evaluate: Evaluate) -> Tensor:
    """A quantised constant's real values."""
    real = Tensor(tensor.name, tensor.shape, "float32")
    return replace(real, data=evaluate(make_op("DEQUANTIZE", [tensor], [real]), [tensor.data])[0])


def _constant_results(op: Op, evaluate: Evaluate) -> Sequence[object] | None:
    inputs = [tensor for tensor in op.inputs if tensor is not None]
    if op.kind == "SHAPE" and inputs[0].shape:  # an empty shape may only mean that none was declared
        return [inputs[0].shape]
    if inputs and op.outputs and all(tensor.data is not None and not tensor.variable for tensor in inputs):
        return evaluate(op, [None if tensor is None else tensor.data for tensor in op.inputs])
    return None


def _with_float_weights(op: Op, evaluate: Evaluate) -> Op:
    if op.kind not in _WEIGHTED:
        return op
    source, weights, *rest = op.inputs
    if source and source.dtype == "float32" and weights and weights.quantization and weights.data is not None:
        return replace(op, inputs=(source, as_float(weights, evaluate), *rest))
    return op
