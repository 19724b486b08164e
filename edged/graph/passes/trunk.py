"""Cuts a graph off before the operators that choose, where a rounding error can change the whole answer."""

from dataclasses import replace

from edged.graph.form import Graph, Op, Tensor

_CHOOSING = ("ARG_MAX", "ARG_MIN", "TOPK_V2", "TFLite_Detection_PostProcess")


def trunk(graph: Graph) -> Graph | None:
    """The graph up to its choices, giving what they choose from; None if it makes none."""
    cut: set[Tensor | None] = set()
    kept: list[Op] = []
    needed: set[Tensor | None] = set(graph.outputs)
    for op in graph.ops:
        if op.kind in _CHOOSING or not cut.isdisjoint(op.inputs):
            cut.update(op.outputs)
            needed.update(op.inputs)
        else:
            kept.append(op)
    outputs = tuple(tensor for op in kept for tensor in op.outputs if tensor in needed)
    return replace(graph, ops=tuple(kept), outputs=outputs) if cut and outputs else None
