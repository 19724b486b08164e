"""The ways to get a wrong answer with no error, each closed on every engine and through both protocols."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
from PIL import Image

from edged.client import RequestError
from edged.engines.registry import engine_names, open_engine
from edged.errors import EngineUnavailableError
from edged.graph.builder import Builder
from edged.graph.form import Graph, Model, Quantization, Tensor
from edged.graph.metadata import Metadata, write_with_metadata
from edged.graph.schema import make_op
from edged.protos import oip
from edged.tensors import join_strings, split_strings
from tests.daemon import Daemon
from tests.models import COLOURS, save
from tests.vision.detectors import encoded, grid_detector, scene

ORANGE = (240, 120, 40)
PHOTO = scene((96, 64), (ORANGE, (0, 0, 48, 32)))
FILE = encoded(PHOTO)
THOUSAND = [*COLOURS, *(f"other {number}" for number in range(997))]
UNIT = 'normalize = "unit"\n'


def corner(shape=(1, 8, 8, 3), arrange=None, low=0.0, high=1.0, classes=3, first=0, softmax=False):
    """Logits of 3 × the red, green and blue, from 0 to 1, of one pixel near the top left corner."""
    height, width = shape[1:3] if len(shape) == 4 and arrange is None else (8, 8)
    weights, bias = np.zeros((classes, height, width, 3)), np.full(classes, -30.0)
    weights[first : first + 3, 1, 1] = 3 * np.eye(3) / (high - low)
    bias[first : first + 3] = -3 * low / (high - low)
    net, weights = Builder(), (arrange(weights) if arrange else weights).reshape(classes, -1)
    logits = net.dense(
        net.reshape(net.input(shape, "image"), (1, weights.shape[1])), weights, bias, name="out"
    )
    return net.graph(net.softmax(logits) if softmax else logits)


def quantised_input(dtype, low, high, **options):
    graph, scale = corner(low=low, high=high, **options), (high - low) / 255
    zero_point = round(-low / scale) + np.iinfo(dtype).min
    stored = Tensor("stored", (1, 8, 8, 3), dtype, Quantization((scale,), (zero_point,)))
    return Graph((make_op("DEQUANTIZE", (stored,), graph.inputs), *graph.ops), (stored,), graph.outputs)


def quantised_output(graph, scale):
    stored = Tensor("stored", (1, 3), "int8", Quantization((scale,), (-128,)))
    return Graph((*graph.ops, make_op("QUANTIZE", graph.outputs, (stored,))), graph.inputs, (stored,))


def with_scale_0(graph):
    output = replace(graph.outputs[0], quantization=Quantization((0.0,), (7,)))
    return Graph((*graph.ops[:-1], replace(graph.ops[-1], outputs=(output,))), graph.inputs, (output,))


# All of these must give the same probabilities. Each joins several cases, as a model takes a second to try.
SAME = {  # the graph, its settings and its labels
    "logits": (corner(), UNIT, COLOURS),
    "nchw_probabilities": (
        corner((1, 3, 8, 8), lambda w: w.transpose(0, 3, 1, 2), softmax=True),
        UNIT,
        ("\ufeff0: red\r", "1: green\r", "2: blue\r", "\r"),
    ),
    "int8_unit_quantised_probabilities": (
        quantised_output(quantised_input("int8", 0, 1, softmax=True), 1 / 256),
        "",
        [f"n0123456{number} {colour}" for number, colour in enumerate(COLOURS)],
    ),
    "bgr_scale_0": (with_scale_0(corner(arrange=lambda w: w[..., ::-1])), UNIT + 'color = "bgr"', COLOURS),
    "uint8_raw_labels_1000": (quantised_input("uint8", 0, 255, classes=1001, first=1), "", THOUSAND),
    "not_square_labels_1001": (corner((1, 8, 20, 3), classes=1000), UNIT, ["background", *THOUSAND]),
}
GREY = {
    "one_channel": (corner((1, 8, 8, 1), lambda w: w[..., 0]), UNIT, COLOURS),
    "flattened": (corner((1, 64), lambda w: w[..., 0]), UNIT, COLOURS),
}
REFUSED = {
    "no_scaling": (corner(), "", COLOURS),
    "odd_range": (quantised_input("int8", -2.1, 2.6), "", COLOURS),
    "few_labels": (corner(), UNIT, COLOURS[:2]),
}
DETECTORS = {"tf2_order": (grid_detector((2, 0, 3, 1)), UNIT, COLOURS)}
WITH_METADATA = {
    "metadata_uint8_quantised_logits": quantised_output(quantised_input("uint8", -1, 1), 3 / 255)
}


@pytest.fixture(scope="module", params=engine_names())
def daemon(request, tmp_path_factory):
    try:
        open_engine(request.param).devices()
    except EngineUnavailableError as error:
        pytest.skip(str(error))
    home = tmp_path_factory.mktemp(request.param)
    for name, (graph, toml, labels) in (SAME | GREY | REFUSED | DETECTORS).items():
        save(
            home / f"all/{name}.tflite", graph, toml + ("" if name == "logits" else "\nmax_batch = 1"), labels
        )
    for name, graph in WITH_METADATA.items():
        metadata = Metadata((127.5,), (127.5,), "\n".join(COLOURS).encode(), b"max_batch = 1")
        (home / f"all/{name}.tflite").write_bytes(write_with_metadata(Model(graph), metadata))
    with Daemon(home / "all", "--engine", request.param, "--cores", 2, home=home) as daemon:
        yield daemon


@pytest.fixture(params=["edged.v1", "inference"])
def classify(request, daemon):
    """The three best scores by label, for a picture file."""

    def own(model, file):
        return {each.label: each.score for each in daemon.client.classify(file, 3, model=model)}

    def open_inference(model, file):
        (signature,) = daemon.client.model(model).signatures
        message = oip.ModelInferRequest(model_name=model, raw_input_contents=[join_strings([file])])
        message.inputs.add(name=signature.inputs[0].name, datatype="BYTES", shape=[1])
        message.outputs.add(name=signature.outputs[0].name).parameters["classification"].int64_param = 3
        try:
            reply = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(
                message.SerializeToString()
            )
        except grpc.RpcError as error:
            raise RequestError(error.details(), error.code().name) from None
        (texts,) = oip.ModelInferResponse.FromString(reply).raw_output_contents
        classes = (text.decode().split(":") for text in split_strings(texts, 3))
        return {label: float(score) for score, _, label in classes}

    with grpc.insecure_channel(daemon.grpc) as channel:
        yield own if request.param == "edged.v1" else open_inference


def right(colour, tolerance=0.01):
    odds = np.exp(3 * np.array(colour) / 255)
    return pytest.approx(dict(zip(COLOURS, odds / odds.sum(), strict=True)), abs=tolerance)


def test_every_kind_of_input_output_and_labels_gives_the_same_probabilities(classify):
    for model in SAME | WITH_METADATA:
        assert classify(model, FILE) == right(ORANGE), model
    for model in GREY:
        assert classify(model, FILE) == right((PHOTO.convert("L").getpixel((0, 0)), 0, 0)), model


def test_every_orientation_and_mode_is_as_the_plain_picture(classify):
    for orientation, turn in {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        assert classify("logits", encoded(PHOTO.transpose(turn), "JPEG", exif=exif)) == right(ORANGE, 0.02)
    two_frames = {"save_all": True, "append_images": [Image.new("RGB", PHOTO.size, "blue")]}
    for file in (
        encoded(PHOTO.quantize()),
        encoded(PHOTO.convert("CMYK"), "JPEG"),
        encoded(PHOTO, "JPEG", progressive=True),
        encoded(PHOTO, "MPO", **two_frames),
        encoded(PHOTO, "GIF", **two_frames),
        without_huffman_tables(encoded(PHOTO, "JPEG")),
    ):
        assert classify("logits", file) == right(ORANGE, 0.02)
    assert classify("logits", encoded(Image.new("RGBA", (9, 9), (255, 0, 0, 128)))) == right((255, 127, 127))
    deep = Image.fromarray(np.full((9, 9), 100 * 257, np.uint16))
    assert classify("one_channel", encoded(deep)) == right((100, 0, 0))


def without_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


def test_what_cannot_be_known_is_refused_and_predict_still_works(classify, daemon):
    causes = ("no_scaling.toml: normalize = ", "odd_range.toml: normalize = ", "3 classes but 2 labels")
    for model, cause in zip(REFUSED, causes, strict=True):
        with pytest.raises(RequestError, match=cause) as caught:
            classify(model, FILE)
        assert caught.value.code == "FAILED_PRECONDITION"
    (logits,) = daemon.client.predict(np.ones((1, 8, 8, 3), np.float32), model="no_scaling").values()
    assert logits.numpy() == pytest.approx(np.full((1, 3), 3), abs=0.01)


@pytest.mark.parametrize("model", DETECTORS)
def test_a_detectors_outputs_are_found_from_its_graph(daemon, model):
    (found,) = daemon.client.detect(encoded(scene((400, 320), ("blue", (300, 80, 400, 160)))), model=model)
    assert (found.label, found.box) == ("blue", pytest.approx((300, 80, 400, 160), abs=0.1))


def test_concurrent_answers_equal_serial_ones(classify):
    colours = [(number * 4, 255 - number * 4, 90) for number in range(64)]
    files = [encoded(Image.new("RGB", (9, 9), colour)) for colour in colours]
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(lambda file: classify("logits", file), files))
    assert answers == [right(colour, 1e-3) for colour in colours]
