"""Whole models for every engine's tests: the oracle, the models to try, and what the same answer is."""

import csv
import platform
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edged.engines.conformance import Case
from edged.engines.contract import CPU, Program, run
from edged.engines.reference import ReferenceEngine
from edged.engines.reference.results import dequantize, quantize
from edged.engines.tflite import TfliteEngine
from edged.errors import EngineUnavailableError
from edged.graph.agreement import FLOAT_TOLERANCE, relative_error
from edged.graph.reader import read_model
from edged.zoo.networks import seeded
from tests.support import shared

# (mean, deviation) of pixels. Without one, pixels are stored as they are, whatever the input's scale.
IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
SIGNED, UNIT, RAW = (127.5, 127.5), (0, 255), (0, 1)


@dataclass(frozen=True)
class Use:
    answer: str  # "classes", "boxes", "keypoints" or "tensors"
    pictures: str | None = "labelled"  # a folder of ../shared/images, or None for seeded noise
    scaling: tuple | None = None
    exact: bool = False  # float32 throughout, so held to the float tolerance
    subjects: tuple = ()  # the only labelled photos to use, for a model that knows few things


# On other photos these two guess, and LiteRT's own two kernel sets then fail the test against each other.
_CIFAR_SUBJECTS = tuple(
    "chickadee convertible hornbill Irish_water_spaniel limpkin lynx Maltese_dog miniature_pinscher "
    "Old_English_sheepdog oystercatcher racer Scottish_deerhound".split()
)
_WHOLE_PEOPLE = ("Great_Pyrenees", "hoopskirt", "maillot", "pajama", "sarong")

# The shared models whose operators every engine must run: shared(f"models/{name}.tflite").
MODELS = {
    "cifar_resnet_int8": Use("classes", scaling=RAW, subjects=_CIFAR_SUBJECTS),
    "deeplabv3": Use("tensors", "scenes", SIGNED, exact=True),
    "keywords_int8": Use("classes", None),
    "mnist_mlp_float": Use("classes", "digits", UNIT, exact=True),
    "mnist_mlp_int8": Use("classes", "digits", UNIT),
    "mnist_multi_signature": Use("tensors", "digits", UNIT, exact=True),
    "mnist_two_inputs": Use("tensors", "digits", UNIT, exact=True),
    "mobilenet_v1_025_float": Use("classes", scaling=SIGNED, exact=True),
    "mobilenet_v1_025_float_bare": Use("classes", scaling=SIGNED, exact=True),
    "mobilenet_v1_float": Use("classes", scaling=SIGNED, exact=True),
    "mobilenet_v1_int8": Use("classes", scaling=SIGNED),
    "mobilenet_v1_uint8": Use("classes"),
    "mobilenet_v2_dynrange": Use("classes", scaling=IMAGENET),
    "mobilenet_v2_float": Use("classes", scaling=IMAGENET, exact=True),
    "mobilenet_v2_fp16": Use("classes", scaling=IMAGENET),
    "mobilenet_v2_int8": Use("classes", scaling=IMAGENET),
    "mobilenet_v2_uint8": Use("classes"),
    "mobilenet_v2_uint8_logits": Use("classes"),
    "mobilenet_v3_small_float": Use("classes", scaling=IMAGENET, exact=True),
    "movenet": Use("keypoints", subjects=_WHOLE_PEOPLE),
    "split_concat": Use("tensors", None, exact=True),
    "ssd_mobilenet_v1": Use("boxes"),
    "ssd_mobilenet_v1_bare": Use("boxes"),
    "ssd_mobilenet_v1_tf2_order": Use("boxes"),
}
_ANY_OTHER = Use("tensors", None, exact=True)


@cache
def oracle():
    """LiteRT, or `reference` where there is none. The 32-bit wheel is old, and crashes on some CPUs."""
    if platform.machine() in ("armv7l", "armv8l"):
        return ReferenceEngine()
    try:
        TfliteEngine().devices()
    except EngineUnavailableError:
        return ReferenceEngine()
    return TfliteEngine()


def litert():
    """The `tflite` engine, for tests that mean nothing without it."""
    if not isinstance(oracle(), TfliteEngine):
        pytest.skip("needs LiteRT, which exists for x86-64 and arm64: pip install ai-edge-litert")
    return oracle()


def program(path):
    return Program(lambda: read_model(path).graph, path)


def same_answer(engine, model_path, device=CPU, photos=200, threads=1):
    """Assert that the engine answers as the oracle does, on up to `photos` pictures.

    A model that is not among MODELS is given seeded noise and held to the float tolerance.
    """
    path = Path(model_path)
    use, graph = MODELS.get(path.stem, _ANY_OTHER), read_model(path).graph
    samples = _samples(use, photos)
    with closing(engine.load(program(path), device, threads)) as runner:
        found = [run(runner, _inputs(graph, use, sample)) for sample in samples]
    expected = _expected(path, use, samples)
    for got, wanted in zip(found, expected, strict=True):
        assert [(o.dtype, o.shape) for o in got] == [(o.dtype, o.shape) for o in wanted]
        assert all(np.isfinite(output).all() for output in got), "an output holds NaN or an infinity"
    if use.exact:
        error = max(map(relative_error, found, expected))
        assert error <= FLOAT_TOLERANCE, f"{path.name}: a relative error of {error:.3g}"
    else:
        {"classes": _same_classes, "boxes": _same_boxes, "keypoints": _same_keypoints}[use.answer](
            graph, samples, found, expected
        )


