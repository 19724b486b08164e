"""The soak's models, and for each some inputs whose answers cannot be taken for one another.

Engines round differently, so the right answers are those of the engine that the daemon chose, run here alone.
"""

import io
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.harness import IMAGES, MODELS
from benchmarks.soak import networks
from edged.engines.contract import Runner, run
from edged.engines.registry import open_engine
from edged.graph.describe import describe
from edged.graph.facts import Port
from edged.serving.ipc.messages import ModelSource, Placement
from edged.serving.worker.loading import load_runner
from edged.tensors import Tensor

SWAPPED, SPARE = "swapped", "spare"  # the one that gets new versions, and the one that comes and goes
EXPORTED, COUNTER = "exported", "counter"  # the one from ONNX, and the one that keeps state
TOP_K, SSD_SIDE = 5, 300

_MOST_QUESTIONS = 256
_TOLERANCE = 0.002  # threads and stacks move a float's last digits; a quantised step is 0.004
# Each model's share of the requests, its file, and its scaling.
_TINY = {
    "mnist": (45, "mnist_mlp_float", "unit"),
    "cifar": (25, "cifar_resnet_int8", "raw"),
    SPARE: (10, "mnist_mlp_int8", "unit"),
}
_LARGE = {"mobilenet": (3, "mobilenet_v2_uint8", ""), "ssd": (1, "ssd_mobilenet_v1", "")}
# Each one's share of the requests, its task, and its file.
_BUILT = {
    "masks": (6, "segment", networks.segmenter),
    "people": (6, "pose", networks.movenet),
    "vectors": (6, "embed", networks.embedder),
    COUNTER: (6, "predict", networks.counter),
}
_UNIT = 'normalize = "unit"'


class Found(NamedTuple):
    """A class, or a box with its edges as shares of the picture."""

    number: int
    score: float
    edges: Sequence[float] = ()


Answer = Sequence[Found]  # best first


@dataclass(frozen=True)
class Question:
    picture: bytes  # of the model's own size, so that no resizing blurs the comparison
    tensor: Tensor
    answers: Sequence[Answer]  # by each of the subject's files


@dataclass(frozen=True)
class Subject:
    name: str
    share: float  # of the requests
    files: Sequence[bytes]  # version N is file N, counted round from 1
    questions: Sequence[Question]
    task: str

    def is_right(self, question: Question, version: int, answer: Answer, slack: float = 0) -> bool:
        return _distance(question.answers[(version - 1) % len(self.files)], answer) <= _TOLERANCE + slack


def install(folder: Path, only_tiny: bool) -> None:
    for name, (_, file, scaling) in (_TINY if only_tiny else _TINY | _LARGE).items():
        shutil.copyfile(MODELS / f"{file}.tflite", folder / f"{name}.tflite")
        (folder / f"{name}.toml").write_text(scaling and f'normalize = "{scaling}"')
    for name, (_, _, build) in _BUILT.items():
        (folder / f"{name}.tflite").write_bytes(build())
    networks.save_as_onnx(folder / f"{EXPORTED}.onnx", 7)
    (folder / SWAPPED / "1").mkdir(parents=True)
    (folder / SWAPPED / "1/model.tflite").write_bytes(networks.classifier(1))
    for name in (*_BUILT, EXPORTED, f"{SWAPPED}/model"):
        (folder / f"{name}.toml").write_text(_UNIT)


def subjects_in(folder: Path, seed: int, chosen: Mapping[str, Placement]) -> list[Subject]:
    rng = np.random.default_rng(seed)
    photos = sorted(IMAGES.glob("labelled/*.JPEG"))
    digits = list(islice(_blends(sorted(IMAGES.glob("digits/*.png")), "L", 28, rng), 600))
    pictures: dict[str, Iterable[Image.Image]] = {
        "cifar": islice(_blends(photos, "RGB", 32, rng), 600),
        "mobilenet": _sized(photos[:80], "RGB", 224),
        "ssd": _sized(photos, "RGB", SSD_SIDE),
    }
    (second := folder / ".second.tflite").write_bytes(networks.classifier(2))
    (twin := folder / ".twin.tflite").write_bytes(networks.classifier(7))
    models = {
        name: (share, [folder / f"{name}.tflite"]) for name, (share, *_) in (_TINY | _LARGE | _BUILT).items()
    }
    models[SWAPPED] = 16, [folder / SWAPPED / "1/model.tflite", second]  # in float, on any engine alike
    models[EXPORTED] = 6, [twin]
    tasks = {"ssd": "detect"} | {name: task for name, (_, task, _) in _BUILT.items()}
    return [
        _subject(name, share, tasks.get(name, "classify"), paths, chosen[name], pictures.get(name, digits))
        for name, (share, paths) in models.items()
        if name in chosen
    ]


