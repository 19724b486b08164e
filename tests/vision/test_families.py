"""From a detector's file to its family, and from its outputs to boxes."""

from dataclasses import replace

import numpy as np
import pytest

from edged.engines.contract import Program, run
from edged.engines.registry import open_engine
from edged.errors import InvalidArgumentError, ModelError
from edged.graph.builder import Builder
from edged.graph.describe import describe
from edged.graph.facts import Calibration, Entry, OutputMetadata, Stated, TextFile
from edged.graph.form import Quantization, Tensor
from edged.graph.reader import read_model
from edged.graph.schema import make_op
from edged.vision.boxes import find_boxes
from edged.vision.classes import find_classifier
from edged.vision.decode import decode, framing_of
from edged.vision.detector import MAX_BOXES, USUAL_BOXES, find_detector
from edged.vision.geometry import Framing
from edged.vision.info import model_info
from edged.vision.pixels import PixelWriter
from edged.vision.recipe import image_recipe
from tests.models import colour_graph, save
from tests.vision.detectors import encoded, grid_detector, scene
from tests.vision.heads import exported, yolov5, yolov8, yolox
from tests.vision.support import port

WIDE = scene((128, 64), ("red", (16, 0, 32, 16)), ("blue", (96, 32, 128, 64)))
# The blue patch is a cell of the second grid, and four of the first.
BOXES = {(0, (16, 0, 32, 16)), (2, (96, 32, 128, 64))}
BOXES |= {(2, (x, y, x + 16, y + 16)) for x in (96, 112) for y in (32, 48)}


def seen(path, picture=WIDE, search=(None, 0, ()), **keys):
    facts = describe(path)
    entry, info = facts.entries[0], model_info(facts.stated, keys, "m.toml")
    detector, recipe = find_detector(entry, info), image_recipe(entry, info)
    image, tensor = decode(encoded(picture), recipe), np.empty(entry.inputs[0].shape, recipe.dtype)
    PixelWriter(recipe).write(image, tensor)
    engine = open_engine("reference")
    runner = engine.load(Program(lambda: read_model(path).graph, path), engine.devices()[0].name)
    outputs = run(runner, [tensor])
    found = find_boxes(outputs, entry, detector.decoding, detector.search(*search), framing_of(image), recipe)
    return {(index, tuple(map(round, box))) for index, _, box in found}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.tflite"


@pytest.fixture(autouse=True)
def sharp_edges(monkeypatch):
    monkeypatch.setattr("edged.vision.decode.resize", lambda image, size, area: image.resize(size, 0, area))


@pytest.mark.parametrize(
    "graph",
    [yolov5(), yolov8(), yolov8(in_pixels=True), yolov8(transposed=False)],
    ids=["v5", "v8", "v8 in pixels", "v8 in rows"],
)
def test_a_head_that_is_certain_needs_no_settings(path, graph):
    assert seen(save(path, graph)) == BOXES


@pytest.mark.parametrize(("task", "extra"), [("detect", 0), ("pose", 6)])
def test_a_file_from_ultralytics_needs_no_settings(path, task, extra):
    assert seen(exported(path, yolov8(extra=extra), task), search=(None, 0, ["Red"])) == {
        (0, (16, 0, 32, 16))
    }


def test_ultralytics_classifiers_take_the_middle_square(path):
    facts = describe(exported(path, colour_graph(), "classify"))
    entry, info = facts.entries[0], model_info(facts.stated, {}, "m.toml")
    recipe = image_recipe(entry, info)
    assert (recipe.resize, recipe.crop, recipe.gain) == ("crop", 1, (1 / 255,) * 3)
    assert find_classifier(entry, (False,), info).labels == ("red", "green", "blue")


def test_a_letterbox_is_grey(path):
    facts = describe(save(path, yolov8()))
    recipe = image_recipe(facts.entries[0], model_info(facts.stated, {}, "m.toml"))
    assert [decode(encoded(WIDE), recipe).getpixel((0, y)) for y in (15, 16)] == [(114,) * 3, (0, 0, 0)]


def test_yolox_is_refused_until_it_is_named(path):
    with pytest.raises(ModelError, match=r'nothing says whose; add detector = "yolox" to m.toml'):
        seen(save(path, yolox()))
    assert seen(path, detector="yolox") == BOXES
    with pytest.raises(
        ModelError, match=r'"fomo", but its outputs \(\[1, 84, 8\]\) .* add detector = "yolox"'
    ):
        seen(path, detector="fomo")