def zoo_case(name, size=None):
    """A network of the zoo with seeded weights, for `conformance.compare`. Inception needs a size of 75."""
    graph = seeded(name, size=size)
    return Case(graph, _inputs(graph, _ANY_OTHER, 0))


@cache
def _labels():
    with shared("images/labelled/labels.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return {shared(f"images/labelled/{row['file']}"): int(row["index_1000"]) for row in rows}


def _samples(use, photos):
    """Pictures, or seeds for noise."""
    if use.pictures is None:
        return tuple(range(photos if use.answer == "classes" else min(photos, 2)))
    pictures = _labels() if use.pictures == "labelled" else shared(f"images/{use.pictures}").iterdir()
    chosen = sorted(path for path in pictures if not use.subjects or path.stem.endswith(use.subjects))
    if use.answer == "boxes":  # so that even one picture gives confident boxes
        chosen.insert(0, shared("images/scenes/pets.jpg"))
    return tuple(chosen[:photos])


def _inputs(graph, use, sample):
    if isinstance(sample, int):
        rng = np.random.default_rng(sample)
        return [
            (rng.normal(size=t.shape) if t.dtype == "float32" else rng.integers(256, size=t.shape)).astype(
                t.dtype
            )
            for t in graph.inputs
        ]
    return [_picture(sample, tensor, use.scaling, index) for index, tensor in enumerate(graph.inputs)]


def _picture(path, tensor, scaling, turns):
    """The picture as an input; turned for later inputs, so that mixing them up shows."""
    with Image.open(path) as image:
        if len(tensor.shape) == 4:
            image = image.convert("RGB").resize(tensor.shape[2:0:-1], Image.Resampling.BILINEAR)
        pixels = np.rot90(np.asarray(image), turns).reshape(tensor.shape)
    if scaling is None:
        return pixels
    real = ((pixels - np.array(scaling[0])) / scaling[1]).astype(np.float32)
    return quantize(real, tensor) if tensor.quantization else real


@cache
def _expected(path, use, samples):
    source = program(path)
    with closing(oracle().load(source)) as runner:
        return [run(runner, _inputs(source.graph, use, sample)) for sample in samples]


def _probabilities(graph, answers):
    scores = dequantize(np.concatenate([outputs[0] for outputs in answers]), graph.outputs[0])
    if any(op.kind == "SOFTMAX" for op in graph.ops):
        return scores
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _same_classes(graph, samples, found, expected):
    got, wanted = _probabilities(graph, found), _probabilities(graph, expected)
    tops, wanted_tops = got.argmax(1), wanted.argmax(1)
    # Rounded up, so that one close call does not fail a short run.
    others = int((tops != wanted_tops).sum())
    assert others <= np.ceil(0.05 * len(samples)), f"another top class for {others} of {len(samples)} inputs"
    difference = np.median(np.abs(got - wanted).max(1))
    assert difference <= 0.02, f"probabilities differ by {difference:.3f} at the median"
    if got.shape[1] >= 1000:
        labels = np.array([_labels()[sample] for sample in samples]) + got.shape[1] - 1000
        hits, wanted_hits = (tops == labels).sum(), (wanted_tops == labels).sum()
        assert hits >= wanted_hits - 4, f"{hits} hits against the oracle's {wanted_hits}"


def _detections(graph, outputs):
    """Boxes, classes and scores, in whatever order the model lists them."""
    by_tensor = dict(zip(graph.outputs, outputs, strict=True))
    boxes, classes, scores, count = (by_tensor[tensor][0] for tensor in graph.ops[-1].outputs)
    return boxes[: int(count)], classes[: int(count)], scores[: int(count)]


def _overlaps(box, boxes):
    common = np.maximum(np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2]), 0).prod(1)
    return common / ((box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - common)


def _mostly(matches, what):
    """Rounding tips a few close calls between neighbouring anchors or pixels, as it does between classes."""
    assert matches, f"the pictures gave no confident {what} to compare"
    missed = matches.count(False)
    assert missed <= np.ceil(0.05 * len(matches)), f"{missed} of {len(matches)} confident {what} differ"


def _same_boxes(graph, samples, found, expected):
    matches = []
    for pair in zip(found, expected, strict=True):
        for one, other in (pair, pair[::-1]):
            boxes, classes, _ = _detections(graph, other)
            matches += [
                bool((_overlaps(box, boxes[classes == kind]) >= 0.9).any())
                for box, kind, score in zip(*_detections(graph, one), strict=True)
                if score >= 0.6
            ]
    _mostly(matches, "boxes")


def _same_keypoints(graph, samples, found, expected):
    got, wanted = (np.concatenate([o[0].reshape(-1, 3) for o in answers]) for answers in (found, expected))
    near = np.abs(got - wanted)[:, :2].max(1) <= 0.02
    _mostly(near[wanted[:, 2] >= 0.5].tolist(), "keypoints")
