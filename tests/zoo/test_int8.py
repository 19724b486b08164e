import json
import signal
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edged.cli import main
from edged.convert.agreement import Subject, measure
from edged.convert.pictures import as_inputs
from edged.errors import ModelError
from edged.graph.quantize.operators import respell
from edged.vision import SAMPLE
from edged.vision.boxes import find_boxes
from edged.vision.decode import decode, framing_of
from edged.vision.detector import find_detector
from edged.zoo import int8
from edged.zoo.catalogue import INT8, ZOO, Remote
from edged.zoo.networks import NETWORKS, build, seeded
from tests.graph.support import answer
from tests.graph.test_quantize import calibrated
from tests.support import shared
from tests.zoo.built import built


class Blank:
    def layer(self, name, shape, norm, epsilon, gain):
        return np.zeros(shape, np.float32), np.zeros(shape[0])


@pytest.mark.parametrize("name", [name for name in INT8.values() if name in NETWORKS])
def test_each_calibration_fits_its_network(name):
    """If not, `python -m benchmarks calibrate-zoo` measures it again."""
    graph = respell(build(name, Blank()))
    assert int8.load(int8.FOLDER / f"{name}.npz", graph).ranges[graph.inputs[0]][0] < 0


def test_a_calibration_comes_back_for_its_own_graph_only(tmp_path):
    graph, calibration, _ = calibrated(seeded("mobilenet_v4_small", size=32))
    loaded = int8.load(path := int8.store("m", graph, calibration, tmp_path), graph)
    for part in ("ranges", "means", "gains"):
        stored, found = getattr(calibration, part), getattr(loaded, part)
        assert stored.keys() == found.keys()
        assert all(np.allclose(found[tensor], stored[tensor], 1e-3, 1e-6) for tensor in stored)
    with pytest.raises(ModelError, match="another graph"):
        int8.load(path, respell(seeded("mobilenet_v4_small", size=64)))


def outputs(path, photo=SAMPLE):
    subject = Subject.read(path)
    pictures = [decode(photo.read_bytes(), subject.recipe)]
    return answer(None, list(as_inputs(pictures, subject.recipe, subject.entry.inputs[0])), path)


@pytest.mark.parametrize("name", ["mobilenet_v2", "mobilenet_v4_small"])
def test_the_int8_form_answers_as_the_float_model(name):
    small, large = built(f"{name}_int8"), built(name)
    found = measure(Subject.read(small), [(outputs(large), outputs(small))])
    assert (found.same_top_class, found.relative_error < 0.15) == (1, True)
    assert small.stat().st_size < large.stat().st_size / 3


@pytest.mark.parametrize(("options", "name"), [((), "yolox_nano"), (("--int8",), "yolox_nano_int8")])
def test_yolox_is_a_detector_with_labels(server, monkeypatch, tmp_path, options, name):
    server.pages["/file"] = content = shared("models/onnx/yolox_nano.onnx").read_bytes()
    assert ZOO[name].file.size == len(content)
    monkeypatch.setattr(Remote, "url", f"{server.url}/file")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    done = CliRunner().invoke(main, ["pull", "yolox_nano", "--to", tmp_path, "--json", *options])
    assert done.exit_code == 0, done.output
    path, photo = Path(json.loads(done.stdout)[0]["path"]), shared("images/scenes/pets.jpg")
    assert path.stem == name
    subject = Subject.read(path)
    detector, recipe = find_detector(subject.entry, subject.info), subject.recipe
    framing, search = framing_of(decode(photo.read_bytes(), recipe)), detector.search(0.7, 0, ())
    found = find_boxes(outputs(path, photo), subject.entry, detector.decoding, search, framing, recipe)
    assert [detector.label(index) for index, _, _ in found] == ["dog", "dog"]
    expected = [(109, 35, 256, 297), (344, 174, 496, 368)]
    assert np.abs(np.subtract(sorted(box for _, _, box in found), expected)).max() < 12
