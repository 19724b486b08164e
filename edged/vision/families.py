"""The families of detectors: how each takes a picture, and where its outputs hold boxes and scores."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from edged.errors import ModelError
from edged.graph.facts import Entry, Port
from edged.vision.info import ModelInfo

Grids = tuple[tuple[int, int], ...]  # the stride of each grid, and the anchors in each of its cells

ULTRALYTICS_DETECTORS = ("detect", "segment", "pose")  # the tasks whose outputs start with upright boxes


@dataclass(frozen=True)
class Pictures:
    """How a model takes pictures, unless its settings say otherwise."""

    normalize: Literal["signed", "unit", "raw"] | None = None
    resize: Literal["stretch", "letterbox", "crop"] = "stretch"
    color: Literal["rgb", "bgr"] = "rgb"
    crop: float = 0.875
    fill: int = 0
    centred: bool = True


@dataclass(frozen=True)
class Family:
    """The output is a table with one row for each anchor. A row starts with its box."""

    name: str
    # centres: the centre and the size. corners: left, top, right and bottom. Both as shares or in pixels.
    # strides: the centre from its cell's corner and the log of the size, in strides.
    # offsets: the centre from its cell's centre and the size, in pixels. cells: the box is the cell.
    boxes: Literal["centres", "corners", "strides", "offsets", "cells"]
    # classes: a score for each class. objectness: the same, after a factor for them all.
    # background: the same, after one for no object. best: a score and its class.
    # logits: one for each class, in an output of their own.
    scores: Literal["classes", "objectness", "background", "best", "logits"]
    grids: tuple[Grids, ...]  # those that its models come with
    overlap: float | None  # for suppression; None where the model needs none
    pictures: Pictures
    transposed: bool = False  # its exporter gives one column for each anchor

    @property
    def first_score(self) -> int:
        """The column of the first class's score."""
        return {"classes": 4, "objectness": 5, "background": 1, "best": 4, "logits": 0}[self.scores]


def _pyramids(anchors: int) -> tuple[Grids, ...]:
    strides = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
    return tuple(tuple((stride, anchors) for stride in each) for each in strides)


_BLAZE_GRIDS = (((8, 2), (16, 6)), ((16, 2), (32, 6)), ((4, 1),))  # short range, back camera, full range
_ULTRALYTICS = Pictures("unit", "letterbox", fill=114)
_MEGVII = Pictures("raw", "letterbox", "bgr", fill=114, centred=False)
FAMILIES = {
    family.name: family
    for family in (
        Family("yolov5", "centres", "objectness", _pyramids(3), 0.45, _ULTRALYTICS),
        Family("yolov8", "centres", "classes", _pyramids(1), 0.7, _ULTRALYTICS, transposed=True),
        Family("yolo26", "corners", "best", (), None, _ULTRALYTICS),
        Family("yolox", "strides", "objectness", _pyramids(1), 0.45, _MEGVII),
        Family("fomo", "cells", "background", (((8, 1),),), None, Pictures("unit")),
        Family("blazeface", "offsets", "logits", _BLAZE_GRIDS, 0.3, Pictures("signed", "letterbox")),
    )
}
_ALIASES = {"yolo11": "yolov8"}
FACE_COLUMNS = 16  # a box and six keypoints; MediaPipe's palm and pose detectors have other numbers


@dataclass(frozen=True)
class Layout:
    """Where one model's outputs hold its family's table."""

    family: Family
    classes: int  # 0 where the outputs do not show how many there are
    parts: tuple[tuple[int, int], ...] = ((0, 0),)  # the outputs with boxes and with scores, for runs of rows
    transposed: bool = False
    grids: Grids = ()  # empty where the number of rows fits none of the family's

    def spare(self, entry: Entry) -> int:
        """How many values of a row follow its scores."""
        columns = entry.outputs[self.parts[0][0]].shape[1 if self.transposed else 2]
        return columns - self.family.first_score - (2 if self.family.scores == "best" else self.classes)


