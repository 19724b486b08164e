"""Real models on real pictures, through the daemon."""

import csv

import numpy as np
import pytest

from tests.api.served import refusal
from tests.daemon import Daemon
from tests.support import shared
from tests.vision.support import has_decoder
from tests.zoo.built import built

# Top-1 hits among the 200 labelled photos, by LiteRT after a full decode.
ZOO_HITS = {"mobilenet_v2": 172, "mobilenet_v3_small": 155, "resnet50": 186, "inception_v3": 184}
SHARED_HITS = {"mobilenet_v2_uint8": 166, "mobilenet_v2_float": 162, "mobilenet_v1_float": 161}
OTHERS = (
    "mobilenet_v2_uint8_logits mobilenet_v2_int8 mobilenet_v1_025_float mobilenet_v1_025_float_bare".split()
)
OTHERS += "ssd_mobilenet_v1 deeplabv3".split()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    models = [shared(f"models/{name}.tflite") for name in (*SHARED_HITS, *OTHERS)]
    with Daemon(*models, home=tmp_path_factory.mktemp("real")) as daemon:
        yield daemon.client


def hits(client, model, background=0):
    table = shared("images/labelled/labels.tsv")
    rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
    results = client.classify_many([table.with_name(row["file"]) for row in rows], 1, model=model)
    count = sum(
        best.index - background == int(row["index_1000"]) for row, (best,) in zip(rows, results, strict=True)
    )
    print(f"{model}: {count} of {len(rows)}")
    return count


@pytest.mark.parametrize("name", ZOO_HITS)
def test_top_1_of_the_zoo(name, tmp_path):
    shared("images/labelled")
    with Daemon(built(name), "--engine", "tflite", home=tmp_path) as daemon:
        assert abs(hits(daemon.client, name) - ZOO_HITS[name]) <= 4
        assert daemon.client.classify(shared("images/coffee/exif6.jpg"))[0].label == "espresso"


@pytest.mark.parametrize("name", SHARED_HITS)
def test_top_1_of_published_models(client, name):
    assert abs(hits(client, name, background=name != "mobilenet_v2_float") - SHARED_HITS[name]) <= 4


def test_one_photo_in_every_encoding(client):
    files = [file for file in sorted(shared("images/coffee").iterdir()) if has_decoder(file.suffix)]
    results = client.classify_many(files, model="mobilenet_v2_uint8")
    best = {file.name: classes[0] for file, classes in zip(files, results, strict=True)}
    assert {name: each.label for name, each in best.items()} == dict.fromkeys(best, "espresso")
    for orientation in range(2, 9):
        assert best[f"exif{orientation}.jpg"].score == pytest.approx(best["exif1.jpg"].score, abs=0.13)


@pytest.mark.parametrize(
    ("file", "label", "score"), [("cat_1080p.jpg", "Egyptian cat", 0.83), ("hot_dog.jpg", "hotdog", 0.89)]
)
def test_scenes(client, file, label, score):
    best = client.classify(shared(f"images/scenes/{file}"), model="mobilenet_v2_uint8")[0]
    assert best.label.startswith(label) and best.score == pytest.approx(score, abs=0.13)


@pytest.mark.parametrize("name", ["mobilenet_v2_uint8_logits", "mobilenet_v2_int8", "mobilenet_v1_025_float"])
def test_every_kind_of_output_gives_probabilities(client, name):
    classes = client.classify(shared("images/scenes/cat_720p.jpg"), 2000, model=name)
    assert classes[0].label.startswith(("Egyptian cat", "tabby")) and classes[0].score > 0.2
    assert sum(each.score for each in classes) == pytest.approx(1, abs=1e-3)


def test_unknown_scaling_is_never_guessed(client):
    name = "mobilenet_v1_025_float_bare"
    text = refusal(client.classify, shared("images/scenes/owl.jpg"), model=name)
    assert text.startswith("FAILED_PRECONDITION") and f"{name}.toml: normalize = " in text
    (output,) = client.predict(np.zeros((1, 224, 224, 3), np.float32), model=name).values()
    assert output.numpy().sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("name", "task"), [("ssd_mobilenet_v1", "detect"), ("deeplabv3", "segment")])
def test_detectors_and_segmenters_do_not_classify(client, name, task):
    assert f"It can: {task}" in refusal(client.classify, shared("images/scenes/pets.jpg"), model=name)
