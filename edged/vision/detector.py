"""What a detector can be asked for: its classes by name, and which of its boxes to keep."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from edged.errors import InvalidArgumentError, ModelError
from edged.graph.facts import DETECTION, Entry
from edged.settings.plain import nearest
from edged.text import quoted
from edged.vision.labels import Labels, align, label_of

DEFAULT_THRESHOLD = 0.5
_MAX_FILTER = 4096


@dataclass(frozen=True)
class Search:
    threshold: float
    limit: int  # 0 for all
    classes: frozenset[int]  # empty for all


@dataclass(frozen=True)
class Detector:
    classes: int
    labels: Labels

    def label(self, index: int) -> str:
        return label_of(self.labels, index)

    def search(self, threshold: float | None, limit: int, labels: Sequence[str]) -> Search:
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise InvalidArgumentError(f"threshold is {threshold:g}; expected a score from 0 to 1")
        if limit < 0:
            raise InvalidArgumentError(f"max_detections is {limit}; expected how many boxes to give")
        if len(labels) > _MAX_FILTER:
            raise InvalidArgumentError(
                f"the filter holds {len(labels):,} labels; the limit is {_MAX_FILTER:,}"
            )
        return Search(threshold, limit, frozenset(index for label in labels for index in self._find(label)))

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
        if word.isdecimal() and int(word) < self.classes:
            return [int(word)]
        advice = nearest(word, self._by_label) if self._by_label else f"give an index below {self.classes}"
        raise InvalidArgumentError(f"the model has no label {quoted(label)}; {advice}")


def find_detector(entry: Entry, labels: Labels) -> Detector:
    if entry.detection:
        return Detector(entry.detection.classes, align(labels, entry.detection.classes))
    if DETECTION in entry.operators:
        raise ModelError(
            f"its outputs are not the boxes, classes, scores and count of {DETECTION}; use Predict"
        )
    raise ModelError(f"it does not end in {DETECTION}, as SSD and EfficientDet-lite do")
