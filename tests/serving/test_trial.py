"""Right engines pass their trial, however noisy their rounding, and subtly wrong ones fail it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.engines.faults import FAULTS, WrongEngine, layer_names
from benchmarks.engines.trials import fault_in_trial, sources
from edged.engines.contract import Runner
from edged.engines.reference import ReferenceEngine
from edged.errors import ModelError
from edged.graph.builder import Builder
from edged.graph.edit import substitute
from edged.graph.form import Graph, Quantization, Tensor, constant
from edged.graph.schema import make_op
from edged.serving.ipc.messages import INT8, Placement
from edged.serving.ipc.trials import Expect
from edged.serving.worker.standard import expect
from edged.zoo.networks import NETWORKS, seeded
from tests.daemon import Daemon
from tests.engines.models import MODELS, litert
from tests.engines.test_cpu import installed_engine
from tests.models import save
from tests.support import shared
from tests.vision.detectors import grid_detector

UNIT = 'normalize = "unit"'


def prepared(path):
    source = sources(path)[0]
    return source, expect(ReferenceEngine(), Expect(source, Placement("reference")))


def fault(engine, path, name="other"):
    source, standard = prepared(path)
    return fault_in_trial(engine, source, Placement(name), standard)


def passes_everywhere(path):
    engines = {"tflite": litert(), "cpu": installed_engine()}
    source, standard = prepared(path)
    for name, engine in engines.items():
        for rewrite in ("", INT8) if source.entry.is_uint8 else ("",):
            assert not fault_in_trial(engine, source, Placement(name, rewrite=rewrite), standard), name


# Those left out repeat another's network.
@pytest.mark.parametrize(
    "name",
    [name for name in MODELS if not name.endswith(("_bare", "_order"))]
    + ["detectors/yolo26n_640", "wild/pose_landmarks", "wild/melspectrogram", "wild/wake_word"],
)
def test_shared_models_pass(name):
    passes_everywhere(shared(f"models/{name}.tflite"))


@pytest.mark.parametrize("name", NETWORKS)
def test_the_zoos_networks_pass(name, tmp_path):
    passes_everywhere(save(tmp_path / f"{name}.tflite", seeded(name, size=96), 'normalize = "imagenet"'))


def network():
    """Its third layer never fires on the sample, which hides every fault before it."""
    random, net = np.random.default_rng(0), Builder()
    x = net.input((1, 32, 32, 3))
    x = net.conv(x, random.normal(0, 0.3, (8, 3, 3, 3)), random.normal(0, 0.3, 8), 2, (1, 1), "RELU6")
    x = net.depthwise(x, random.normal(0, 0.3, (1, 3, 3, 8)), random.normal(0, 0.3, 8), activation="RELU6")
    x = net.conv(x, random.normal(0, 0.3, (2, 1, 1, 8)), np.array([-2.5, -2.9]), activation="RELU6")
    return net.graph(
        net.softmax(net.dense(net.mean(x), random.normal(size=(5, 2)), np.array([3, 0, -1, 1, -2.0])))
    )


def in_8_bits(graph, weights_only=False):
    """On fixed scales, which suit `network`."""
    changes = {}
    for tensor in (t for t in graph.tensors() if t.dtype == "float32"):
        if tensor.data is not None and tensor.data.ndim > 1:
            stored = np.rint(tensor.data * 50)
            count, axis = (8, 3) if "depthwise" in tensor.name else (1, 0)  # LiteRT needs a scale for each
            scales = Quantization((1 / 50,) * count, (0,) * count, axis)
            changes[tensor] = constant(tensor.name, stored, "int8", scales)
        elif tensor.data is not None and not weights_only:
            stored = np.rint(tensor.data * 1500)
            changes[tensor] = constant(tensor.name, stored, "int32", Quantization((1 / 1500,), (0,)))
        elif not weights_only:
            scale, zero = (1 / 256, -128) if tensor in graph.outputs else (1 / 30, 0)
            changes[tensor] = replace(tensor, dtype="int8", quantization=Quantization((scale,), (zero,)))
    return substitute(graph, changes)


NETWORK_FORMS = {
    "float": network(),
    "int8": in_8_bits(network()),
    "dynamic range": in_8_bits(network(), weights_only=True),
}


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("graph", NETWORK_FORMS.values(), ids=NETWORK_FORMS)
def test_one_wrong_layer_is_caught_wherever_it_is(tmp_path, graph, kind):
    litert()
    path, names = save(tmp_path / "m.tflite", graph), layer_names(graph, FAULTS[kind])
    assert len(names) >= 2 and not fault(WrongEngine(FAULTS[kind], "none"), path)
    for name in names:
        assert "differs from reference's" in fault(WrongEngine(FAULTS[kind], name), path), name


def test_a_bias_of_less_than_a_step_is_caught(tmp_path):
    litert()
    net = Builder()
    x = net.dense(
        net.input((1, 8)), np.random.default_rng(0).normal(0, 0.3, (4, 8)), np.array([0.02, -0.02] * 2)
    )
    path = save(tmp_path / "m.tflite", in_8_bits(net.graph(net.softmax(x))))
    assert x.name in fault(WrongEngine(FAULTS["bias"], x.name), path)


class Spoiled(Runner):
    def __init__(self, runner, spoil):
        self._runner, self._spoil = runner, spoil

    def input(self, index):
        return self._runner.input(index)

    def run(self):
        return [self._spoil(output) for output in self._runner.run()]


class SpoilsTheFile(ReferenceEngine):
    """Right on every part of a model, and wrong on the whole."""

    def __init__(self, spoil, takes_parts=True):
        super().__init__()
        self._spoil, self._takes_parts = spoil, takes_parts

    def load(self, program, device="cpu", threads=1):
        if not program.path and not self._takes_parts:
            raise ModelError("it takes only files")
        runner = super().load(program)
        return Spoiled(runner, self._spoil) if program.path else runner


def nothing(output):
    return np.full_like(output, -128 if output.dtype == np.int8 else 0)


@pytest.mark.parametrize("takes_parts", [True, False])
@pytest.mark.parametrize(
    "graph", [*NETWORK_FORMS.values(), grid_detector()], ids=[*NETWORK_FORMS, "detector"]
)
def test_an_answer_of_zeros_never_passes(tmp_path, graph, takes_parts):
    path = save(tmp_path / "m.tflite", graph)
    assert not fault(SpoilsTheFile(np.copy, takes_parts), path)
    for name in ("other", "tflite"):
        assert "differs from reference's" in fault(SpoilsTheFile(nothing, takes_parts), path, name)


@pytest.mark.parametrize("toml", [UNIT, ""])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_broken_weights_fail_even_if_no_output_shows_them(tmp_path, toml, value):
    net, weights = Builder(), np.ones((2, 3))
    weights[1, 1] = value
    x = net.dense(net.mean(net.input((1, 16, 16, 3))), weights, np.zeros(2), "RELU6")
    path = save(tmp_path / "m.tflite", net.graph(x), toml)
    assert "hold NaN or infinities" in fault(ReferenceEngine(), path, "reference")


@pytest.mark.parametrize(("offset", "passes"), [(-0.5, True), (-2, False)])
def test_noise_may_leave_a_models_domain_but_something_must_be_compared(tmp_path, offset, passes):
    net = Builder()
    x = net.add(net.input((1, 64)), np.full(64, float(offset)))
    path = save(tmp_path / "m.tflite", net.graph(net.op("LOG", (x,), x.shape)))
    assert fault(ReferenceEngine(), path) == ("" if passes else "its answer for the sample holds NaN")


def test_a_model_for_sound_of_any_length_is_tried_on_enough_of_it(tmp_path):
    sound, windows = (Tensor(name, (1, 1, 1, 1), "float32", signature=(1, 1, -1, 1)) for name in "xy")
    weights, bias = constant("w", np.ones((1, 1, 400, 1)), "float32"), constant("b", [0], "float32")
    op = make_op("CONV_2D", (sound, weights, bias), (windows,), padding="VALID", stride_h=1, stride_w=160)
    with Daemon(save(tmp_path / "m.tflite", Graph((op,), (sound,), (windows,))), home=tmp_path) as daemon:
        assert (
            daemon.client.predict(np.ones((1, 1, 560, 1), np.float32))["y"].numpy().ravel().tolist()
            == [400] * 2
        )
