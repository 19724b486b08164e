"""LiteRT with one layer made subtly wrong, in whichever graph it meets that layer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edged.engines.contract import CPU, Program, Runner
from edged.engines.tflite import TfliteEngine
from edged.graph.edit import operands
from edged.graph.form import Graph, Op, Tensor, constant
from edged.graph.passes.standard import TRANSPOSE_CONV_WITH_BIAS
from edged.graph.schema import make_op

# The operators that take a layer's place; none if the fault does not apply to it. The number picks channels.
Fault = Callable[[Op, int], list[Op]]

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", TRANSPOSE_CONV_WITH_BIAS)


def drop_bias(op: Op, _: int) -> list[Op]:
    at = 3 if op.kind == "TRANSPOSE_CONV" else 2
    if len(op.inputs) <= at or (bias := op.inputs[at]) is None:
        return []
    zeros = constant(bias.name, np.zeros(bias.shape), bias.dtype, bias.quantization)
    return [replace(op, inputs=(*op.inputs[:at], zeros))]


def shift_padding(op: Op, _: int) -> list[Op]:
    """One more row and column before the input, and one fewer behind it."""
    source, weights = operands(op)[:2]
    if op.kind not in _LAYERS[:2] or max(weights.shape[1:3]) == 1:
        return []
    shift = np.array([0, *(side > 1 for side in weights.shape[1:3]), 0])
    padded = _like(source, tuple((source.shape + shift).tolist()))
    shifted = _like(source, source.shape)
    settings = (constant("slice", values, "int32") for values in ([0] * 4, -shift, [1] * 4))
    whole_axes = sum(1 << axis for axis in range(4) if not shift[axis])
    return [
        make_op("PAD", (source, constant("padding", np.stack([shift, 0 * shift], 1), "int32")), (padded,)),
        make_op("STRIDED_SLICE", (padded, *settings), (shifted,), end_mask=whole_axes),
        replace(op, inputs=(shifted, *op.inputs[1:])),
    ]


def swap_channels(op: Op, seed: int) -> list[Op]:
    (result,) = op.outputs
    if not result.shape or result.shape[-1] < 2:
        return []
    order = np.arange(result.shape[-1])
    pair = np.random.default_rng(seed).choice(order, 2, replace=False)
    order[pair] = pair[::-1]
    right = _like(result, result.shape)
    return [
        replace(op, outputs=(right,)),
        make_op("GATHER", (right, constant("order", order, "int32")), (result,), axis=len(result.shape) - 1),
    ]


FAULTS: dict[str, Fault] = {"bias": drop_bias, "padding": shift_padding, "channels": swap_channels}


def layer_names(graph: Graph, fault: Fault) -> list[str]:
    """Of the layers to which the fault applies, by their results."""
    return [op.outputs[0].name for op in graph.ops if op.kind in _LAYERS and fault(op, 0)]


class WrongEngine(TfliteEngine):
    def __init__(self, fault: Fault, layer: str, seed: int = 0) -> None:
        super().__init__()
        self._fault, self._layer, self._seed = fault, layer, seed

    def load(self, program: Program, device: str = CPU, threads: int = 1) -> Runner:
        ops: list[Op] = []
        for op in program.graph.ops:
            is_it = op.kind in _LAYERS and op.outputs[0].name == self._layer
            ops += (is_it and self._fault(op, self._seed)) or [op]
        return super().load(Program(lambda: replace(program.graph, ops=tuple(ops))), device, threads)


def _like(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return replace(tensor, name=f"{tensor.name}/wrong", shape=shape, signature=None)
