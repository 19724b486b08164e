import pytest

from edged.graph.form import Graph, Quantization, Tensor, constant
from edged.graph.passes.fuse import edges, fold_padding, fuse_activations
from edged.graph.schema import make_op

STRIDES = {"stride_h": 2, "stride_w": 2}


def image(height=6, width=6, quantization=None):
    return Tensor("image", (1, height, width, 1), "int8" if quantization else "float32", quantization)


def conv(source, padding="VALID", **options):
    weights = constant("weights", [[[[1]] * 3] * 3], "float32")
    return make_op("CONV_2D", [source, weights, None], [image()], padding=padding, **STRIDES, **options)


def pad(source, amounts=((0, 0), (1, 2), (0, 1), (0, 0))):
    return make_op("PAD", [source, constant("amounts", amounts, "int32")], [image(9, 7)])


def graph(*ops, also=()):
    return Graph(ops, ops[0].inputs[:1], (*ops[-1].outputs, *also))


def kinds(graph):
    return [op.kind for op in graph.ops]


def test_a_lone_activation_joins_the_operator_before_it():
    first = conv(image())
    before = graph(first, make_op("RELU6", first.outputs, [image()]))
    (op,) = fuse_activations(before).ops
    assert (op.options["fused_activation_function"], op.outputs) == ("RELU6", before.outputs)


def test_an_activation_stays_if_its_input_is_wanted_clamped_already_or_rescaled():
    first = conv(image())
    wanted = graph(first, make_op("RELU", first.outputs, [image()]), also=first.outputs)
    first = conv(image(), fused_activation_function="RELU6")
    clamped = graph(first, make_op("RELU", first.outputs, [image()]))
    x, total, result = (image(quantization=Quantization((scale,), (0,))) for scale in (1, 2, 3))
    rescaled = graph(make_op("ADD", [x, x], [total]), make_op("RELU", [total], [result]))
    for before in (wanted, clamped, rescaled):
        assert fuse_activations(before).ops == before.ops


def test_a_pad_becomes_the_convolutions_own_padding():
    first = pad(image())
    before = graph(first, conv(first.outputs[0]))
    (op,) = fold_padding(before).ops
    assert (op.inputs[0], edges(op)) == (before.inputs[0], ((1, 2), (0, 1)))
    assert fold_padding(before, accepts=lambda op: False).ops == before.ops


def test_a_pad_stays_if_it_adds_channels_or_the_convolution_pads_too():
    first = pad(image(), ((0, 0), (1, 1), (1, 1), (0, 1)))
    assert kinds(fold_padding(graph(first, conv(first.outputs[0])))) == ["PAD", "CONV_2D"]
    first = pad(image())
    assert kinds(fold_padding(graph(first, conv(first.outputs[0], "SAME")))) == ["PAD", "CONV_2D"]


@pytest.mark.parametrize(
    ("activation", "size", "merged"), [("RELU", 3, True), ("NONE", 3, False), ("RELU", 2, False)]
)
def test_a_max_pool_takes_a_pad_only_where_zeros_cannot_win(activation, size, merged):
    first = conv(image(), fused_activation_function=activation)
    second = pad(first.outputs[0])
    pool = make_op(
        "MAX_POOL_2D",
        second.outputs,
        [image()],
        padding="VALID",
        filter_height=size,
        filter_width=size,
        **STRIDES,
    )
    assert ("PAD" not in kinds(fold_padding(graph(first, second, pool)))) == merged


def test_same_padding_puts_the_larger_half_last():
    assert edges(conv(image(6, 7), "SAME")) == ((0, 1), (1, 1))
    assert edges(conv(image(6, 7), "SAME", dilation_h_factor=2)) == ((1, 2), (1, 1))
    assert edges(conv(image(6, 7), "VALID")) == ((0, 0), (0, 0))
