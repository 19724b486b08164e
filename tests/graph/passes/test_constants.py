import numpy as np

from edged.engines.reference import evaluate
from edged.graph.form import Graph, Quantization, Tensor, constant
from edged.graph.passes.constants import fold_constants
from edged.graph.schema import make_op

X, Y = Tensor("x", (1, 2), "float32"), Tensor("y", (1, 2), "float32")


def folded(*ops, outputs=(Y,)):
    return fold_constants(Graph(ops, (X,), outputs), evaluate)


def test_a_chain_of_constant_operators_becomes_one_constant():
    wide, turned = Tensor("wide", (2, 2), "float32"), Tensor("turned", (2, 2), "float32")
    (op,) = folded(
        make_op("DEQUANTIZE", [constant("half", [[1, 2], [3, 4]], "float16")], [wide]),
        make_op("TRANSPOSE", [wide, constant("order", [1, 0], "int32")], [turned]),
        make_op("FULLY_CONNECTED", [X, turned, None], [Y]),
    ).ops
    weights = op.inputs[1].data
    assert weights.tolist() == [[1, 3], [2, 4]]
    assert weights.dtype == np.float32 and weights.flags.c_contiguous


def test_dynamic_range_weights_become_their_real_values():
    weights = constant("w", [[1, 2], [3, 4]], "int8", Quantization((0.5, 2.0), (0, 0)))
    (op,) = folded(make_op("FULLY_CONNECTED", [X, weights, None], [Y])).ops
    assert op.inputs[1].quantization is None
    assert op.inputs[1].data.tolist() == [[0.5, 1], [6, 8]]


def test_a_quantised_operator_keeps_its_weights():
    steps = Quantization((0.5,), (0,))
    x, y = Tensor("x", (1, 1), "int8", steps), Tensor("y", (1, 1), "int8", steps)
    weights = constant("w", [[1]], "int8", steps)
    graph = Graph((make_op("FULLY_CONNECTED", [x, weights, None], [y]),), (x,), (y,))
    assert fold_constants(graph, evaluate).ops[0].inputs[1] is weights


def test_a_shape_is_constant_even_as_an_output():
    shape = Tensor("shape", (2,), "int32")
    graph = folded(make_op("SHAPE", [X], [shape]), outputs=(shape,))
    assert not graph.ops
    assert graph.outputs[0].data.tolist() == [1, 2]
