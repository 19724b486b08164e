"""Which output holds the scores, and how they become probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.errors import InvalidArgumentError, ModelError
from edged.graph.facts import Calibration, Entry, OutputMetadata, Stated, TextFile
from edged.vision.classes import find_classifier
from edged.vision.info import model_info
from edged.vision.rank import top_classes
from tests.vision.support import port


def classifier(*outputs, sums_to_one=False, labels=None, metadata=(), is_main=True, **keys):
    """Each class has a label in a file, unless `labels` is empty."""
    labels = [f"class {chr(0x100 + n)}" for n in range(outputs[-1].size)] if labels is None else labels
    file = TextFile("m.txt", "\n".join(labels)) if labels else None
    info = model_info(Stated(outputs=metadata), keys, "m.toml", file)
    return find_classifier(Entry("", (), outputs, is_main), (sums_to_one,) * len(outputs), info)


def scores(output, values, **options):
    best = top_classes(np.array(values, output.dtype), classifier(output, **options).scoring, 99)
    return [score for _, score in sorted(best)]


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


@pytest.mark.parametrize(
    ("output", "options", "values", "expected"),
    [
        (port((1, 2)), {}, [0.25, 0.75], softmax([0.25, 0.75])),
        (port((1, 2)), {}, [1000, -1000], [1, 0]),
        (port((1, 2), made_by="SOFTMAX"), {}, [0.25, 0.75], [0.25, 0.75]),
        (port((1, 2), made_by="LOGISTIC"), {}, [0.5, 0.75], [0.5, 0.75]),
        (port((1, 2), made_by="LOG_SOFTMAX"), {}, np.log([0.25, 0.75]), [0.25, 0.75]),
        (port((1, 2), made_by="DIV"), {"sums_to_one": True}, [0.25, 0.75], [0.25, 0.75]),
        (port((1, 2)), {"scores": "probabilities"}, [0.5, 0.75], [0.5, 0.75]),
        (port((1, 2)), {"scores": "logits", "sums_to_one": True}, [0, 1], softmax([0, 1])),
        (port((1, 2), "uint8", scale=1 / 256), {}, [64, 192], [0.25, 0.75]),
        (port((1, 2), "int8", scale=1 / 256, zero_point=-128), {}, [-64, 64], [0.25, 0.75]),
        (port((1, 2), "uint8", scale=0.1, zero_point=58), {}, [48, 78], softmax([-1, 2])),
        (port((1, 2), "int8", scale=0.1, zero_point=100), {}, [-128, 127], softmax([-22.8, 2.7])),
        (port((1, 4)), {"scores": "sigmoid"}, [4, 0, -200, 200], [0.982014, 0.5, 0, 1]),
        (port((1, 2), "int8", scale=0.1), {"scores": "sigmoid"}, [40, 0], [0.982014, 0.5]),
        (port((1, 2)), {"scores": "probabilities"}, [-1e-4, 1.001], [0, 1]),
        (port((1, 2), "uint8", scale=0.004, zero_point=1, made_by="SOFTMAX"), {}, [0, 252], [0, 1]),
        (port((1, 1)), {}, [0], [0.5]),
        (port((1, 1)), {"labels": ("no", "yes")}, [np.log(3)], [0.25, 0.75]),
        (port((1, 1), made_by="LOGISTIC"), {"labels": ("no", "yes")}, [0.1], [0.9, 0.1]),
    ],
)
def test_scores_are_probabilities_and_softmax_is_never_applied_twice(output, options, values, expected):
    assert scores(output, values, **options) == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.integers(0, 255), min_size=2, max_size=300), st.integers(1, 400))
def test_the_best_come_first_and_equals_by_index(values, count):
    scoring = classifier(port((1, len(values)), "uint8", scale=1 / 256)).scoring
    expected = sorted(enumerate(value / 256 for value in values), key=lambda pair: -pair[1])[:count]
    assert top_classes(np.array([values], np.uint8), scoring, count) == expected


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_scores_that_are_no_numbers_are_refused(value):
    with pytest.raises(InvalidArgumentError, match=f"hold {value}"):
        scores(port((1, 2)), [0, value])


def test_the_output_is_found_or_named():
    features, logits = port((1, 7, 7, 8), name="map"), port((1, 1, 1, 10), name="logits")
    embedding, squashed = port((1, 64), name="embedding"), port((1, 10), name="p", made_by="SOFTMAX")
    assert classifier(features, logits).scoring.output == 1
    assert classifier(embedding, logits, squashed).scoring.output == 2
    assert classifier(embedding, logits, output="logits").scoring.output == 1
    assert classifier(embedding, logits, output="inner/logits").scoring.output == 1
    with pytest.raises(ModelError, match='could be scores; add output = "NAME" to m'):
        classifier(embedding, logits)
    with pytest.raises(ModelError, match="is 'z', but its outputs are 'embedding', 'logits'"):
        classifier(embedding, logits, output="z")


@pytest.mark.parametrize(
    "output", [port((1, 9, 9, 21)), port((1, 5), "int64"), port((1, 64), made_by="L2_NORMALIZATION")]
)
def test_other_outputs_are_not_scores(output):
    with pytest.raises(ModelError, match="not one score for each class"):
        classifier(output)


@pytest.mark.parametrize(
    ("output", "values"), [(port((1, 2)), [4, 0.5]), (port((1, 2), "int8", scale=0.1), [5, -30])]
)
def test_what_was_called_a_probability_and_is_none_is_refused(output, values):
    with pytest.raises(ModelError, match='so they are not probabilities; set scores = "logits"'):
        scores(output, values, scores="probabilities")


def test_a_bare_vector_is_no_classifier_until_something_says_so():
    with pytest.raises(ModelError, match=r'no softmax or sigmoid; .* scores = "logits" to m.toml'):
        classifier(port((1, 896, 1)), labels=())
    assert "a softmax is assumed" in classifier(port((1, 3))).note
    assert classifier(port((1, 3)), labels=(), scores="logits").note == ""
    for made_by in ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC"):
        assert classifier(port((1, 3), made_by=made_by), labels=()).note == ""


def test_a_setting_wins_over_the_look_of_an_output():
    assert classifier(port((1, 4), made_by="L2_NORMALIZATION"), scores="logits").scoring.classes == 4


def labelled(text):
    return OutputMetadata(TextFile("'in.txt' inside the model", text))


def test_embedded_labels_belong_to_one_output():
    kind, state = (port((1, 2), name=name, made_by="SOFTMAX") for name in ("kind", "state"))
    both = (labelled("cup\nglass"), labelled("empty\nfull"))
    assert classifier(kind, state, labels=(), metadata=both, output="state").labels == ("empty", "full")
    assert classifier(kind, state, labels=(), metadata=both[:1], output="state").labels == ()
    assert classifier(kind, state, labels=(), metadata=(OutputMetadata(), both[1])).scoring.output == 1
    assert classifier(kind, labels=(), metadata=both, is_main=False).labels == ()
    with pytest.raises(ModelError, match="could be scores"):
        classifier(kind, state, labels=(), metadata=both)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("猫\n狗".encode("gbk").decode(errors="surrogateescape"), "line 2 is not UTF-8 text"),
        (" \n", "it is empty"),
        ("cat", "it has 2 classes but 1 labels"),
        ('{"a": {}}', "entry 1 of the labels"),
    ],
    ids=["gbk", "empty", "short", "table"],
)
def test_embedded_labels_pass_a_files_checks_and_a_file_replaces_them(text, message):
    with pytest.raises(ModelError, match=f"'in.txt' inside the model: {message}"):
        classifier(port((1, 2)), labels=(), metadata=(labelled(text),))
    assert classifier(port((1, 2)), labels=("a", "b"), metadata=(labelled(text),)).labels == ("a", "b")


def calibrating(text, transformation=0, default=0.125):
    return (OutputMetadata(calibration=Calibration(TextFile("c.csv", text), transformation, default)),)


@pytest.mark.parametrize(
    ("transformation", "expected"), [(0, 0.5 / (1 + np.exp(-0.5))), (1, 0.5 / (1 + 16)), (2, 0.5 / (1 + 9))]
)
def test_the_metadatas_calibration_is_applied(transformation, expected):
    metadata = calibrating("0.5,2,0\r\n1,1,0,0.5\r\n\r\n9,0,0,0\r\n", transformation)
    for output, values in (
        (port((1, 4)), [0.25, 0.5, 1, 1]),
        (port((1, 4), "uint8", scale=0.25), [1, 2, 4, 4]),
    ):
        assert scores(output, values, metadata=metadata) == pytest.approx([expected, 0.125, 0.125, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,1,0", "calibrates 1 classes, but there are 3"), ("1,1,0\n1;1;0\n", "line 2 of c.csv")],
)
def test_a_calibration_that_cannot_be_read_is_refused_or_done_without(text, message):
    with pytest.raises(ModelError, match=message):
        classifier(port((1, 3)), metadata=calibrating(text))
    assert scores(port((1, 3)), [0, 0.5, 1], metadata=calibrating(text), scores="probabilities") == [
        0,
        0.5,
        1,
    ]
