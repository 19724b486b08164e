"""Which output holds the scores, and how they become probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.errors import InvalidArgumentError, ModelError
from edged.graph.facts import Entry
from edged.settings.model import ModelSettings
from edged.vision.classes import find_classifier
from edged.vision.rank import top_classes
from tests.vision.support import port


def classifier(*outputs, sums_to_one=False, labels=(), **keys):
    entry = Entry("", (), outputs)
    return find_classifier(entry, (sums_to_one,) * len(outputs), labels, ModelSettings(**keys), "m.toml")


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
    with pytest.raises(ModelError, match="use Predict"):
        classifier(output)
