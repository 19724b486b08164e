"""Segment: the class of each pixel, from a map of classes or from a mask with one channel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from edged.errors import ModelError
from edged.graph.facts import Entry, Port
from edged.serving.tasks.contract import Outputs, Query, Task, TriedModel, VariantRunner
from edged.text import quoted
from edged.vision.classes import holds_probabilities
from edged.vision.detector import check_threshold
from edged.vision.families import refuse_a_detector
from edged.vision.geometry import Area, Framing, Size, as_box
from edged.vision.info import ModelInfo, shapes_of, text_of
from edged.vision.labels import Labels, label_of, labels_for, parse_labels
from edged.vision.recipe import Recipe

if TYPE_CHECKING:
    from PIL.Image import Image

    from edged.engines.contract import Runner
    from edged.graph.form import Array, Graph, Model
    from edged.graph.shapes import Evaluate
    from edged.serving.store.reading import Reading
    from edged.vision.coarse_masks import CoarseNetwork

DEFAULT_THRESHOLD = 0.5
_SMALLEST_SIDE = 4
_SOFTMAXES = ("SOFTMAX", "LOG_SOFTMAX")
_ASSUMED = 'its mask is taken for logits; if it runs from 0 to 1, add scores = "probabilities" to '

Mask = tuple[Size, Area, bytes, list[tuple[int, float]]]  # the picture, the part covered, a PNG, and shares


class PixelClasses(NamedTuple):
    output: int
    shape: tuple[int, int, int]  # rows, columns and channels
    channels_first: bool
    cutoff: float | None = None  # for one channel of scores: the least stored value that is in the mask

    def size(self, entry: Entry) -> int:
        return self.shape[0] * self.shape[1]

    def read(self, outputs: Outputs) -> list[Mask]:
        from edged.vision.masks import class_map, mask_of, on_picture

        assert outputs.framing
        values, area = on_picture(self.channels_last(outputs.arrays[self.output]), outputs.framing)
        return [(outputs.framing.size, area, *mask_of(class_map(values, self.cutoff)))]

    def channels_last(self, output: Array) -> Array:
        rows, columns, channels = self.shape
        if self.channels_first:
            return output.reshape(channels, rows, columns).transpose(1, 2, 0)
        return output.reshape(self.shape)


@dataclass(frozen=True)
class Coarse:
    """The network without its last enlargement, which is then done only where classes meet."""

    usual_query: PixelClasses
    recipe: Recipe
    name = "a network that stops before enlarging"

    def takes(self, query: Query, framing: Framing) -> bool:
        return isinstance(query, PixelClasses)

    def rewrite(self, graph: Graph, evaluate: Evaluate) -> list[Model]:
        from edged.vision.coarse_masks import coarse_model

        return [coarse_model(graph, self.usual_query.output, evaluate)]

    def open(self, models: Sequence[Model], runners: Sequence[Runner]) -> VariantRunner:
        from edged.vision.coarse_masks import CoarseNetwork

        return _CoarseRunner(CoarseNetwork(models[0], runners[0], self.recipe))

    def expect(self, graph: Graph, evaluate: Evaluate, load: Callable[[Graph], Runner]) -> Array:
        from edged.vision.coarse_masks import sample_output
        from edged.vision.masks import class_map

        query = self.usual_query
        return class_map(query.channels_last(sample_output(graph, query.output, self.recipe, load)), None)


class _CoarseRunner(NamedTuple):
    network: CoarseNetwork

    def answer(self, query: PixelClasses, picture: Image) -> list[Mask]:
        from edged.vision.decode import framing_of
        from edged.vision.masks import mask_of, on_picture

        indices, area = on_picture(self.network.class_map(picture), framing := framing_of(picture))
        return [(framing.size, area, *mask_of(indices))]

    def check(self, expected: Array) -> None:
        self.network.check(expected)


class Segment(Task):
    name = "segment"
    parameters: ClassVar = {"threshold": float}

    def __init__(self, model: TriedModel) -> None:
        entry, info = model.entry, model.reading.info
        self._map, self._labels = _find_classes(entry, model.recipe, info)
        self._port = port = entry.outputs[self._map.output]
        self._has_logits = info.settings.scores != "probabilities" and not holds_probabilities(port)
        is_mask = port.is_real and self._map.shape[2] == 1
        self.note = _ASSUMED + info.toml if is_mask and self._has_logits and not info.settings.scores else ""

    @classmethod
    def variants(cls, reading: Reading, entry: Entry, recipe: Recipe) -> list[Coarse]:
        try:
            found, _ = _find_classes(entry, recipe, reading.info)
        except ModelError:
            return []
        return [Coarse(found, recipe)] if entry.outputs[found.output].is_enlarged else []

    def query(self, threshold: float | None = None) -> PixelClasses:
        least, port = check_threshold(threshold, DEFAULT_THRESHOLD), self._port
        if self._map.shape[2] > 1 or not port.is_real:
            return self._map
        if self._has_logits:
            least = math.log(least / (1 - least)) if 0 < least < 1 else math.copysign(math.inf, least - 0.5)
        return self._map._replace(cutoff=least / (port.scale or 1) + port.zero_point)

    def results(self, findings: list[Mask]) -> list[dict[str, Any]]:
        def classes(shares: list[tuple[int, float]]) -> list[dict[str, Any]]:
            return [{"index": i, "label": label_of(self._labels, i), "share": share} for i, share in shares]

        return [
            {"width": width, "height": height, "mask": png, "classes": classes(shares), "area": as_box(area)}
            for (width, height), area, png, shares in findings
        ]

    def describe(self) -> str:
        rows, columns, channels = self._map.shape
        count = self._port.choices or len(self._labels) or (max(channels, 2) if self._port.is_real else 0)
        return f"a mask of {columns} × {rows} pixels" + (f", in {count:,} classes" if count else "")


def _find_classes(entry: Entry, recipe: Recipe | None, info: ModelInfo) -> tuple[PixelClasses, Labels]:
    found = _find_map(entry, recipe, info)
    port, labels = entry.outputs[found.output], _labels(found, entry, info)
    is_evident = not port.is_real or port.made_by in (("LOGISTIC",) if found.shape[2] == 1 else _SOFTMAXES)
    if not (is_evident or labels or info.settings.scores):  # it may be depth, or a picture
        raise ModelError(
            f"nothing says that its output {quoted(port.name)} holds classes: it has no labels, and no "
            f'softmax or sigmoid; if it does, give it labels or add scores = "logits" to {info.toml}'
        )
    return found, labels


def _find_map(entry: Entry, recipe: Recipe | None, info: ModelInfo) -> PixelClasses:
    refuse_a_detector(entry, info)
    ports = info.allowed_outputs(entry)
    maps = [found for index, port in ports.items() if (found := _as_map(index, port, recipe))]
    labelled = [each for each in maps if info.output(entry, each.output).labels]
    if len(maps := labelled or maps) > 1:
        raise info.ambiguity((ports[each.output] for each in maps), "a mask")
    if not maps:
        raise ModelError(f"its outputs ({shapes_of(ports.values())}) are no map of the picture")
    return maps[0]


def _as_map(index: int, port: Port, recipe: Recipe | None) -> PixelClasses | None:
    """Its rows and columns are the two neighbouring axes that have the input's proportions."""
    if port.shape[:1] != (1,) or len(port.shape) not in (3, 4) or port.dtype in ("string", "complex64"):
        return None
    first, second, third = (*port.shape[1:], 1)[:3]
    maps = [
        PixelClasses(index, (first, second, third), False),
        PixelClasses(index, (second, third, first), True),
    ]
    # Without a recipe it takes no pictures as it stands, and the status says why.
    height, width = (recipe.height, recipe.width) if recipe else (0, 0)
    for each in maps[:: -1 if recipe and recipe.channels_first else 1]:
        rows, columns, channels = each.shape
        is_in_proportion = abs(rows * width - columns * height) < max(height, width, 1)
        if is_in_proportion and min(rows, columns) >= _SMALLEST_SIDE and (port.is_real or channels == 1):
            return each
    return None


def _labels(found: PixelClasses, entry: Entry, info: ModelInfo) -> Labels:
    port, channels = entry.outputs[found.output], found.shape[2]
    if (file := info.label_file or info.output(entry, found.output).labels) is None:
        return ()
    if port.is_real and channels == 1:
        return ("background", *labels_for(file, (1, 2), info))[-2:]
    if count := channels if port.is_real else port.choices:
        return labels_for(file, (count,), info)
    return parse_labels(text_of(file), info.settings.label_order)
