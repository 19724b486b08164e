"""Detect: the objects in each picture, with their boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from edged.errors import ModelError
from edged.frames import Frame
from edged.graph.facts import Entry
from edged.serving.ipc.messages import Crops, Input
from edged.serving.tasks.classify import Classify
from edged.serving.tasks.contract import Asking, Outputs, Query, Task, TriedModel, VariantRunner
from edged.vision.detector import DEFAULT_THRESHOLD, Decoding, Search, find_detector
from edged.vision.geometry import Area, Framing, Size, as_box
from edged.vision.recipe import Recipe
from edged.vision.windows import View, views

if TYPE_CHECKING:
    from PIL.Image import Image

    from edged.engines.contract import Runner
    from edged.graph.form import Graph, Model
    from edged.graph.shapes import Evaluate
    from edged.serving.store.reading import Reading
    from edged.vision.fitted import FittedNetwork

# For crops, a file is decoded at least so many times as wide as the classifier's input: for 224 pixels,
# all of a 1440p frame. Only a small box in a larger picture has it decoded again.
_CROPS_ACROSS = 6
_CROPS_IN_A_MESSAGE = 4  # how many requests' crops fit in max_message

Found = tuple[Size, list[tuple[int, float, Area]]]  # the upright picture, and each class, score and box


def _areas(findings: list[Found]) -> list[Area]:
    return [area for _, boxes in findings for _, _, area in boxes]


class Boxes(NamedTuple):
    decoding: Decoding
    search: Search

    def size(self, entry: Entry) -> int:
        own = entry.outputs[entry.detection.scores].size if entry.detection else self.search.most_boxes
        return 100 * own

    def read(self, outputs: Outputs) -> list[Found]:
        from edged.vision.boxes import find_boxes

        arrays, _, entry, recipe, framing = outputs
        assert framing and recipe
        return [(framing.size, find_boxes(arrays, entry, self.decoding, self.search, framing, recipe))]


@dataclass(frozen=True)
class Fitted:
    """A YOLO network for one window of its input, which computes boxes only where a class passes."""

    view: View

    @property
    def name(self) -> str:
        return "{} × {}".format(*self.view.window.size)

    @property
    def usual_query(self) -> Boxes:
        layout = self.view.layout
        return Boxes(Decoding(layout), Search(DEFAULT_THRESHOLD, 0, frozenset(), layout.family.overlap))

    def takes(self, query: Query, framing: Framing) -> bool:
        return isinstance(query, Boxes) and self.view.window.holds(framing.region_size, self.view.recipe)

    def rewrite(self, graph: Graph, evaluate: Evaluate) -> list[Model]:
        from edged.vision.fitting import fitted_models

        return fitted_models(graph, self.view, evaluate)

    def open(self, models: Sequence[Model], runners: Sequence[Runner]) -> VariantRunner:
        from edged.vision.fitted import FittedNetwork

        return _FittedRunner(FittedNetwork(models, runners, self.view))

    def expect(self, graph: Graph, evaluate: Evaluate, load: Callable[[Graph], Runner]) -> object:
        from edged.vision.fitting import sample_heads

        return sample_heads(graph, self.view, evaluate, load)


class _FittedRunner(NamedTuple):
    network: FittedNetwork

    def answer(self, query: Boxes, picture: Image) -> list[Found]:
        return [self.network.find_boxes(picture, query.search)]

    def check(self, expected: Any) -> None:
        self.network.check(*expected)


class Detect(Task):
    name = "detect"
    parameters: ClassVar = {
        "threshold": float,
        "max_detections": int,
        "labels": list,
        "overlap": float,
        "then": str,
        "top_k": int,
    }

    def __init__(self, model: TriedModel) -> None:
        self.detector = find_detector(model.entry, model.reading.info)

    @classmethod
    def variants(cls, reading: Reading, entry: Entry, recipe: Recipe) -> list[Fitted]:
        try:
            return list(map(Fitted, views(entry, find_detector(entry, reading.info).decoding, recipe)))
        except ModelError:
            return []

    def query(
        self,
        threshold: float | None = None,
        max_detections: int = 0,
        labels: Sequence[str] = (),
        overlap: float | None = None,
    ) -> Boxes:
        return Boxes(self.detector.decoding, self.detector.search(threshold, max_detections, labels, overlap))

    async def answer(
        self, asking: Asking, pictures: Sequence[Input], then: str = "", top_k: int = 0, **parameters: Any
    ) -> list[Any]:
        """With `then`, the detector's worker cuts out the boxes, and they go to that classifier together."""
        if not then:
            return await super().answer(asking, pictures, **parameters)
        query, own = self.query(**parameters), asking.recipe
        recipe = asking.other(then, Classify)[1].recipe
        detail = _CROPS_ACROSS * max(recipe.width, recipe.height) / max(own.width, own.height)
        crops = Crops(_areas, recipe, asking.max_message // _CROPS_IN_A_MESSAGE // len(pictures))
        found = await asking.run(
            [each._replace(detail=max(detail, 1), crops=crops) for each in pictures], query
        )
        results = self.results(found[::2])
        if frames := [Input.of(Frame(data, "rgb", *size)) for cut in found[1::2] for data, *size in cut]:
            classifier, other = asking.other(then, Classify)  # it may have been replaced meanwhile
            rankings = await classifier.answer(other, frames, top_k=top_k)
            boxes = (box for result in results for box in result["detections"])
            for box, ranking in zip(boxes, rankings, strict=True):
                box.update(ranking)
        return results

    def results(self, findings: list[Found]) -> list[dict[str, Any]]:
        def detection(index: int, score: float, area: Area) -> dict[str, Any]:
            return {"index": index, "label": self.detector.label(index), "score": score, "box": as_box(area)}

        return [
            {"detections": [detection(*box) for box in boxes], "width": width, "height": height}
            for (width, height), boxes in findings
        ]

    def describe(self) -> str:
        detector = self.detector
        classes = f" of {detector.classes:,} class{'es' * (detector.classes > 1)}" if detector.classes else ""
        overlap = "" if detector.overlap is None else f", with an overlap of {detector.overlap:g}"
        return f"boxes{classes}, as {detector.family}{overlap}"
