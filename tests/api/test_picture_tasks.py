"""Segment, Pose and Embed, on tiny models with obvious right answers."""

import base64
import io
from dataclasses import replace

import grpc
import numpy as np
import pytest
from PIL import Image

from edged.client import RequestError
from edged.graph.builder import Builder
from edged.graph.form import Quantization, Tensor, constant
from edged.graph.schema import make_op
from edged.protos import v1
from tests.api.web import post
from tests.daemon import Daemon, wait_for
from tests.models import COLOURS, colour_graph, picture, save
from tests.vision.detectors import encoded, scene
from tests.vision.heads import exported, yolov8
from tests.vision.maps import PERSON, fixed_graph, pixel_graph

UNIT = 'normalize = "unit"\nmax_batch = 1\n'
FLAG = scene((80, 40), ("red", (0, 0, 40, 40)), ("green", (40, 0, 80, 10)), ("blue", (40, 10, 80, 40)))
PATCH = encoded(scene((64, 32), ("blue", (48, 16, 64, 32))))


def _followed(graph, kind, result, *constants, **options):
    op = make_op(kind, (*graph.outputs, *constants), (result,), **options)
    return replace(graph, ops=(*graph.ops, op), outputs=(result,))


def _bytes(graph, scale, zero_point):
    result = Tensor("bytes", graph.outputs[0].shape, "int8", Quantization((scale,), (zero_point,)))
    return _followed(graph, "QUANTIZE", result)


def _two_points(unit):
    """Above left of each cell's centre with a score of 0.75, and below right with none."""

    def columns(centres):
        ones = np.ones((len(centres), 1))
        return np.hstack([(centres - 2) / unit, 0.75 * ones, (centres + 2) / unit, 0 * ones])

    return columns


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    home = tmp_path_factory.mktemp("tasks")

    def add(name, graph, toml="", labels=None):
        save(home / f"all/{name}.tflite", graph, UNIT + toml, labels)

    add("map", pixel_graph(), labels=COLOURS)
    add("planes", pixel_graph(channels_first=True), 'resize = "letterbox"', COLOURS)
    indices, axis = Tensor("classes", (1, 16, 16), "int32"), constant("axis", 3, "int32")
    add("indices", _followed(pixel_graph(), "ARG_MAX", indices, axis, output_type=2), labels=COLOURS)
    add("short", _followed(pixel_graph(), "ARG_MAX", indices, axis, output_type=2), labels=COLOURS[:2])
    add("redness", pixel_graph((4, 0, 2), -3, "LOGISTIC"), labels=["tomato"])
    add("logits", _bytes(pixel_graph((4, 0, 2), -3), 0.05, 10), 'scores = "logits"')
    add("depth", pixel_graph((1, 1, 1)))
    add("one", fixed_graph(PERSON[None, None]))
    several = np.zeros((1, 6, 56))
    several[0, 2], several[0, 4] = ([*PERSON.ravel(), 0.1, 0.2, 0.9, 0.3, score] for score in (0.5, 0.7))
    add("several", fixed_graph(several))
    add("vector", _bytes(colour_graph(), 0.025, -100))
    net = Builder()
    means = net.mean(net.input((1, 16, 16, 3)))
    add("anchors", net.graph(net.reshape(means, (1, 3, 1)), net.reshape(net.concat([means] * 4), (1, 3, 4))))
    dark = Tensor("dark", (1, 16, 16, 3), "uint8", Quantization((0.5 / 255,), (0,)))
    for name, graph in (("dark_map", pixel_graph()), ("dark_vector", colour_graph())):
        first = make_op("DEQUANTIZE", (dark,), graph.inputs)
        add(
            name,
            replace(graph, inputs=(dark,), ops=(first, *graph.ops)),
            labels=COLOURS if "map" in name else None,
        )
    add("colours", colour_graph(), labels=COLOURS)
    for name, unit in (("shares", 64), ("pixels", 1)):
        graph, names = yolov8(keypoints=_two_points(unit)), {"0": ["head", "tail"]}
        exported(home / f"all/{name}.tflite", graph, "pose", toml=UNIT, kpt_shape=[2, 3], kpt_names=names)
    exported(home / "all/lying.tflite", yolov8(extra=6), "pose", toml=UNIT, kpt_shape=[17, 3])
    with Daemon(home / "all", "--cores", 1, "--engine", "reference", home=home) as daemon:
        yield daemon


def ask(daemon, path, data):
    status, answer = post(daemon, f"/v1/{path}", data, token=None)
    assert status == 200, answer
    return answer["results"][0]


def mask_of(result):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(result["mask"]))))


def shares(result):
    return [(each["index"], each["label"], each["share"]) for each in result["classes"]]