def test_yolox_that_decodes_its_own_boxes(path):
    assert seen(save(path, yolox(decoded=True)), detector="yolox") == BOXES


def test_scores_that_were_quantised_with_pixels_are_refused(path):
    graph = yolov8(in_pixels=True)
    (real,) = graph.outputs
    stored = Tensor("stored", real.shape, "int8", Quantization((2.5,), (-128,)))
    ops = (
        *graph.ops[:-1],
        replace(graph.ops[-1], outputs=(stored,)),
        make_op("DEQUANTIZE", (stored,), (real,)),
    )
    with pytest.raises(ModelError, match=r"quantised in steps of 2\.5"):
        seen(save(path, replace(graph, ops=ops)))


def test_keypoints_and_angles_are_never_taken_for_classes(path):
    with pytest.raises(ModelError, match="nothing says whose"):
        seen(save(path, yolov8(extra=6)))
    with pytest.raises(ModelError, match="the task 'obb'"):
        seen(exported(path, yolov8(extra=1), "obb"))
    with pytest.raises(ModelError, match="not those of a YOLO model with 3 classes"):
        seen(exported(path, yolov8(extra=1)))


def test_the_overlap_is_the_familys_the_models_or_the_requests(path):
    large = {(0, (16, 0, 32, 16)), (2, (96, 32, 128, 64))}  # each small blue box overlaps by a quarter
    assert seen(save(path, yolov8()), overlap=0.2) == seen(path, search=(None, 0, (), 0.2)) == large
    assert seen(path, search=(None, 0, (), 0.3), overlap=0.2) == BOXES
    with pytest.raises(InvalidArgumentError, match="overlap is 45"):
        seen(path, search=(None, 0, (), 45))


def test_a_flattened_input_is_followed_to_its_reshape(path):
    net = Builder()
    picture = net.reshape(net.mul(net.input((1, 96)), np.array([2.0])), (1, 8, 12, 1))
    assert describe(save(path, net.graph(net.mean(picture)))).entries[0].inputs[0].unflattened == (
        1,
        8,
        12,
        1,
    )


def decoded(outputs, side, search=(None, 0, ()), stated=None, scale=0.0, network=None, labels=None, **keys):
    """Boxes from outputs as an engine gives them, which with a `scale` are quantised first."""
    ports = tuple(port(o.shape, "int8" if scale else "float32", scale=scale, zero_point=-9) for o in outputs)
    stored = [np.rint(o / scale - 9).astype(np.int8) if scale else o.astype(np.float32) for o in outputs]
    entry = Entry("", (port((1, side, side, 3)),), ports)
    info = model_info(stated or Stated(), keys, "m.toml", labels and TextFile("m.txt", labels))
    detector, recipe = find_detector(entry, info), image_recipe(entry, info)
    if network:
        recipe, stored = (
            replace(recipe, width=network[0], height=network[1]),
            [s[:, : network[2]] for s in stored],
        )
    framing = Framing.of((recipe.width, recipe.height), recipe)
    found = find_boxes(stored, entry, detector.decoding, detector.search(*search), framing, recipe)
    return [
        (detector.label(index) or index, round(score, 2), tuple(map(round, box)))
        for index, score, box in found
    ]


@pytest.mark.parametrize("unit", [1, 100], ids=["shares", "pixels"])
def test_end_to_end_rows_are_kept_as_they_are(unit):
    table = np.zeros((1, 300, 6))
    table[0, :3] = (0.1, 0.2, 0.5, 0.6, 0.9, 1), (0.1, 0.2, 0.5, 0.61, 0.8, 1), (0, 0, 1, 1, 0.4, 0)
    table[..., :4] *= unit
    with pytest.raises(ModelError, match='add detector = "yolo26" to'):
        decoded([table], 100)
    both = [("dog", 0.9, (10, 20, 50, 60)), ("dog", 0.8, (10, 20, 50, 61))]
    assert decoded([table], 100, labels="1. cat\n2. dog", detector="yolo26") == both
    stated = Stated(outputs=(OutputMetadata(TextFile("m", "cat\ndog")),), ultralytics_task="detect")
    assert decoded([table], 100, stated=stated) == both
    assert decoded([table], 100, (0, 0, (), 0.5), stated) == [both[0], ("cat", 0.4, (0, 0, 100, 100))]


