"""Embed: a vector for each picture, of length 1, so that a dot product compares two pictures."""

import math
from typing import Any, ClassVar, NamedTuple

from edged.errors import InvalidArgumentError, ModelError
from edged.graph.facts import Entry
from edged.serving.tasks.contract import Outputs, Task, TriedModel
from edged.vision.classes import find_classifier
from edged.vision.families import fitting_families, stated_family
from edged.vision.info import shapes_of

_BYTES_IN_JSON = 14  # for each value


class UnitVector(NamedTuple):
    output: int

    def size(self, entry: Entry) -> int:
        return _BYTES_IN_JSON * entry.outputs[self.output].size

    def read(self, outputs: Outputs) -> list[list[float]]:
        # A quantised output's scale cancels out.
        values = outputs.arrays[self.output].reshape(-1).astype("float64")
        values -= outputs.entry.outputs[self.output].zero_point
        if not 0 < (length := math.sqrt(values @ values)) < math.inf:
            raise InvalidArgumentError(f"the model's vector for this picture has the length {length:g}")
        return [(values / length).tolist()]


class Embed(Task):
    name = "embed"
    parameters: ClassVar = {}
    detail = 2  # with 1, the cosine to a fully decoded photo's vector falls from 0.996 to 0.97

    def __init__(self, model: TriedModel) -> None:
        entry, info = model.entry, model.reading.info
        ports = info.allowed_outputs(entry)
        is_detector = entry.detection or stated_family(entry, info) or fitting_families(entry)
        if is_detector and info.settings.output is None:
            raise ModelError("it is a detector")
        vectors = [index for index, port in ports.items() if port.is_vector and port.size > 1]
        if len(ports) > 1:  # a column beside other outputs is a score for each of a detector's anchors
            vectors = [index for index in vectors if ports[index].shape[-1] > 1]
        if not vectors:
            raise ModelError(f"its outputs ({shapes_of(ports.values())}) hold no vector")
        try:
            scores = find_classifier(entry, model.measurement.sums_to_one, info).scoring.output
        except ModelError:  # labels that do not fit still show that it was meant to classify
            scores = vectors[0] if info.label_file and len(vectors) == 1 else -1
        if not (vectors := [index for index in vectors if index != scores]):
            raise ModelError("it is a classifier")
        if len(vectors) > 1:
            raise info.ambiguity((ports[index] for index in vectors), "the embedding")
        self._query, self._port = UnitVector(vectors[0]), ports[vectors[0]]

    def query(self) -> UnitVector:
        return self._query

    def results(self, findings: list[list[float]]) -> list[dict[str, Any]]:
        return [{"vector": vector} for vector in findings]

    def describe(self) -> str:
        return f"{self._port.size:,} values, from {self._port.name}"