def ranked(scores: np.typing.NDArray[Any]) -> Answer:
    """The best classes of a model's output. Quantised probabilities come in 256ths."""
    if scores.dtype.kind != "f":
        scores = (scores.astype(float) - np.iinfo(scores.dtype).min) / 256
    return [Found(number, scores.item(number)) for number in np.argsort(-scores)[:TOP_K].tolist()]


def mask_shares(mask: np.typing.NDArray[Any]) -> Answer:
    return ranked(np.bincount(mask.ravel(), minlength=networks.CLASSES) / mask.size)


def _distance(one: Answer, other: Answer) -> float:
    """How far the best of each are from their like in the other. Weak boxes come and go with rounding."""

    def gap(found: Found, among: Answer) -> float:
        likes = (each for each in among if each.number == found.number)
        gaps = (math.dist((found.score, *found.edges), (each.score, *each.edges)) for each in likes)
        return min(gaps, default=found.score - (0 if found.edges else among[-1].score))

    if not one or not other:
        return math.inf
    best = 1 if one[0].edges else TOP_K
    gaps = [abs(gap(found, b)) for a, b in ((one, other), (other, one)) for found in a[:best]]
    return math.inf if any(map(math.isnan, gaps)) else max(gaps)


def _subject(
    name: str,
    share: float,
    task: str,
    paths: Sequence[Path],
    placement: Placement,
    pictures: Iterable[Image.Image],
) -> Subject:
    sources = [ModelSource(str(path), describe(path).entries[0], None) for path in paths]
    runners = [load_runner(open_engine(placement.engine), source, placement) for source in sources]
    questions: list[Question] = []
    for picture in pictures:
        new = _question(task, runners, sources[0].entry.inputs[0], picture)
        pairs = (pair for old in questions for pair in zip(old.answers, new.answers, strict=True))
        is_plain = all(answer[0].score > 0.65 or not answer[0].edges for answer in new.answers)
        if is_plain and all(_distance(*pair) > 2 * _TOLERANCE for pair in pairs):
            questions.append(new)
        if len(questions) == _MOST_QUESTIONS:
            break
    files = [path.read_bytes() for path in paths]
    return Subject(name, share, files, questions, task)


def _question(task: str, runners: Sequence[Runner], port: Port, picture: Image.Image) -> Question:
    picture.save(file := io.BytesIO(), "JPEG" if picture.width > 100 else "PNG")
    pixels = np.asarray(Image.open(file), float).reshape(port.shape)
    values = pixels / 255 if port.dtype == "float32" else pixels + np.iinfo(port.dtype).min
    values = values.astype(port.dtype)
    return Question(file.getvalue(), Tensor.of(values), [_answer(task, each, values) for each in runners])


def _answer(task: str, runner: Runner, values: np.typing.NDArray[Any]) -> Answer:
    outputs = [output[0] for output in run(runner, [values])]
    if task == "segment":
        return mask_shares(outputs[0].argmax(-1))
    if task == "pose":
        return ranked(outputs[0][0, :, 1])  # how far to the right each keypoint is
    if task == "embed":
        return ranked(outputs[0] / np.linalg.norm(outputs[0]))
    if task != "detect":
        return ranked(outputs[0])
    boxes, classes, scores, _ = outputs
    edges = boxes[:, [1, 0, 3, 2]].clip(0, 1)
    return list(map(Found, classes.astype(int).tolist(), scores.tolist(), edges.tolist()))


def _sized(paths: Iterable[Path], mode: str, side: int) -> Iterator[Image.Image]:
    for path in paths:
        with Image.open(path) as picture:
            picture.draft(mode, (side, side))
            yield picture.convert(mode).resize((side, side))


def _blends(paths: Iterable[Path], mode: str, side: int, rng: np.random.Generator) -> Iterator[Image.Image]:
    """A model is unsure of a blend, and so each gets probabilities of its own."""
    pictures = list(_sized(paths, mode, side))
    while True:
        first, second = rng.choice(len(pictures), 2, replace=False)
        yield Image.blend(pictures[first], pictures[second], rng.uniform(0.3, 0.7))
