"""Draws the facts from a .tflite file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from flatbuffers import flexbuffers

from edged.errors import ModelError
from edged.graph.edit import producers
from edged.graph.enlargement import final_enlargement
from edged.graph.facts import DETECTION, Detection, Entry, Facts, Port
from edged.graph.form import Graph, Model, Op, Signature, Tensor
from edged.graph.heads import KEEPS_VALUES, detector_head, origin
from edged.graph.metadata import read_metadata
from edged.graph.metadata.schema import ONE_ROW
from edged.graph.passes.int8 import can_reencode
from edged.graph.passes.state import state_size
from edged.graph.reader import DAMAGE, read_model
from edged.graph.rows import has_independent_rows

_SCALES = ("ADD", "SUB", "MUL", "DIV")


def describe(path: Path) -> Facts:
    model = read_model(path)
    try:
        entries = tuple(_entry(signature, model) for signature in signatures(model))
    except DAMAGE as error:
        raise ModelError("the file is damaged: its operators do not fit their tensors") from error
    return Facts(entries, read_metadata(path, model))


def signatures(model: Model) -> list[Signature]:
    """The ways into a model, the default first."""
    graph = model.graph
    unnamed = Signature("", graph, tuple(t.name for t in graph.inputs), tuple(t.name for t in graph.outputs))
    return sorted(model.signatures, key=lambda s: (s.key != "serving_default", s.graph is not graph)) or [
        unnamed
    ]


def _entry(signature: Signature, model: Model) -> Entry:
    graph = signature.graph
    made_by = producers(graph)
    setup = [op.options["init_subgraph_index"] for op in graph.ops if op.kind == "CALL_ONCE"]
    kinds = {op.kind for body in graph.bodies() if body not in setup for op in body.ops}
    return Entry(
        signature.key,
        tuple(
            replace(_port(name, tensor, {}), unflattened=_unflattened(tensor, graph))
            for name, tensor in zip(signature.input_names, graph.inputs, strict=True)
        ),
        tuple(_port(*pair, made_by) for pair in zip(signature.output_names, graph.outputs, strict=True)),
        is_main=graph is model.graph,
        stackable=has_independent_rows(graph),
        is_pinned=ONE_ROW in model.metadata,
        remembers="ASSIGN_VARIABLE" in kinds,
        state_bytes=state_size(graph),
        is_uint8=can_reencode(graph),
        operators=tuple(sorted(kinds)),
        detection=_detection(graph, made_by),
        head=detector_head(graph, made_by),
    )


def _detection(graph: Graph, made_by: dict[Tensor, Op]) -> Detection | None:
    """Converters order and name the outputs as they like, and scores and classes share a shape."""
    origins = [origin(tensor, made_by) for tensor in graph.outputs]
    for op in graph.ops:
        if op.kind == DETECTION and len(op.outputs) == 4 and set(op.outputs) <= set(origins):
            options = flexbuffers.GetRoot(op.custom or b"").AsMap
            is_regular = False
            with suppress(KeyError):
                is_regular = options["use_regular_nms"].AsBool
            boxes, indices, scores, count = map(origins.index, op.outputs)
            rows_per_box = 1 if is_regular else max(options["max_classes_per_detection"].AsInt, 1)
            return Detection(boxes, indices, scores, count, options["num_classes"].AsInt, rows_per_box)
    return None


def _unflattened(tensor: Tensor, graph: Graph) -> tuple[int, ...]:
    """The shape that a flattened input is given, perhaps after it has been converted or scaled."""
    if len(tensor.shape) != 2:
        return ()
    copies = {tensor}
    for op in graph.ops:
        if op.kind in (*KEEPS_VALUES, *_SCALES) and not copies.isdisjoint(op.inputs):
            (result,) = op.outputs
            if result.size == tensor.size:
                if sum(side > 1 for side in result.shape) > 1:
                    return result.shape
                copies.add(result)
    return ()


def _choices(op: Op) -> int:
    values, axis = op.inputs[:2]
    return (
        values.shape[int(axis.data.item())]
        if values and values.shape and axis and axis.data is not None
        else 0
    )


def _port(name: str, tensor: Tensor, made_by: dict[Tensor, Op]) -> Port:
    made = origin(tensor, made_by)
    op = made_by.get(made)
    quantization = tensor.quantization
    return Port(
        name,
        tensor.name,
        tensor.dtype,
        tensor.shape,
        tuple(axis for axis, size in enumerate(tensor.signature or ()) if size == -1),
        quantization.scale if quantization else 0.0,
        quantization.zero_point if quantization else 0,
        op.kind if op else "",
        made.quantization.scale if made.quantization else 0.0,
        choices=_choices(op) if op and op.kind == "ARG_MAX" else 0,
        is_enlarged=final_enlargement(tensor, made_by) is not None,
    )
