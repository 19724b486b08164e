"""The census, and through it other people's models on the cpu engine."""

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.engines import census
from benchmarks.engines.subjects import difference, subject
from benchmarks.serving import ncnn_peer
from edged.engines.conformance import generate
from edged.engines.contract import CPU, run
from edged.graph.form import Model
from edged.graph.writer import write_model
from edged.zoo.networks import seeded
from tests.engines.models import litert
from tests.engines.test_cpu import installed_engine
from tests.support import shared

OTHER_PEOPLES = (
    *(
        f"detectors/{name}"
        for name in "traffic_lstm yolo11n_int8_416 yolo26n_640 yolox_nano_channels_first".split()
    ),
    *(f"wild/{name}" for name in "melspectrogram pose_detector_sparse selfie wake_word yamnet".split()),
)


@pytest.fixture(autouse=True)
def engines():
    return litert(), installed_engine()


def saved(folder, name):
    path = folder / f"{name}.tflite"
    path.write_bytes(write_model(Model(generate(name, 0).graph)))
    return path


def test_each_model_gets_a_time_or_a_cause(tmp_path):
    saved(tmp_path, "spectrum-float32")
    (tmp_path / "empty.tflite").touch()
    lines = (
        CliRunner().invoke(census.main, [str(tmp_path), "--engine=cpu", "--seconds=0.01"]).stdout.splitlines()
    )
    assert lines[2].startswith("| empty | cpu | LiteRT does not run it: the file is empty")
    assert "| pass |" in lines[3] and lines[3].endswith("| 100% |")
    assert lines[5].startswith("- `cpu` passes 1 of the 1 that LiteRT runs")


@pytest.mark.parametrize(("factor", "is_same"), [(1, True), (1.001, False), (np.nan, False)])
def test_a_wrong_answer_does_not_pass(tmp_path, factor, is_same):
    model = subject(saved(tmp_path, "conv-float32"))
    (expected,) = run(model.load(litert()), model.inputs)
    assert (not difference(model, litert(), CPU, [expected * np.float32(factor)], [expected])) == is_same


@pytest.mark.parametrize("name", OTHER_PEOPLES)
def test_other_peoples_models_pass_on_cpu(name):
    assert census.measure(shared(f"models/{name}.tflite"), "cpu", 0).cause == ""


def test_ncnn_gets_every_layer_of_a_network():
    graph = seeded("mobilenet_v2", size=32)
    text, outputs, _ = ncnn_peer.convert(graph)
    kinds = [line.split()[0] for line in text.splitlines()[2:]]
    for theirs, ours in (
        ("Convolution", "CONV_2D"),
        ("ConvolutionDepthWise", "DEPTHWISE_CONV_2D"),
        ("BinaryOp", "ADD"),
    ):
        assert kinds.count(theirs) == sum(op.kind == ours for op in graph.ops)
    assert kinds[-1] == "InnerProduct" and len(outputs) == 1
