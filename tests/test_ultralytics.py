"""Ultralytics' files give the boxes that the `ultralytics` package finds with them: `make test-ultralytics`.

The package is under the AGPL, so it stays in an environment of its own and is only run as a command.
"""

import json
import os
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.daemon import Daemon, wait_for
from tests.support import shared

COMMAND = os.environ.get("TEST_ULTRALYTICS")
MODELS = ("yolov8n_dynrange_640", "yolov8n_int8_416", "yolo11n_int8_416", "yolo26n_640")
CUTS = {"16x9": 16 / 9, "4x3": 4 / 3, "9x16": 9 / 16}
LOWEST = 0.25  # a box that is just over 0.5 on one side may be just under it on the other

pytestmark = pytest.mark.skipif(not COMMAND, reason="needs the ultralytics package: `make test-ultralytics`")


def cut_photos(folder):
    for photo in sorted(shared("images/labelled").glob("*.JPEG")):
        image = Image.open(photo).convert("RGB")
        for name, ratio in CUTS.items():
            width = min(image.width, round(image.height * ratio))
            height = min(image.height, round(image.width / ratio))
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image.crop((left, top, left + width, top + height)).save(
                folder / f"{name}_{photo.name[:9]}.jpg", quality=95
            )
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return cut_photos(tmp_path_factory.mktemp("photos"))


def marked_end_to_end(model, copy):
    """The package misreads this early export unless its metadata has the key that later ones have."""
    with zipfile.ZipFile(model) as archive:
        table, start = json.loads(archive.read("metadata.json")), archive.infolist()[0].header_offset
    copy.write_bytes(model.read_bytes()[:start])
    with zipfile.ZipFile(copy, "a") as archive:
        archive.writestr("metadata.json", json.dumps(table | {"end2end": True}))
    return copy


def predict(model, photos, home):
    """Writes a file for each photo, with a line for each box."""
    if model.stem == "yolo26n_640":
        model = marked_end_to_end(model, home / model.name)
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(home)}
    options = {"model": model, "source": photos, "project": home, "name": "found", "conf": LOWEST}
    options |= {"save": False, "save_txt": True, "save_conf": True, "verbose": False}
    command = [COMMAND, "predict", *(f"{key}={value}" for key, value in options.items())]
    subprocess.run(command, env=os.environ | offline, cwd=home, check=True)
    return home / "found/labels"


def read_boxes(file):
    """The class, score and corners of each, as shares of the picture."""
    rows = np.loadtxt(file, ndmin=2) if file.exists() else []
    return [(int(row[0]), row[5], np.r_[row[1:3] - row[3:5] / 2, row[1:3] + row[3:5] / 2]) for row in rows]


def are_matched(boxes, others):
    """For each box above 0.5, whether one of the others has its class and overlaps it by 0.8."""

    def overlap(a, b):
        both = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        return both / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - both)

    return [
        any(index == other and overlap(box, corners) >= 0.8 for other, _, corners in others)
        for index, score, box in boxes
        if score > 0.5
    ]


@pytest.mark.parametrize("name", MODELS)
def test_the_same_boxes(name, photos, tmp_path):
    model = shared(f"models/detectors/{name}.tflite")
    labels, shares = predict(model, photos, tmp_path), []
    with Daemon(model, home=tmp_path / "edged") as daemon:
        wait_for(lambda: any(e.lanes and "also as" in e.note for e in daemon.client.model().engines))
        for cut in CUTS:
            ours_matched, theirs_matched = [], []
            for photo in sorted(photos.glob(f"{cut}_*")):
                found = daemon.client.detect(photo, threshold=LOWEST)
                ours = [(d.index, d.score, np.divide(d.box, (found.width, found.height) * 2)) for d in found]
                theirs = read_boxes(labels / f"{photo.stem}.txt")
                ours_matched += are_matched(ours, theirs)
                theirs_matched += are_matched(theirs, ours)
            for side, matched in (("edged", ours_matched), ("ultralytics", theirs_matched)):
                print(f"{name}, {cut}: {sum(matched)} of {side}'s {len(matched)} boxes are matched")
                assert len(matched) > 50
                shares.append(np.mean(matched))
    assert min(shares) >= 0.95
