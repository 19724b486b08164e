import numpy as np
import pytest

from edged.engines.conformance import check, generate
from edged.engines.contract import CPU, Program, run
from edged.engines.reference import ReferenceEngine
from edged.errors import ModelError
from edged.graph.form import Graph, Model, Op, Tensor
from edged.graph.writer import write_model
from tests.engines.models import litert, program
from tests.support import shared


def test_its_device_names_the_library_and_version():
    (device,) = litert().devices()
    assert device.name == CPU
    assert device.identity.startswith("ai_edge_litert ")


def test_a_file_runs_without_being_read_into_a_graph(tmp_path):
    case, path = generate("residual-float32", 0), tmp_path / "model.tflite"
    path.write_bytes(write_model(Model(case.graph)))
    from_file = litert().load(Program(lambda: pytest.fail("the graph was read"), path))
    from_graph = litert().load(Program(lambda: case.graph))
    np.testing.assert_array_equal(run(from_file, case.inputs), run(from_graph, case.inputs))


def test_an_input_can_be_filled_in_place():
    case = generate("conv-int8", 0)
    runner = litert().load(Program(lambda: case.graph))
    expected = run(runner, case.inputs)
    run(runner, [np.zeros_like(case.inputs[0])])
    runner.input(0)[...] = case.inputs[0]
    np.testing.assert_array_equal(runner.run(), expected)


def test_a_stateful_model_keeps_nothing_between_runs():
    source = program(shared("models/mnist_lstm.tflite"))
    blank, noise = (
        np.zeros((1, 28, 28), np.uint8),
        np.random.default_rng(0).integers(256, size=(9, 1, 28, 28), dtype=np.uint8),
    )
    runner = litert().load(source)
    for image in (*noise, blank, blank):
        np.testing.assert_array_equal(run(runner, [image]), run(litert().load(source), [image]))


@pytest.mark.parametrize(
    ("name", "need"),
    [
        ("needs_edgetpu", "Edge TPU"),
        ("needs_flex", "FlexUnicodeDecodeWithOffsets"),
        ("needs_custom_op", "custom operator PosenetDecoderOp"),
    ],
)
def test_models_that_need_more_are_refused_by_name(name, need):
    with pytest.raises(ModelError, match=need):
        litert().load(program(shared(f"models/{name}.tflite")))


@pytest.mark.parametrize(
    ("kind", "need"),
    [("edgetpu-custom-op", "Edge TPU"), ("FlexAddV2", "FlexAddV2"), ("Sharpen", "custom operator Sharpen")],
)
def test_custom_operators_are_refused_by_name(kind, need):
    x, y = Tensor("x", (1,), "float32"), Tensor("y", (1,), "float32")
    with pytest.raises(ModelError, match=need):
        litert().load(Program(lambda: Graph((Op(kind, (x,), (y,), custom=b""),), (x,), (y,))))


@pytest.mark.parametrize("name", ["inverted_residual-float32", "branches-uint8", "conv-int8"])
def test_several_threads_give_the_same_answer(name):
    check(litert(), name, 0, ReferenceEngine(), threads=3)


def test_resize_and_back():
    case = generate("separable-float32", 0)
    runner, (values,) = litert().load(Program(lambda: case.graph)), case.inputs
    (once,) = run(runner, [values])
    for rows in (3, 1):
        stacked = np.concatenate([values] * rows)
        runner.resize([stacked.shape])
        np.testing.assert_allclose(run(runner, [stacked])[0], np.concatenate([once] * rows), atol=1e-5)
