"""Works out which output of a model holds class scores, and what kind of numbers they are."""

from dataclasses import dataclass
from typing import Literal

from edged.errors import ModelError
from edged.graph.facts import DETECTION, Entry, Port
from edged.text import quoted
from edged.vision.calibration import Sigmoids, read_sigmoids
from edged.vision.families import fitting_families, refuse_a_detector
from edged.vision.info import ModelInfo, shapes_of
from edged.vision.labels import Labels, label_of, labels_for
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
    kind: Literal["logits", "sigmoid", "probabilities"]  # as for the setting `scores`
    calibration: Sigmoids | None = None


@dataclass(frozen=True)
class Classifier:
    scoring: Scoring
    labels: Labels
    note: str = ""  # what was assumed

    def label(self, index: int) -> str:
        return label_of(self.labels, index)


def find_classifier(entry: Entry, sums_to_one: tuple[bool, ...], info: ModelInfo) -> Classifier:
    """`sums_to_one` says which outputs looked like a distribution in the model's trial."""
    index = _choose(entry, info)
    port, metadata = entry.outputs[index], info.output(entry, index)
    file = info.label_file or metadata.labels
    # One output is the probability of the second of two classes.
    labels = labels_for(file, (1, 2) if port.size == 1 else (port.size,), info)
    calibration = read_sigmoids(metadata.calibration, port.size, info)
    kind, note = info.settings.scores, ""
    if kind is None:
        if calibration or holds_probabilities(port) or sums_to_one[index]:
            kind = "probabilities"
        elif port.made_by == "LOG_SOFTMAX":
            kind = "logits"
        elif labels:
            kind, note = "logits", _assumption(port, info.toml)
        else:
            raise ModelError(
                f"nothing says that its output {quoted(port.name)} holds class scores: it has no labels, "
                "and no softmax or sigmoid; if it does, give it labels or "
                f'add scores = "logits" to {info.toml}'
            )
    if kind == "logits" and port.size == 1:
        kind = "sigmoid"
    scoring = Scoring(index, len(labels) or port.size, port.scale or 1.0, port.zero_point, kind, calibration)
    return Classifier(scoring, labels, note)


def _assumption(port: Port, toml: str) -> str:
    if port.size == 1:
        return f'a sigmoid is assumed for its one output; add scores = "sigmoid" to {toml} to confirm that'
    return (
        "its outputs are taken for logits, and a softmax is assumed; "
        f'add scores = "logits" to {toml} to confirm that, or "sigmoid" if a picture can have several labels'
    )


def _choose(entry: Entry, info: ModelInfo) -> int:
    outputs, settings = info.allowed_outputs(entry), info.settings
    refuse_a_detector(entry, info)
    vectors = [index for index, port in outputs.items() if port.is_vector]
    if not (settings.scores and len(vectors) == 1):
        vectors = [index for index in vectors if outputs[index].made_by not in _NOT_SCORES]
    if vectors and not (settings.output or settings.scores) and len(outputs) > 1 and fitting_families(entry):
        raise ModelError("its outputs have the shapes of a detector's boxes and scores")
    labelled = [index for index in vectors if info.output(entry, index).labels]
    squashed = [index for index in labelled or vectors if outputs[index].made_by in _SQUASHING]
    for candidates in (labelled or vectors, squashed):
        if len(candidates) == 1:
            return candidates[0]
    if vectors:
        raise info.ambiguity(entry.outputs, "scores")
    raise ModelError(f"its outputs ({shapes_of(outputs.values())}) are not one score for each class")


def holds_probabilities(port: Port) -> bool:
    """By the operator that made it, or by a quantisation that covers just 0 to 1."""
    is_unit = port.zero_point == BYTE_LOW.get(port.dtype) and round(port.scale * 255, 2) == 1
    return port.made_by in _SQUASHING or is_unit