@pytest.mark.parametrize(("model", "rows"), [("map", 16), ("indices", 16), ("planes", 8)])
@pytest.mark.parametrize("is_turned", [False, True])
def test_a_mask_covers_the_upright_picture(daemon, model, rows, is_turned):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(FLAG.transpose(Image.Transpose.ROTATE_90), exif=exif) if is_turned else encoded(FLAG)
    result = ask(daemon, f"segment?model={model}", data)
    expected = np.zeros((rows, 16))
    expected[:, 8:], expected[: rows // 4, 8:] = 2, 1
    assert (mask_of(result) == expected).all()
    assert shares(result) == [(0, "red", 0.5), (2, "blue", 0.375), (1, "green", 0.125)]
    assert (result["width"], result["height"], list(result["area"].values())) == (80, 40, [0, 0, 80, 40])


def test_a_mask_of_a_region_says_where_it_lies(daemon):
    result = ask(daemon, "segment?model=planes&region=40,10,80,30", encoded(FLAG))
    assert (mask_of(result).shape, shares(result)) == ((8, 16), [(2, "blue", 1)])
    assert list(result["area"].values()) == [40, 10, 80, 30]


@pytest.mark.parametrize(("model", "label"), [("redness", "tomato"), ("logits", "")])
def test_one_channel_is_cut_at_the_threshold(daemon, model, label):
    def marked(query, colour):  # red scores 0.73, and blue 0.27
        return shares(ask(daemon, f"segment?model={model}{query}", picture(colour, kind="PNG")))

    assert marked("", "red") == marked("&threshold=0.25", "blue") == [(1, label, 1)]
    assert marked("&threshold=0", "black") == [(1, label, 1)]
    for query, colour in (("", "blue"), ("&threshold=0.75", "red"), ("&threshold=1", "red")):
        assert marked(query, colour) == [(0, label and "background", 1)]


def test_one_person(daemon):
    (pose,) = ask(daemon, "pose?model=one", picture("red", (200, 100)))["poses"]
    assert pose["score"] == pytest.approx(0.8)
    assert pose["keypoints"][0] == pytest.approx({"name": "nose", "x": 50, "y": 10, "score": 0.8})
    assert pose["keypoints"][15] == pytest.approx({"name": "left_ankle", "x": 50, "y": 85, "score": 0.8})
    assert ask(daemon, "pose?model=one&threshold=0.9", picture("red"))["poses"] == []


def test_several_people_come_best_first(daemon):
    poses = ask(daemon, "pose?model=several", picture("red", (200, 100)))["poses"]
    assert [pose["score"] for pose in poses] == pytest.approx([0.7, 0.5])
    assert list(poses[0]["box"].values()) == pytest.approx([40, 10, 60, 90])
    assert len(ask(daemon, "pose?model=several&max_poses=1", picture("red"))["poses"]) == 1


@pytest.mark.parametrize("model", ["shares", "pixels"])
def test_keypoints_from_yolo_follow_their_box(daemon, model):
    pose = ask(daemon, f"pose?model={model}", PATCH)["poses"][0]
    assert list(pose["box"].values()) == pytest.approx([48, 16, 64, 32], abs=1e-3)
    head, tail = pose["keypoints"]
    assert head == pytest.approx({"name": "head", "x": 54, "y": 22, "score": 0.75})
    assert tail == pytest.approx({"name": "tail", "x": 58, "y": 26, "score": 0})


def test_an_embedding_has_length_one(daemon):
    vector = ask(daemon, "embed?model=vector", picture((153, 0, 204), kind="PNG"))["vector"]
    assert vector == pytest.approx([0.6, 0, 0.8], abs=0.01) and np.linalg.norm(vector) == pytest.approx(1)
    status, answer = post(daemon, "/v1/embed?model=vector", picture("black", kind="PNG"), token=None)
    assert status == 400 and "length 0" in str(answer)


@pytest.mark.parametrize(
    ("model", "task", "cause"),
    [
        ("depth", "segment", "nothing says that its output"),
        ("short", "segment", "3 classes but 2 labels"),
        ("colours", "segment", "no map of the picture"),
        ("shares", "segment", "it is a detector"),
        ("colours", "embed", "it is a classifier"),
        ("map", "embed", "hold no vector"),
        ("anchors", "embed", "hold no vector"),
        ("map", "pose", "neither a MoveNet"),
        ("lying", "pose", "do not hold the 17 keypoints"),
    ],
)
def test_refusals(daemon, model, task, cause):
    assert cause in daemon.client.model(model).refusals[task]


@pytest.mark.parametrize(("model", "task"), [("dark_map", "segment"), ("dark_vector", "embed")])
def test_a_task_notes_an_input_that_was_calibrated_on_another_range(daemon, model, task):
    notes = daemon.client.model(model).notes
    assert list(notes) == [task] and notes[task].count("check normalize") == 1


@pytest.mark.parametrize(
    ("model", "task", "tasks"),
    [
        ("map", "classify", "segment, predict"),
        ("one", "classify", "pose, predict"),
        ("vector", "detect", "embed, predict"),
        ("colours", "pose", "classify, predict"),
    ],
)
def test_a_refusal_names_the_tasks_that_the_model_has(daemon, model, task, tasks):
    with pytest.raises(RequestError, match=f"cannot {task}: .*It can: {tasks}$"):
        getattr(daemon.client, task)(PATCH, model=model)


@pytest.mark.parametrize(("task", "model"), [("Segment", "map"), ("Pose", "one"), ("Embed", "vector")])
def test_grpc_and_its_streams_give_the_same_answer(daemon, task, model):
    request = getattr(v1, f"{task}Request")(model=model, images=[v1.Image(data=encoded(FLAG))] * 2)
    frame = getattr(v1, f"{task}StreamRequest")(request=request).SerializeToString()
    with grpc.insecure_channel(daemon.grpc) as channel:
        single = channel.unary_unary(f"/edged.v1.Inference/{task}")(request.SerializeToString())
        (streamed,) = channel.stream_stream(f"/edged.v1.Inference/{task}Stream")(iter([frame]))
    response = getattr(v1, f"{task}Response").FromString(single)
    assert getattr(v1, f"{task}StreamResponse").FromString(streamed).response == response
    assert len(response.results) == 2 and response.results[0].ByteSize()


def test_labels_turn_a_vector_into_a_classifier(daemon):
    (daemon.home / "all/vector.txt").write_text("\n".join(COLOURS))
    wait_for(lambda: daemon.client.model("vector").tasks == ["classify", "predict"])
