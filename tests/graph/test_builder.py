import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from edged.graph.builder import Builder
from tests.graph.support import answer, graphs, noise


def windows(image, size, stride, padding):
    padded = np.pad(image, [(0, 0), *((side, side) for side in padding), (0, 0)])
    return sliding_window_view(padded, size, (1, 2))[:, ::stride, ::stride]


@settings(max_examples=50)
@given(graphs())
def test_declared_shapes_are_the_ones_that_litert_computes(graph):
    assert [output.shape for output in answer(graph, noise(graph))] == [t.shape for t in graph.outputs]


@settings(max_examples=60)
@given(
    area=st.tuples(st.integers(5, 9), st.integers(5, 9)),
    size=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.integers(1, 3),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
)
def test_a_pair_pads_as_pytorch_does(area, size, stride, padding):
    kernel = np.random.RandomState(0).randn(3, *size, 2)
    net = Builder()
    x = net.input((1, *area, 2))
    graph = net.graph(
        net.conv(x, kernel, np.ones(3), stride, padding),
        net.depthwise(x, kernel[:1], np.ones(2), stride, padding),
        net.average_pool(x, 3, stride, padding),
        net.max_pool(x, 3, stride, padding),
    )
    image = abs(noise(graph)[0])
    patches, pooled = windows(image, size, stride, padding), windows(image, (3, 3), stride, padding)
    expected = [
        np.einsum("nyxchw,ohwc->nyxo", patches, kernel) + 1,
        np.einsum("nyxchw,hwc->nyxc", patches, kernel[0]) + 1,
        pooled.mean((4, 5)),
        pooled.max((4, 5)),
    ]
    for found, wanted in zip(answer(graph, [image]), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("side", "stride", "kinds"), [(8, 1, ["CONV_2D"]), (7, 2, ["CONV_2D"]), (8, 2, ["PAD", "CONV_2D"])]
)
def test_a_pad_is_added_only_where_same_differs(side, stride, kinds):
    net = Builder()
    x = net.conv(net.input((1, side, side, 1)), np.ones((1, 3, 3, 1)), np.ones(1), stride, (1, 1), "RELU")
    assert [op.kind for op in net.graph(x).ops] == kinds


def test_layers_that_do_not_fit_are_refused():
    net = Builder()
    x = net.input((1, 2, 2, 3))
    with pytest.raises(ValueError, match="3 channels, and the kernel takes 4"):
        net.conv(x, np.ones((1, 1, 1, 4)), np.ones(1))
    with pytest.raises(ValueError, match="too small"):
        net.max_pool(x, 3, 1)
    with pytest.raises(ValueError, match="does not fill"):
        net.reshape(x, (1, 5))
