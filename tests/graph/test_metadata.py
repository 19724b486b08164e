import zipfile

import numpy as np
import pytest

from edged.errors import ModelError
from edged.graph.form import Model
from edged.graph.metadata import MAX_FILE_BYTES, Metadata, read_metadata, write_with_metadata
from edged.graph.metadata.schema import BUFFER
from edged.graph.metadata.writer import _node, _pack
from edged.graph.reader import parse_model, read_model
from edged.graph.writer import write_model
from tests.graph.support import answer, classifier, mutations, noise
from tests.support import shared

MODEL = Model(classifier())
FULL = Metadata((1.0, 2.0, 3.0), (4.0, 5.0, 6.0), "cat\nchèvre\ndog\n".encode(), b"crop = 0.5\n")
CONTENT = write_with_metadata(MODEL, FULL)
WITHOUT_ZIP = write_model(parse_model(CONTENT))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def read(path, content, files=None, method=zipfile.ZIP_DEFLATED):
    path.write_bytes(content)
    if files:
        with zipfile.ZipFile(path, "a", method) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    return read_metadata(path, read_model(path))


def describing(**subgraph):
    buffer = _pack(_node("model", subgraphs=[_node("subgraph", **subgraph)]))
    return write_model(Model(MODEL.graph, metadata={BUFFER: buffer}))


@pytest.mark.parametrize(
    "metadata",
    [FULL, Metadata(), Metadata((0.0,), (255.0,)), Metadata(labels=b""), Metadata(settings=b"a=1")],
)
def test_metadata_comes_back_the_same(path, metadata):
    assert read(path, write_with_metadata(MODEL, metadata)) == metadata


def test_the_file_is_an_ordinary_model_and_an_ordinary_zip(path):
    path.write_bytes(CONTENT)
    inputs = noise(MODEL.graph)
    np.testing.assert_array_equal(answer(None, inputs, path), answer(MODEL.graph, inputs))
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["labels.txt", "edged.toml"]


def test_a_model_without_metadata_says_nothing(path):
    assert read(path, write_model(MODEL)) == Metadata()


def test_new_metadata_replaces_the_old(path):
    new = Metadata(labels=b"a\nb\nc\n")
    assert read(path, write_with_metadata(parse_model(CONTENT), new)) == new


def test_one_std_serves_every_channel(path):
    assert read(path, write_with_metadata(MODEL, Metadata((1.0, 2.0, 3.0), (2.0,)))).std == (2.0, 2.0, 2.0)


@pytest.mark.parametrize(
    ("name", "first", "count"),
    [
        ("mobilenet_v2_uint8", b"background", 1001),
        ("mobilenet_v1_025_float", b"background", 1001),
        ("ssd_mobilenet_v1", b"person", 90),
        ("deeplabv3", b"background", 21),
    ],
)
def test_published_models(path, name, first, count):
    found = read(path, shared(f"models/{name}.tflite").read_bytes())
    assert (found.mean, found.std, found.settings) == ((127.5,), (127.5,), None)
    assert (found.labels.splitlines()[0], len(found.labels.splitlines())) == (first, count)
    assert read(path.with_name("again"), write_with_metadata(read_model(path), found)) == found


@pytest.mark.parametrize(
    ("locales", "chosen"), [(["fr", "en-GB", ""], ""), (["fr", "en", "de"], "en"), (["fr", "de"], "fr")]
)
def test_the_default_or_english_labels_are_chosen(path, locales, chosen):
    files = [_node("file", name=f"in {locale}", type=2, locale=locale or None) for locale in locales]
    outputs = [_node("tensor"), _node("tensor", files=[_node("file", name="readme", type=1), *files])]
    found = read(path, describing(outputs=outputs), {f"in {locale}": locale for locale in locales})
    assert found.labels == chosen.encode()


@pytest.mark.parametrize(
    ("mean", "std"), [((0.0,), (0.0,)), ((np.nan,), (1.0,)), ((1.0, 2.0), (1.0, 2.0, 3.0)), (None, None)]
)
def test_scaling_that_cannot_be_used_is_refused(path, mean, std):
    unit = _node("process_unit", options_type=1, options=_node("normalization", mean=mean, std=std))
    with pytest.raises(ModelError, match="scales its input"):
        read(path, describing(inputs=[_node("tensor", process_units=[unit])]))


def test_a_copy_cut_within_its_zip_is_refused(path):
    for length in range(CONTENT.index(b"PK\x03\x04"), len(CONTENT), 5):
        with pytest.raises(ModelError, match="truncated or damaged: its metadata lists 'labels"):
            read(path, CONTENT[:length])


def test_a_listed_file_that_the_zip_lacks_is_named(path):
    with pytest.raises(ModelError, match=r"edged\.toml"):
        read(path, WITHOUT_ZIP, {"labels.txt": "cat"})


def test_a_zip_bomb_is_refused(path):
    with pytest.raises(ModelError, match="the limit is"):
        read(path, WITHOUT_ZIP, {"labels.txt": bytes(MAX_FILE_BYTES + 1)})
    understated = path.read_bytes().replace((MAX_FILE_BYTES + 1).to_bytes(4, "little"), b"\x09\0\0\0")
    with pytest.raises(ModelError, match="damaged"):
        read(path, understated)
    with pytest.raises(ModelError, match="stored or deflated"):
        read(path, WITHOUT_ZIP, {"labels.txt": "cat"}, zipfile.ZIP_BZIP2)


def test_damage_raises_nothing_but_model_error(path):
    model, start = parse_model(CONTENT), CONTENT.index(b"PK\x03\x04")
    cases = [(CONTENT, buffer) for buffer in mutations(model.metadata[BUFFER], 1000)]
    cases += [(CONTENT[:start] + tail, model.metadata[BUFFER]) for tail in mutations(CONTENT[start:], 1000)]
    refused = 0
    for content, buffer in cases:
        path.write_bytes(content)
        try:
            read_metadata(path, Model(model.graph, metadata={BUFFER: buffer}))
        except ModelError:
            refused += 1
    assert 400 < refused < len(cases)