@pytest.mark.parametrize("scale", [0, 1 / 128])
def test_fomos_neighbouring_cells_are_one_object(scale):
    grid = np.zeros((1, 12, 12, 3))
    grid[0, (3, 4, 4, 9), (6, 5, 7, 0), 1], grid[0, 5, 5, 2], grid[0, 8, 11, 1] = (
        (0.6, 0.9, 0.6, 0.75),
        0.8,
        0.7,
    )
    assert decoded([grid], 96, scale=scale, labels="background\nface\nhand", detector="fomo") == [
        ("face", 0.9, (40, 24, 64, 40)),
        ("hand", 0.8, (40, 40, 48, 48)),
        ("face", 0.75, (0, 72, 8, 80)),
        ("face", 0.7, (88, 64, 96, 72)),
    ]
    assert decoded([0 * grid], 96, scale=scale, detector="fomo") == []


@pytest.mark.parametrize("scale", [0, 0.5])
def test_blazeface_in_two_outputs_or_four(scale):
    boxes, logits = np.zeros((1, 896, 16)), np.full((1, 896, 1), -9.0)
    rows = [2 * (16 * 3 + 5) + 1, 512 + 6 * (8 * 6 + 1), 512 + 6 * (8 * 6 + 1) + 5]
    boxes[0, rows, :4], logits[0, rows, 0] = [(1, -2, 10, 20), (0, 0, 30, 30), (1, 0, 30, 30)], (3, 2, 1)
    faces = [("face", 0.95, (40, 16, 50, 36)), ("face", 0.88, (9, 89, 39, 119))]
    assert decoded([logits, boxes], 128, stated=Stated("Short Range Face Detection"), scale=scale) == faces
    split = [boxes[:, :512], logits[:, :512], logits[:, 512:], boxes[:, 512:]]
    assert decoded(split, 128, scale=scale, detector="blazeface") == faces


def test_a_detector_is_no_classifier():
    entry = Entry("", (port((1, 128, 128, 3)),), (port((1, 896, 16)), port((1, 896, 1), made_by="LOGISTIC")))
    with pytest.raises(ModelError, match="a detector's boxes and scores"):
        find_classifier(entry, (False, False), model_info(Stated(), {}, "m.toml"))


def test_a_threshold_on_stored_values_keeps_what_it_would_on_real_ones():
    table = np.zeros((1, 5, 84))
    table[0, 0], table[0, 1:4], table[0, 4] = (np.arange(84) + 1) / 100, 0.02, np.arange(84) / 100
    for threshold in (0, 0.004, 0.305, 0.499, 0.501, 0.83, 1):
        found = decoded([table], 64, (threshold, 0, (), 1), scale=0.01, detector="yolo11")
        assert len(found) == (np.arange(84) * np.float32(0.01) >= threshold - 1e-7).sum(), threshold


def test_anchors_follow_the_size_that_the_network_ran_at():
    table = np.zeros((1, 84, 6))
    table[0, 32 + 4 + 3] = (0.5, 0.5, 0, 0, 1, 0.75)  # of the second grid's 4 × 2 cells, the last
    assert decoded([table], 64, network=(64, 32, 42), detector="yolox") == [(0, 0.75, (48, 16, 64, 32))]


def test_a_crowd_is_cut_to_its_best_and_no_number_spoils_it():
    table = np.random.default_rng(0).random((1, 6, 8400))
    table[:, 2:4], table[0, :, :6] = 0.005, np.where(np.eye(6), np.nan, 0.5)
    found = decoded([table], 640, (0, 0, ()), detector="yolov8")
    assert len(found) == USUAL_BOXES and found[-1][1] > 0.95
    assert len(decoded([table], 640, (0, 10**6, ()), detector="yolov8")) == MAX_BOXES


def test_an_ssds_calibration_comes_before_the_threshold(path):
    entry = describe(save(path, grid_detector())).entries[0]
    calibration = Calibration(TextFile("c.csv", "1,0,2\n\n0.25,0,0"))
    stated = Stated(outputs=(OutputMetadata(), OutputMetadata(), OutputMetadata(calibration=calibration)))
    info = model_info(stated, {"normalize": "unit"}, "m.toml")
    detector, boxes = find_detector(entry, info), np.tile(np.float32([0, 0, 1, 1]), (1, 10, 1))
    classes, scores = np.zeros((2, 1, 10), np.float32)
    classes[0, :3], scores[0, :3] = (2, 1, 0), (0.9, 0.8, 0.3)
    outputs, recipe = [boxes, classes, scores, np.float32([3])], image_recipe(entry, info)
    found = find_boxes(
        outputs, entry, detector.decoding, detector.search(0.1, 0, ()), Framing.of((9, 9), recipe), recipe
    )
    assert [box[:2] for box in found] == [(0, pytest.approx(0.8808, abs=1e-4)), (2, 0.125)]
