import gzip

import pytest

from edged.errors import ModelError
from edged.graph.form import Model, Signature
from edged.graph.reader import parse_model, read_model
from edged.graph.writer import write_model
from tests.graph.support import classifier, mutations
from tests.support import shared

GRAPH = classifier()
CONTENT = write_model(Model(GRAPH, (Signature("serve", GRAPH, ("x",), ("y",)),), {"key": b"value"}))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (CONTENT[: len(CONTENT) // 2], "truncated"),
        (b"\n\n<!DOCTYPE html><html><body>Sign in</body></html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n", "Git LFS pointer"),
        (gzip.compress(CONTENT), "archive"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b"cat\ndog\n", "without the mark TFL3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, named):
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=named):
        read_model(tmp_path / "m.tflite")


def test_a_cut_anywhere_before_the_final_padding_is_refused():
    for length in range(0, len(CONTENT.rstrip(b"\0")), 7):
        with pytest.raises(ModelError):
            parse_model(CONTENT[:length])


@pytest.mark.parametrize("name", ["mobilenet_v1_025_float_bare", "mnist_mlp_int8", "mnist_lstm", "movenet"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_cut_copy_of_a_real_model_is_refused(name, share):
    content = shared(f"models/{name}.tflite").read_bytes()
    with pytest.raises(ModelError, match="truncated"):
        parse_model(content[: int(share * len(content))])


def test_damage_raises_nothing_but_model_error():
    refused = 0
    for damaged in mutations(CONTENT, 1200):
        try:
            parse_model(damaged)
        except ModelError:
            refused += 1
    assert 200 < refused < 1200  # damage to a weight or a name still leaves a model


def test_weights_are_not_copied(tmp_path):
    (tmp_path / "m.tflite").write_bytes(CONTENT)
    weights = [t.data for t in read_model(tmp_path / "m.tflite").graph.tensors() if t.data is not None]
    assert weights and not any(data.flags.owndata or data.flags.writeable for data in weights)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("needs_edgetpu", "edgetpu-custom-op"), ("ssd_mobilenet_v1", "TFLite_Detection_PostProcess")],
)
def test_custom_operators_keep_their_names_and_options(name, kind):
    (op,) = (op for op in read_model(shared(f"models/{name}.tflite")).graph.ops if op.kind == kind)
    assert op.custom
