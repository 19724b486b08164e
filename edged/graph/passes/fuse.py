"""Merges a PAD into the window that follows it, and an activation into the operator before it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from edged.graph.edit import producers, prune
from edged.graph.form import Graph, Op, Tensor

Pair = tuple[int, int]
Edges = tuple[Pair, Pair]  # (top, bottom), (left, right)

_ACTIVATIONS = frozenset("RELU RELU6 RELU_N1_TO_1".split())
_TAKE_AN_ACTIVATION = frozenset(
    "ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DIV FULLY_CONNECTED MAX_POOL_2D MUL SUB".split()
)
_FUSED = "fused_activation_function"


def fuse_activations(graph: Graph) -> Graph:
    """The graph with each lone RELU, RELU6 and RELU_N1_TO_1 as an option of the operator that feeds it."""
    uses = Counter((*graph.outputs, *(tensor for op in graph.ops for tensor in op.inputs)))
    made_by = producers(graph)
    changes: dict[Op, Op | None] = {}
    for op in graph.ops:
        source = op.inputs[0] if op.kind in _ACTIVATIONS else None
        if source is None or source not in made_by or uses[source] > 1:
            continue
        before = made_by[source]
        plain_integers = source.dtype != "float32" and source.quantization is None
        if before.kind not in _TAKE_AN_ACTIVATION or before.options[_FUSED] != "NONE" or plain_integers:
            continue
        if same_encoding(source, op.outputs[0]):
            changes[before] = replace(before, outputs=op.outputs, options={**before.options, _FUSED: op.kind})
            changes[op] = None
    return replace(graph, ops=tuple(filter(None, (changes.get(op, op) for op in graph.ops))))


def fold_padding(graph: Graph, accepts: Callable[[Op], bool] = lambda op: True) -> Graph:
    """The graph with each PAD of height and width merged into the convolutions and max pools that it feeds.

    Their option `padding` then holds Edges, which `edges` reads. TFLite has no such form, so the result is
    for an engine to lower, never to write. `accepts` may turn down a merged operator.
    """
    made_by: dict[Tensor | None, Op] = dict(producers(graph).items())

    def merge(op: Op) -> Op:
        if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D") or op.inputs[0] not in made_by:
            return op
        pad = made_by[op.inputs[0]]
        added = _spatial_padding(pad)
        if added is None or op.options["padding"] != "VALID":
            return op
        if op.kind == "MAX_POOL_2D":
            # A pool ignores its padding. Zeros make no difference to it only beside values of 0 or more.
            before = made_by.get(pad.inputs[0])
            rectified = before is not None and before.options.get(_FUSED, before.kind) in ("RELU", "RELU6")
            if not rectified or any(max(pair) >= size for pair, size in zip(added, window(op), strict=True)):
                return op
        merged = replace(op, inputs=(pad.inputs[0], *op.inputs[1:]), options={**op.options, "padding": added})
        return merged if accepts(merged) else op

    return prune(replace(graph, ops=tuple(map(merge, graph.ops))))


def _spatial_padding(op: Op) -> Edges | None:
    if op.kind != "PAD":
        return None
    source, amounts = op.inputs[:2]
    if source is None or amounts is None or amounts.data is None or amounts.shape != (4, 2):
        return None
    batch, (top, bottom), (left, right), channels = amounts.data.tolist()
    if any(batch + channels) or amounts.data.min() < 0 or not same_encoding(source, op.outputs[0]):
        return None
    return (top, bottom), (left, right)


def same_encoding(first: Tensor, second: Tensor) -> bool:
    return (first.dtype, first.quantization) == (second.dtype, second.quantization)


def window(op: Op) -> Pair:
    """The height and width that a convolution or pool covers, dilation included."""
    if "filter_height" in op.options:
        return op.options["filter_height"], op.options["filter_width"]
    height, width = _input_shape(op, 1)[1:3]
    return (height - 1) * op.options["dilation_h_factor"] + 1, (width - 1) * op.options[
        "dilation_w_factor"
    ] + 1


def edges(op: Op) -> Edges:
    """The padding of a convolution or pool, in whichever form its option has it."""
    padding = op.options["padding"]
    if not isinstance(padding, str):
        explicit: Edges = padding
        return explicit

    def along(size: int, extent: int, stride: int) -> Pair:
        total = max(extent - 1 - (size - 1) % stride, 0) if padding == "SAME" else 0
        return total // 2, total - total // 2

    (height, width), extent = _input_shape(op, 0)[1:3], window(op)
    return along(height, extent[0], op.options["stride_h"]), along(width, extent[1], op.options["stride_w"])


def _input_shape(op: Op, index: int) -> tuple[int, ...]:
    tensor = op.inputs[index]
    return () if tensor is None else tensor.shape
