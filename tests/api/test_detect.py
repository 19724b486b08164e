"""Detect, raw frames and pictures for Predict, on a detector whose right answers are plain to see."""

import asyncio

import numpy as np
import pytest
from PIL import Image

from edged.client import AsyncClient, Frame
from tests.api.served import refusal
from tests.daemon import Daemon
from tests.models import COLOURS, colour_model, picture, save
from tests.vision.detectors import encoded, grid_detector, scene
from tests.vision.support import raw_frame

RED, BLUE = (100, 0, 200, 80), (300, 160, 400, 240)
SCENE = scene((400, 320), ((255, 0, 0), RED), ((0, 0, 180), BLUE))
FILE = encoded(SCENE)
MODELS = {  # the graph's options, settings and labels
    "plain": ({}, "", COLOURS),
    "tf2": ({"order": (2, 0, 3, 1), "behind": "DEQUANTIZE"}, "", ("???", *COLOURS)),
    "quantised": ({"order": (3, 2, 1, 0), "behind": "QUANTIZE"}, "", ("1 red", "3 blue")),
    "pairs": ({"max_classes_per_detection": 2}, "", ("background", *COLOURS)),
    "letterbox": ({}, 'resize = "letterbox"', COLOURS),
    "crop": ({}, "crop = 0.5", None),
    "short": ({}, "", COLOURS[:2]),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    home = tmp_path_factory.mktemp("detect")
    for name, (options, toml, labels) in MODELS.items():
        save(home / f"all/{name}.tflite", grid_detector(**options), f'normalize = "unit"\n{toml}', labels)
    colour_model(home / "all/colours.tflite", "max_batch = 1")
    with Daemon(home / "all", "--cores", 1, home=home) as daemon:
        yield daemon.client


def boxes(found):
    return [(each.label, tuple(map(round, each.box))) for each in found]


@pytest.mark.parametrize("model", ["plain", "tf2", "quantised", "pairs"])
def test_outputs_in_any_order_and_labels_in_any_form(client, model):
    found = client.detect(FILE, model=model)
    assert boxes(found) == [("red", RED), ("blue", BLUE)]
    assert [each.index for each in found] == [0, 2]
    assert [each.score for each in found] == pytest.approx([0.95, 0.66], abs=0.03)
    assert (found.width, found.height) == SCENE.size


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turn"), [(2, 0), (3, 3), (4, 1), (5, 5), (6, 2), (7, 6), (8, 4)])
def test_boxes_are_on_the_upright_picture(client, orientation, turn, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = client.detect(encoded(SCENE.transpose(turn), kind, exif=exif), model="plain")
    assert (boxes(found), found.width, found.height) == ([("red", RED), ("blue", BLUE)], *SCENE.size)


def test_a_letterbox_is_undone_and_boxes_are_clipped(client):
    wide = scene((320, 200), ("red", (80, 20, 160, 100)))
    assert boxes(client.detect(encoded(wide), model="letterbox")) == [("red", (80, 20, 160, 100))]
    tall = scene((120, 320), ("lime", (0, 240, 60, 320)))
    assert boxes(client.detect(encoded(tall), model="letterbox")) == [("green", (0, 240, 60, 320))]


def test_a_crop_is_undone(client):
    (found,) = client.detect(encoded(scene((600, 400), ("blue", (250, 100, 300, 150)))), model="crop")
    assert (found.index, found.label, found.box) == (2, "", pytest.approx((250, 100, 300, 150), abs=0.01))


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"threshold": 0.8}, ["red"]),
        ({"threshold": 1}, []),
        ({"threshold": 0}, ["red", "blue"]),
        ({"max_detections": 1}, ["red"]),
        ({"labels": ["Blue", "green"], "max_detections": 1}, ["blue"]),
        ({"labels": "blue"}, ["blue"]),
        ({"labels": ["0"]}, ["red"]),
    ],
)
def test_threshold_maximum_and_filter(client, options, labels):
    assert [each.label for each in client.detect(FILE, model="plain", **options)] == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["bleu"]}, "INVALID_ARGUMENT: the model has no label 'bleu'; did you mean 'blue'?"),
        ({"labels": ["3"], "model": "crop"}, "no labels at all, so give an index below 3, or put a label"),
        ({"threshold": 50}, "INVALID_ARGUMENT: threshold is 50; expected a score from 0 to 1"),
        ({"threshold": float("nan")}, "threshold is nan"),
        (
            {"model": "short"},
            "FAILED_PRECONDITION: model 'short' cannot detect: short.txt: it has 3 classes but 2 labels",
        ),
        ({"model": "colours"}, "FAILED_PRECONDITION: model 'colours' cannot detect: it does not end in"),
    ],
)
def test_refusals(client, options, message):
    assert message in refusal(client.detect, FILE, **{"model": "plain"} | options)


def test_status_lists_the_task(client):
    assert client.model("plain").tasks == ["detect", "predict"]
    assert client.model("short").tasks == ["predict"]


def test_an_empty_picture_shows_nothing_of_the_one_before(client):
    full, empty = client.detect_many([picture("red"), picture("black")], model="plain", threshold=0)
    assert (len(full), len(empty)) == (10, 0)
    client.predict(picture("red"), model="plain")
    assert not any(each.numpy().any() for each in client.predict(picture("black"), model="plain").values())


@pytest.mark.parametrize("kind", ["rgb", "bgr", "nv12", "yuyv", "i420", "rgbx", "bgrx"])
def test_raw_frames(client, kind):
    assert boxes(client.detect(raw_frame(SCENE, kind, 32), model="plain")) == [("red", RED), ("blue", BLUE)]
    assert client.classify(raw_frame(SCENE, kind), model="colours")[0].label == "red"


@pytest.mark.parametrize("sent", [FILE, raw_frame(SCENE, "i420")], ids=["file", "frame"])
def test_a_region_hides_the_rest_and_keeps_the_coordinates(client, sent):
    found = client.detect(sent, model="plain", region=(300, 160, 700, 480.5))
    assert {each.label for each in found} == {"blue"} and (found.width, found.height) == SCENE.size
    corners = np.rint([each.box for each in found])
    assert (*corners.min(0)[:2], *corners.max(0)[2:]) == BLUE
    assert client.classify(sent, model="colours", region=BLUE)[0].label == "blue"
    assert client.predict(sent, model="letterbox", region=(0, 100, 200, 200)).input_area == (0, 50, 200, 250)
    (result,) = client.detect_stream([sent], model="plain", region=(0, 0, 0, 0))
    assert "the region is 0,0,0,0, which is empty" in str(result.error)


def test_a_frame_must_say_what_it_is(client):
    assert "INVALID_ARGUMENT: got 5 bytes" in refusal(
        client.detect, Frame(bytes(5), "rgb", 2, 2), model="plain"
    )
    with pytest.raises(TypeError, match=r"Frame\.of"):
        client.detect(np.asarray(SCENE), model="plain")


def test_predict_takes_a_picture_and_says_where_the_input_lies(client):
    outputs = client.predict(picture((255, 0, 51), kind="PNG"), model="colours")
    assert outputs["logits"].numpy() == pytest.approx(np.array([[5, 0, 1]]), abs=1e-4)
    outputs = client.predict(raw_frame(scene((320, 200)), "grey"), model="letterbox")
    assert (outputs.width, outputs.height, outputs.input_area) == (320, 200, (0, -60, 320, 260))


def test_the_asyncio_client(client):
    async def ask():
        async with AsyncClient(client.server) as other:
            return await other.detect(FILE, model="plain")

    assert asyncio.run(ask()) == client.detect(FILE, model="plain")
