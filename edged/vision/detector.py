"""Whether a model is a detector, and what it can be asked for: its classes, and which boxes to keep."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from edged.errors import InvalidArgumentError, ModelError
from edged.graph.facts import DETECTION, Entry, Port
from edged.settings.plain import nearest
from edged.text import quoted
from edged.vision.calibration import Sigmoids, read_sigmoids
from edged.vision.families import FACE_COLUMNS, Family, Layout, find_layout, fitting_families, stated_family
from edged.vision.info import ModelInfo, shapes_of
from edged.vision.labels import MAX_LABELS, Labels, label_of, labels_for

DEFAULT_THRESHOLD = 0.5
# These bound the time that suppression takes, whatever the threshold and the picture.
MAX_CANDIDATES, USUAL_BOXES, MAX_BOXES = 5000, 300, 1000
_MAX_FILTER = 4096
_COARSEST_STEP = 0.5


@dataclass(frozen=True)
class Search:
    threshold: float
    limit: int  # 0 for all
    classes: frozenset[int]  # empty for all
    overlap: float | None = None  # None for no suppression

    @property
    def most_boxes(self) -> int:
        """Of those that edged chooses from a table."""
        return min(self.limit or USUAL_BOXES, MAX_BOXES)


@dataclass(frozen=True)
class Decoding:
    """How a model's outputs become boxes."""

    layout: Layout | None  # None where its detection operator has made them
    calibration: Sigmoids | None = None


@dataclass(frozen=True)
class Detector:
    decoding: Decoding
    classes: int  # 0 where nothing says how many there are
    labels: Labels
    overlap: float | None

    @property
    def family(self) -> str:
        return self.decoding.layout.family.name if self.decoding.layout else "ssd"

    def label(self, index: int) -> str:
        return label_of(self.labels, index)

    def search(
        self, threshold: float | None, limit: int, labels: Sequence[str], overlap: float | None = None
    ) -> Search:
        threshold = check_threshold(threshold, DEFAULT_THRESHOLD)
        if overlap is not None and not 0 <= overlap <= 1:
            raise InvalidArgumentError(f"overlap is {overlap:g}; expected a share from 0 to 1, such as 0.45")
        if limit < 0:
            raise InvalidArgumentError(f"max_detections is {limit}; expected how many boxes to give")
        if len(labels) > _MAX_FILTER:
            raise InvalidArgumentError(
                f"the filter holds {len(labels):,} labels; the limit is {_MAX_FILTER:,}"
            )
        classes = frozenset(index for label in labels for index in self._find(label))
        return Search(threshold, limit, classes, self.overlap if overlap is None else overlap)

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, label in enumerate(self.labels):
            if label:
                found.setdefault(label.casefold(), []).append(index)
        return found

    def _find(self, label: str) -> list[int]:
        word = unicodedata.normalize("NFC", label[:1000]).strip().casefold()
        if word in self._by_label:
            return self._by_label[word]
        if word.isdecimal() and int(word) < (self.classes or MAX_LABELS):
            return [int(word)]
        advice = (
            nearest(word, self._by_label)
            if self._by_label
            else f"it has no labels at all, so give an index below {self.classes or MAX_LABELS}, "
            "or put a label file beside the model"
        )
        raise InvalidArgumentError(f"the model has no label {quoted(label)}; {advice}")


def check_threshold(threshold: float | None, default: float) -> float:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"threshold is {threshold:g}; expected a score from 0 to 1")
    return default if threshold is None else threshold


def find_detector(entry: Entry, info: ModelInfo) -> Detector:
    """Raises ModelError with the cause, and with the lines to add where one would help."""
    if family := stated_family(entry, info):
        layout = _layout(entry, family, info)
        named = scored = layout.parts[0][1]
        classes = layout.classes
        _check_steps(entry.outputs[scored], family)
    elif detection := entry.detection:
        layout, classes, named, scored = None, detection.classes, detection.indices, detection.scores
    else:
        raise ModelError(_why_not(entry, info))
    # A detector has one set of classes, and tools disagree about which output's metadata holds it.
    own, *others = (info.output(entry, index) for index in (named, *range(len(entry.outputs))))
    embedded = next((output.labels for output in (own, *others) if output.labels), None)
    if layout and info.stated.ultralytics_task:
        classes = len(labels_for(embedded, (), info))
        layout = _with_classes(entry, layout, classes, info)
    labels = labels_for(info.label_file or embedded, (classes,) if classes else (), info)
    if layout and layout.family.name == "blazeface" and not labels:
        labels = ("face",) if entry.outputs[layout.parts[0][0]].shape[2] == FACE_COLUMNS else ()
    classes = classes or len(labels)
    calibration = read_sigmoids(info.output(entry, scored).calibration, classes, info) if classes else None
    overlap = info.settings.overlap
    if overlap is None and family:
        overlap = family.overlap
    return Detector(Decoding(layout, calibration), classes, labels, overlap)


def _layout(entry: Entry, family: Family, info: ModelInfo) -> Layout:
    if layout := find_layout(entry, family):
        return layout
    if not info.settings.detector:
        raise ModelError(f"its outputs ({shapes_of(entry.outputs)}) are not those of a family that is known")
    advice = _choices(entry, info) or "remove that line"
    raise ModelError(
        f'detector in {info.toml} is "{info.settings.detector}", but its outputs '
        f"({shapes_of(entry.outputs)}) are not that family's; {advice}"
    )


def _check_steps(port: Port, family: Family) -> None:
    """Such a model runs without an error, and never finds anything."""
    if family.scores != "logits" and (step := max(port.scale, port.step)) > _COARSEST_STEP:
        raise ModelError(
            f"its scores are quantised in steps of {step:.3g}, together with boxes in pixels, "
            "so they are lost; export it with boxes as shares of the input, or with float activations"
        )


def _with_classes(entry: Entry, layout: Layout, classes: int, info: ModelInfo) -> Layout:
    """After its classes, a row from Ultralytics holds masks or keypoints if its task has them."""
    layout, task = replace(layout, classes=classes), info.stated.ultralytics_task
    spare = layout.spare(entry)
    if spare < 0 or (spare and task == "detect"):
        raise ModelError(
            f"its outputs ({shapes_of(entry.outputs)}) are not those of a YOLO model with {classes:,} classes"
        )
    return layout


def _why_not(entry: Entry, info: ModelInfo) -> str:
    if DETECTION in entry.operators:
        return f"its outputs are not the boxes, classes, scores and count of {DETECTION}"
    if task := info.stated.ultralytics_task:
        return f"Ultralytics exported it for the task {quoted(task)}, which gives no upright boxes"
    if choices := _choices(entry, info):
        shapes = shapes_of(entry.outputs)
        return f"its outputs ({shapes}) could be a detector's, but nothing says whose; {choices}"
    return f"it does not end in {DETECTION} as SSD does, nor in the outputs of YOLO, FOMO or BlazeFace"


def _choices(entry: Entry, info: ModelInfo) -> str:
    lines = " or ".join(f'detector = "{family.name}"' for family in fitting_families(entry))
    return lines and f"add {lines} to {info.toml} (`edged doctor MODEL --image PHOTO` shows what that finds)"
