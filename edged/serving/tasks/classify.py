"""Classify: the most probable classes of each picture."""

from typing import Any, ClassVar, NamedTuple

from edged.graph.facts import Entry
from edged.serving.tasks.contract import Outputs, Task, TriedModel
from edged.vision.classes import Scoring, find_classifier

DEFAULT_TOP_K = 5
_KINDS = {"logits": "logits", "sigmoid": "sigmoids of the logits", "probabilities": "probabilities"}

Ranking = list[tuple[int, float]]  # index and probability, best first


class TopClasses(NamedTuple):
    scoring: Scoring
    top_k: int

    def size(self, entry: Entry) -> int:
        return 100 * self.top_k

    def read(self, outputs: Outputs) -> list[Ranking]:
        from edged.vision.rank import top_classes

        scoring = self.scoring
        return [top_classes(row.arrays[scoring.output], scoring, self.top_k) for row in outputs.each_row()]


class Classify(Task):
    name = "classify"
    parameters: ClassVar = {"top_k": int}

    def __init__(self, model: TriedModel) -> None:
        self._entry, info = model.entry, model.reading.info
        self.classifier = find_classifier(model.entry, model.measurement.sums_to_one, info)
        self.note = self.classifier.note

    def query(self, top_k: int = 0) -> TopClasses:
        scoring = self.classifier.scoring
        return TopClasses(scoring, min(top_k or DEFAULT_TOP_K, scoring.classes))

    def results(self, findings: list[Ranking]) -> list[dict[str, Any]]:
        label = self.classifier.label
        return [
            {"classes": [{"index": index, "label": label(index), "score": score} for index, score in ranking]}
            for ranking in findings
        ]

    def describe(self) -> str:
        scoring = self.classifier.scoring
        kind = "calibrated scores" if scoring.calibration else _KINDS[scoring.kind]
        return f"{scoring.classes:,} classes, from the {kind} in {self._entry.outputs[scoring.output].name}"
