"""A uint8 graph re-encoded as int8 keeps its interface and its answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.engines.contract import CPU, Engine, Program, run
from edged.engines.reference import ReferenceEngine
from edged.graph.form import Graph, Quantization, Tensor, constant
from edged.graph.passes.int8 import can_reencode, reencode
from edged.graph.schema import make_op
from tests.engines.models import litert, oracle, same_answer
from tests.models import doubling_graph
from tests.support import shared

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
SHAPE = (1, 6, 6, 4)


def activation(name, shape=SHAPE, zero_point=128):
    return Tensor(name, shape, "uint8", Quantization((0.05,), (zero_point,)))


def weighted(kind, x, rng, reach=127, zero_point=128):
    """A layer whose weights lie up to `reach` steps from their zero point."""
    shape = {"CONV_2D": (4, 3, 3, 4), "DEPTHWISE_CONV_2D": (1, 3, 3, 4), "FULLY_CONNECTED": (4, x.size)}[kind]
    values = np.clip(rng.integers(-reach, reach + 1, shape) + zero_point, 0, 255)
    scale = float(np.float32(1 / reach / np.sqrt(values.size)))
    weights = constant("weights", values, "uint8", Quantization((scale,), (zero_point,)))
    bias = constant("bias", rng.integers(-999, 999, 4), "int32", Quantization((scale * 0.05,), (0,)))
    if kind == "FULLY_CONNECTED":
        return make_op(kind, (x, weights, bias), (activation(kind, (1, 4)),))
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    options |= {"depth_multiplier": 1} if kind == "DEPTHWISE_CONV_2D" else {}
    return make_op(kind, (x, weights, bias), (activation(kind),), **options)


def uint8_network(seed, kinds=("CONV_2D", "ADD", "DEPTHWISE_CONV_2D")):
    rng, x = np.random.default_rng(seed), activation("x")
    ops, last = [], x
    for kind in (*kinds, "FULLY_CONNECTED"):
        if kind in WEIGHTED:
            ops.append(weighted(kind, last, rng))
        else:
            ops.append(make_op(kind, (last, x), (activation(f"{kind}_{len(ops)}"),)))
        (last,) = ops[-1].outputs
    return Graph(tuple(ops), (x,), (last,))


def steps_apart(engine, graph, seed):
    inputs = [np.random.default_rng(seed).integers(256, size=SHAPE, dtype=np.uint8)]
    found, expected = (run(engine.load(Program(lambda g=g: g)), inputs) for g in (reencode(graph), graph))
    assert [(each.dtype, each.shape) for each in found] == [(each.dtype, each.shape) for each in expected]
    return max(np.abs(one.astype(int) - other).max() for one, other in zip(found, expected, strict=True))


@settings(max_examples=60)
@given(st.sampled_from(WEIGHTED), st.integers(1, 255), st.integers(0, 255), st.integers(0, 255))
def test_one_layer_agrees_to_a_step_whatever_its_zero_points(kind, reach, zero_point, input_zero_point):
    x = activation("x", zero_point=input_zero_point)
    op = weighted(kind, x, np.random.default_rng(reach), reach, zero_point)
    graph = Graph((op,), (x,), op.outputs)
    (weights,) = (each.inputs[1] for each in reencode(graph).ops if each.kind == kind)
    assert (
        weights.dtype == "int8" and weights.data.min() >= -127 and not any(weights.quantization.zero_points)
    )
    assert steps_apart(oracle(), graph, reach) <= 1


@settings(max_examples=40)
@given(
    st.integers(0, 999), st.lists(st.sampled_from([*WEIGHTED[:2], "ADD", "MAXIMUM"]), max_size=5), st.data()
)
def test_networks_keep_their_outputs_around_operators_without_an_int8_form(seed, kinds, data):
    graph = uint8_network(seed, kinds)
    graph = replace(graph, outputs=tuple({*graph.outputs, data.draw(st.sampled_from(graph.ops)).outputs[0]}))
    rewritten = reencode(graph)
    assert can_reencode(graph) and not can_reencode(rewritten)
    assert (rewritten.inputs, rewritten.outputs) == (graph.inputs, graph.outputs)
    assert all(op.inputs[0].dtype == "uint8" for op in rewritten.ops if op.kind == "MAXIMUM")
    assert steps_apart(ReferenceEngine(), graph, seed) <= 1 + len(kinds)


def test_a_float_graph_is_left_alone():
    graph = doubling_graph()
    assert not can_reencode(graph) and reencode(graph).ops == graph.ops


class Reencoding(Engine):
    def devices(self):
        return litert().devices()

    def load(self, program, device=CPU, threads=1):
        return litert().load(Program(lambda: reencode(program.graph)), device, threads)


@pytest.mark.parametrize("name", ["mobilenet_v1_uint8", "mobilenet_v2_uint8", "ssd_mobilenet_v1"])
def test_real_models_give_the_same_answer(name):
    same_answer(Reencoding(), shared(f"models/{name}.tflite"))
