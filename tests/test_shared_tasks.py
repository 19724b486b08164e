"""Other people's mask, pose and embedding models agree with LiteRT, followed by hand."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.api.web import post
from tests.daemon import Daemon, wait_for
from tests.support import shared

litert = pytest.importorskip("ai_edge_litert.interpreter")

SCALINGS = {  # mean and standard deviation; None for the pixels as they are
    "movenet": None,
    "deeplabv3": (127.5, 127.5),
    "wild/deeplab_argmax_uint8": None,
    "wild/selfie": (0, 255),
    "wild/embedder": (127.5, 127.5),
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    models = [shared(f"models/{name}.tflite") for name in SCALINGS]
    with Daemon(*models, "--engine", "tflite", "--cores", 1, home=tmp_path_factory.mktemp("tasks")) as daemon:
        yield daemon


@pytest.fixture(params=["as it is", "on its side"])
def both(request, daemon):
    """Gives the daemon's result, the model's own output on LiteRT, and the photo."""

    def run(task, model, scene):
        path = shared(f"images/scenes/{scene}.jpg")
        photo, data = Image.open(path).convert("RGB"), path.read_bytes()
        if request.param == "on its side":
            exif, file = Image.Exif(), io.BytesIO()
            exif[0x0112] = 6
            photo.transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif, compress_level=1)
            data = file.getvalue()
        status, answer = post(daemon, f"/v1/{task}?model={model.removeprefix('wild/')}", data, token=None)
        assert status == 200, answer

        interpreter = litert.Interpreter(str(shared(f"models/{model}.tflite")))
        interpreter.allocate_tensors()
        (port,) = interpreter.get_input_details()
        pixels = np.asarray(photo.resize(tuple(port["shape"][2:0:-1]), Image.Resampling.BILINEAR))[None]
        mean, std = SCALINGS[model] or (0, 1)
        interpreter.set_tensor(port["index"], ((pixels - np.float32(mean)) / std).astype(port["dtype"]))
        interpreter.invoke()
        output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]
        return answer["results"][0], output, photo

    return run


@pytest.mark.parametrize(
    ("model", "scene", "by_hand", "subject"),
    [
        ("deeplabv3", "cat_720p", lambda output: output.argmax(-1), (8, "cat")),
        ("wild/deeplab_argmax_uint8", "portrait", lambda output: output, (15, "")),
        ("wild/selfie", "portrait", lambda output: output[..., 0] >= 0.5, (1, "selfie")),
    ],
)
def test_masks(both, model, scene, by_hand, subject):
    result, output, photo = both("segment", model, scene)
    png = base64.b64decode(result["mask"])
    assert (np.asarray(Image.open(io.BytesIO(png))) == by_hand(output)).mean() >= 0.98
    assert (result["width"], result["height"]) == photo.size and len(png) < 50_000
    assert subject in [(each["index"], each["label"]) for each in result["classes"][:2]]


@pytest.mark.parametrize("model", ["deeplabv3", "wild/deeplab_argmax_uint8"])
def test_masks_once_the_shorter_network_has_been_tried(daemon, both, model):
    def notes():
        return " ".join(each.note for each in daemon.client.model(model.removeprefix("wild/")).engines)

    wait_for(lambda: "stops before enlarging" in notes(), "the variant's trial")
    assert "also as" in notes() or "no faster" in notes()
    result, output, _ = both("segment", model, "pets")
    mask = np.asarray(Image.open(io.BytesIO(base64.b64decode(result["mask"]))))
    assert (mask == (output.argmax(-1) if output.ndim == 3 else output)).mean() >= 0.98


def test_keypoints(both):
    result, output, photo = both("pose", "movenet", "portrait")
    (pose,) = result["poses"]
    found = np.array([(each["x"], each["y"]) for each in pose["keypoints"]]) / photo.size
    confident = output[0, :, 2] > 0.5
    assert confident.sum() >= 3 and abs(found - output[0, :, 1::-1])[confident].max() <= 0.02


def test_nobody_has_no_pose(both):
    assert both("pose", "movenet", "hot_dog")[0]["poses"] == []


def test_embeddings(both):
    result, output, _ = both("embed", "wild/embedder", "pets")
    assert np.dot(result["vector"], output / np.linalg.norm(output)) > 0.99
