"""Works out which output of a model holds class scores, and what kind of numbers they are."""

from dataclasses import dataclass

from edged.errors import ModelError
from edged.graph.facts import DETECTION, Entry, Port
from edged.settings.model import ModelSettings
from edged.text import listed, quoted
from edged.vision.labels import Labels, align, label_of
from edged.vision.recipe import BYTE_LOW

_SQUASHING = ("SOFTMAX", "LOGISTIC")
_NOT_SCORES = ("L2_NORMALIZATION", "ARG_MAX", "ARG_MIN", DETECTION)


@dataclass(frozen=True)
class Scoring:
    """How an output becomes probabilities."""

    output: int
    classes: int
    scale: float
    zero_point: int
    logits: bool


@dataclass(frozen=True)
class Classifier:
    scoring: Scoring
    labels: Labels

    def label(self, index: int) -> str:
        return label_of(self.labels, index)


def find_classifier(
    entry: Entry, sums_to_one: tuple[bool, ...], labels: Labels, settings: ModelSettings, toml: str
) -> Classifier:
    """`sums_to_one` says which outputs looked like a distribution in the model's trial."""
    index = _choose(entry, settings, toml)
    port = entry.outputs[index]
    probabilities = port.made_by in _SQUASHING or sums_to_one[index] or _holds_zero_to_one(port)
    logits = settings.scores == "logits" if settings.scores else not probabilities
    # One output is the probability of the second of two classes.
    classes = 2 if port.size == 1 and len(labels) == 2 else port.size
    return Classifier(
        Scoring(index, classes, port.scale or 1.0, port.zero_point, logits), align(labels, classes)
    )


def _choose(entry: Entry, settings: ModelSettings, toml: str) -> int:
    outputs = dict(enumerate(entry.outputs))
    names = listed(port.name for port in entry.outputs)
    if settings.output is not None:
        outputs = {i: port for i, port in outputs.items() if settings.output in (port.name, port.tensor_name)}
        if not outputs:
            raise ModelError(f"output in {toml} is {quoted(settings.output)}, but its outputs are {names}")
    vectors = [index for index, port in outputs.items() if _could_be_scores(port)]
    squashed = [index for index in vectors if outputs[index].made_by in _SQUASHING]
    for candidates in (vectors, squashed):
        if len(candidates) == 1:
            return candidates[0]
    if vectors:
        raise ModelError(f'several of its outputs ({names}) could be scores; add output = "NAME" to {toml}')
    if entry.detection:
        raise ModelError("it is a detector; use Detect")
    shapes = ", ".join(str(list(port.shape)) for port in outputs.values())
    raise ModelError(f"its outputs ({shapes}) are not one score for each class; use Predict")


def _could_be_scores(port: Port) -> bool:
    is_real = port.dtype.startswith("float") or port.scale > 0
    return is_real and port.size == max(port.shape, default=1) > 0 and port.made_by not in _NOT_SCORES


def _holds_zero_to_one(port: Port) -> bool:
    return port.zero_point == BYTE_LOW.get(port.dtype) and round(port.scale * 255, 2) == 1
