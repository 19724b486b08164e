import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.errors import ModelError
from edged.graph.builder import Builder
from edged.graph.passes.batch import stack
from edged.graph.reader import read_model
from tests.graph.support import answer, classifier, graphs, noise
from tests.support import shared


def check_stacking(graph, rows):
    requests = [noise(graph, seed) for seed in range(rows)]
    alone = [answer(graph, inputs) for inputs in requests]
    together = answer(stack(graph, rows), [np.concatenate(parts) for parts in zip(*requests, strict=True)])
    for found, parts in zip(together, zip(*alone, strict=True), strict=True):
        np.testing.assert_allclose(found, np.concatenate(parts), rtol=1e-4, atol=1e-4)


@settings(max_examples=40)
@given(graphs(), st.integers(2, 4))
def test_stacked_rows_equal_single_runs(graph, rows):
    check_stacking(graph, rows)


@pytest.mark.parametrize(
    "name",
    "mobilenet_v2_uint8 mobilenet_v1_025_float mobilenet_v2_int8 mobilenet_v2_fp16 mobilenet_v3_small_float "
    "mnist_mlp_int8 mnist_two_inputs cifar_resnet_int8 keywords_int8 deeplabv3".split(),
)
def test_real_models_stack(name):
    check_stacking(read_model(shared(f"models/{name}.tflite")).graph, 3)


@pytest.mark.parametrize("name", ["ssd_mobilenet_v1", "mnist_lstm", "movenet"])
def test_real_models_that_cannot_stack_say_so(name):
    with pytest.raises(ModelError, match="stack"):
        stack(read_model(shared(f"models/{name}.tflite")).graph, 2)


def test_one_row_is_the_graph_itself():
    graph = classifier()
    assert stack(graph, 1) is graph


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("MEAN", lambda net, x: net.op("MEAN", (x, np.array([0])), (4,))),
        ("MEAN", lambda net, x: net.op("MEAN", (x, np.array([-2])), (4,))),
        ("CONCATENATION", lambda net, x: net.op("CONCATENATION", (x, x), (2, 4), axis=0)),
        ("CONCATENATION", lambda net, x: net.op("CONCATENATION", (x, np.ones((1, 1))), (1, 5), axis=1)),
        ("TRANSPOSE", lambda net, x: net.op("TRANSPOSE", (x, np.array([1, 0])), (4, 1))),
        ("PAD", lambda net, x: net.op("PAD", (x, np.array([[1, 0], [0, 0]])), (2, 4))),
        ("ADD", lambda net, x: net.add(x, np.ones((2, 4)))),
        ("FULLY_CONNECTED", lambda net, x: net.op("FULLY_CONNECTED", (x, x), (1, 1))),
        ("SOFTMAX", lambda net, x: net.softmax(net.reshape(x, (4,)))),
    ],
)
def test_an_operator_that_would_mix_rows_is_named(kind, layer):
    net = Builder()
    with pytest.raises(ModelError, match=kind):
        stack(net.graph(layer(net, net.input((1, 4)))), 2)
