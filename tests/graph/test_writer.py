from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edged.errors import ModelError
from edged.graph import schema
from edged.graph.form import Graph, Model, Op, Quantization, Signature, Tensor, constant
from edged.graph.reader import parse_model, read_model
from edged.graph.writer import write_model
from tests.graph.support import answer, classifier, graphs, noise
from tests.support import SHARED, shared

REAL = sorted(path.stem for path in SHARED.glob("models/*.tflite")) or ["mobilenet_v2_uint8"]


def plain(value):
    """A model or any part of one, as values that compare by content."""
    if isinstance(value, Graph):
        numbers = {tensor: index for index, tensor in enumerate(value.tensors())}

        def places(tensors):
            return [numbers.get(tensor) for tensor in tensors]

        ops = [
            (op.kind, op.version, op.custom, plain(op.options), *map(places, (op.inputs, op.outputs)))
            for op in value.ops
        ]
        return value.name, ops, plain(tuple(numbers)), places(value.inputs), places(value.outputs)
    if isinstance(value, Model | Signature | Tensor):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.tobytes() if isinstance(value, np.ndarray) else value


def round_trip(model):
    again = parse_model(write_model(model))
    assert plain(again) == plain(model)
    return again


@st.composite
def constants(draw):
    dtype = draw(st.sampled_from(["float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"]))
    data = draw(arrays(dtype, array_shapes(min_dims=0, max_dims=4, max_side=3)))
    quantization = None
    if "int" in dtype and data.ndim and draw(st.booleans()):
        axis = draw(st.integers(0, data.ndim - 1))
        pairs = st.tuples(st.floats(2**-20, 8, width=32), st.integers(-128, 255))
        each = [draw(pairs) for _ in range(data.shape[axis])]
        quantization = Quantization(*zip(*each, strict=True), axis)
    return constant(draw(st.text()), data, dtype, quantization)


@settings(max_examples=40)
@given(graphs(), st.dictionaries(st.text(), st.binary(min_size=1), max_size=3), st.text())
def test_models_come_back_the_same(graph, metadata, text):
    round_trip(Model(graph, (Signature(text, graph, ("x",), ("a", "b")),), metadata, text))


@settings(max_examples=60)
@given(st.lists(constants(), min_size=1, max_size=3), st.binary())
def test_constants_come_back_the_same_and_aligned(tensors, options):
    result = Tensor("out", (1, 2), "float32", signature=(-1, 2))
    model = Model(Graph((Op("Mine", (*tensors, None), (result,), custom=options),), (), (result,)))
    round_trip(model)
    content = write_model(model)
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert all((t.data.ctypes.data - start) % 16 == 0 for t in parse_model(content).graph.ops[0].inputs[:-1])


def test_every_builtin_operator_comes_back_with_its_options():
    x, y, body = Tensor("x", (1,), "float32"), Tensor("y", (1,), "float32"), classifier()
    ops = []
    for kind in sorted(set(schema.OPERATORS.values()) - {"CUSTOM"}):
        bodies = {name: body for name in schema.default_options(kind) if name.endswith("_subgraph_index")}
        ops.append(schema.make_op(kind, (x,), (y,), **bodies))
    round_trip(Model(Graph(tuple(ops), (x,), (y,))))


def test_what_the_form_does_not_hold_is_not_written_without_it():
    graph = classifier()
    with pytest.raises(ModelError, match="PAD is stored in a form that edged cannot rewrite"):
        write_model(Model(replace(graph, ops=(replace(graph.ops[0], opaque=True), *graph.ops[1:]))))


@pytest.mark.parametrize("name", REAL)
def test_real_models_come_back_the_same_and_give_the_same_results(name, tmp_path):
    path, copy = shared(f"models/{name}.tflite"), tmp_path / "copy.tflite"
    model = read_model(path)
    round_trip(model)
    if not name.startswith("needs_"):
        copy.write_bytes(write_model(model))
        inputs = noise(model.graph)
        for found, wanted in zip(answer(None, inputs, copy), answer(None, inputs, path), strict=True):
            np.testing.assert_array_equal(found, wanted)
