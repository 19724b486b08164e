"""A network that stops before its last enlargement gives the masks of the whole one."""

import numpy as np
import pytest
from PIL import Image

from edged.engines import reference
from edged.engines.contract import Program, run
from edged.errors import EngineError, ModelError
from edged.graph.edit import indices, producers
from edged.graph.enlargement import final_enlargement
from edged.graph.form import Graph, Quantization, Tensor
from edged.graph.schema import make_op
from edged.vision import SAMPLE
from edged.vision.coarse_masks import CoarseNetwork, coarse_model, sample_output
from edged.vision.decode import decode
from tests.vision.maps import ENLARGED_INPUT, enlarging_graph
from tests.vision.support import port, recipe

RECIPE = recipe(port(ENLARGED_INPUT, "float32"), normalize="unit")
PICTURE = decode(SAMPLE.read_bytes(), RECIPE)


def load(graph):
    return reference.ReferenceEngine().load(Program(lambda: graph))


def coarse(graph):
    model = coarse_model(graph, 0, reference.evaluate)
    return CoarseNetwork(model, load(model.graph), RECIPE)


def whole(graph):
    return sample_output(graph, 0, RECIPE, load)[0]


@pytest.mark.parametrize("size", [(48, 64), (11, 15), (37, 50)])
@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_with_two_classes_the_mask_is_the_models_own(size, options):
    graph = enlarging_graph(2, size, **options)
    expected = whole(graph).argmax(2)
    assert 0.2 < expected.mean() < 0.8
    assert np.array_equal(coarse(graph).class_map(PICTURE), expected)


@pytest.mark.parametrize("classes", [5, 300])
def test_a_class_may_win_between_points_at_which_it_does_not(classes):
    graph = enlarging_graph(classes)
    expected = whole(graph).argmax(2)
    assert len(np.unique(expected)) >= 0.8 * classes
    assert np.mean(coarse(graph).class_map(PICTURE) == expected) > 0.998  # but for rounding


def test_quantised_scores_are_rounded_as_the_model_rounds_them():
    """The picture's own colours are the scores, and differ by so little that most pixels are ties."""
    x, y = (Tensor("", (1, *size, 3), "uint8", Quantization((1.0,), (0,))) for size in ((7, 9), (49, 65)))
    graph = Graph((make_op("RESIZE_BILINEAR", (x, indices((49, 65))), (y,), align_corners=True),), (x,), (y,))
    pixels = np.random.default_rng(0).integers(0, 4, x.shape, np.uint8)
    model = coarse_model(graph, 0, reference.evaluate)
    network = CoarseNetwork(model, load(model.graph), recipe(port(x.shape, "uint8")))
    (expected,) = run(load(graph), [pixels])
    assert np.array_equal(network.class_map(Image.fromarray(pixels[0])), expected[0].argmax(2))


def test_a_picture_of_one_class():
    plain = Image.new("RGB", PICTURE.size, "white")
    assert np.array_equal(coarse(enlarging_graph(2)).class_map(plain), np.zeros((48, 64)))


@pytest.mark.parametrize(
    ("tail", "classes_of"),
    [
        ("softmax", lambda values: values.argmax(2)),
        ("first", lambda values: values.argmax(0)),
        ("softmax first", lambda values: values.argmax(0)),
        ("argmax", lambda values: values),
        ("first argmax", lambda values: values),
    ],
)
def test_the_model_may_go_on_to_choose_or_turn(tail, classes_of):
    graph = enlarging_graph(2, tail=tail)
    assert np.array_equal(coarse(graph).class_map(PICTURE), classes_of(whole(graph)))


@pytest.mark.parametrize(
    "options",
    [
        {"tail": "first softmax"},  # along a row
        {"tail": "mirror"},
        {"tail": "shift"},
        {"tail": "shuffle"},
        {"size": (8, 10)},
        {"classes": 1},
    ],
)
def test_other_endings_are_left_alone(options):
    graph = enlarging_graph(**{"classes": 3} | options)
    assert not final_enlargement(graph.outputs[0], producers(graph))
    with pytest.raises(ModelError, match="does not end by enlarging"):
        coarse(graph)


def test_the_check_notices_another_mask():
    graph = enlarging_graph(2)
    network, expected = coarse(graph), whole(graph).argmax(2)
    network.check(expected)
    for wrong in (expected[::-1], expected[1:]):
        with pytest.raises(ModelError, match="agrees with the model's on only"):
            network.check(wrong)


def test_nan_is_no_mask():
    with pytest.raises(EngineError, match="NaN"):
        coarse(enlarging_graph(2, bias=np.nan)).class_map(PICTURE)