def stated_family(entry: Entry, info: ModelInfo) -> Family | None:
    """By the settings, the metadata or the graph."""
    if name := info.settings.detector:
        family = FAMILIES[_ALIASES.get(name, name)]
        is_decoded = family.boxes == "strides" and "EXP" in entry.operators  # an option of YOLOX's exporter
        return replace(family, boxes="centres") if is_decoded else family
    if entry.detection:
        return None
    if info.stated.ultralytics_task in ULTRALYTICS_DETECTORS:
        layout = find_layout(entry, FAMILIES["yolov8"])
        return FAMILIES["yolov8" if layout and layout.grids and layout.transposed else "yolo26"]
    if "face detection" in info.stated.name.lower() and FAMILIES["blazeface"] in fitting_families(entry):
        return FAMILIES["blazeface"] if FACE_COLUMNS in (p.shape[-1] for p in entry.outputs) else None
    return None if info.stated.ultralytics_task else FAMILIES.get(entry.head)


def refuse_a_detector(entry: Entry, info: ModelInfo) -> None:
    """For the other tasks, unless the setting `output` names what they should read."""
    if info.settings.output is None and (entry.detection or stated_family(entry, info)):
        raise ModelError("it is a detector")


def fitting_families(entry: Entry) -> list[Family]:
    """Those whose exports have the shapes of this model's outputs; failing that, transposed."""
    layouts = [layout for family in FAMILIES.values() if (layout := find_layout(entry, family))]
    layouts = [layout for layout in layouts if len(set(sum(layout.parts, ()))) == len(entry.outputs)]
    on_grids = [layout for layout in layouts if layout.grids]
    usual = [layout for layout in on_grids if layout.transposed == layout.family.transposed]
    chosen = [each for each in layouts if each.family.scores == "best" and entry.outputs[0].shape[2] == 6]
    return [layout.family for layout in usual or on_grids or chosen]


def find_layout(entry: Entry, family: Family) -> Layout | None:
    """None if the outputs cannot hold the family's table."""
    rank = 4 if family.boxes == "cells" else 3
    tables = {
        index: port.shape
        for index, port in enumerate(entry.outputs)
        if len(port.shape) == rank and port.shape[0] == 1 and port.is_real
    }
    if len(entry.inputs) != 1 or len((port := entry.inputs[0]).shape) != 4:
        return None
    if family.scores == "logits":
        return _paired_layout(tables, port, family)
    if len(tables) != 1:
        return None
    ((index, shape),) = tables.items()
    layouts = []
    for transposed in (family.transposed, not family.transposed)[: 2 if rank == 3 and family.grids else 1]:
        columns = shape[1] if transposed else shape[-1]
        if (classes := columns - family.first_score) > (family.scores == "best"):
            grids = _grids(family, port, math.prod(shape) // columns)
            classes *= family.scores != "best"
            layouts.append(Layout(family, classes, ((index, index),), transposed, grids))
    needs_grids = family.boxes == "strides"
    native = (each for each in layouts if each.transposed == family.transposed and not needs_grids)
    return next((each for each in layouts if each.grids), next(native, None))


def _paired_layout(tables: dict[int, tuple[int, ...]], port: Port, family: Family) -> Layout | None:
    """Quantised copies have a pair of outputs for each grid, and the finer grid has more rows."""
    order = sorted(tables, key=lambda index: tables[index][1:], reverse=True)
    parts = tuple(zip(order[::2], order[1::2], strict=False))
    for boxes, scores in parts:
        if tables[scores] != (1, tables[boxes][1], 1) or tables[boxes][2] < 4:
            return None
    grids = _grids(family, port, sum(tables[boxes][1] for boxes, _ in parts))
    return Layout(family, 1, parts, grids=grids) if grids else None


def _grids(family: Family, port: Port, rows: int) -> Grids:
    height, width = port.shape[1:3] if port.shape[3] in (1, 3) else port.shape[2:]
    for grids in family.grids:
        if rows == sum(math.ceil(height / stride) * math.ceil(width / stride) * n for stride, n in grids):
            return grids
    return ()
