"""Turns a detector's outputs into boxes on the picture that was sent."""

import numpy as np

from edged.graph.facts import Detection, Entry
from edged.graph.form import Array
from edged.vision.detector import Search
from edged.vision.geometry import Area, Size, input_area
from edged.vision.recipe import Recipe


def without_spare_rows(outputs: list[Array], entry: Entry) -> list[Array]:
    """TFLite leaves the rows past the count unwritten, where they hold what an earlier request left."""
    if not (detection := entry.detection):
        return outputs
    is_written = _written(outputs, entry, detection)
    outputs = list(outputs)
    for index in (detection.boxes, detection.indices, detection.scores):
        outputs[index] = outputs[index].copy()
        outputs[index].reshape(len(is_written), -1)[~is_written] = entry.outputs[index].zero_point
    return outputs


def find_boxes(
    outputs: list[Array], entry: Entry, search: Search, picture: Size, recipe: Recipe
) -> list[tuple[int, float, Area]]:
    """The class, score and pixels of each box, best first."""
    detection = entry.detection
    assert detection is not None
    boxes, indices, scores = (
        _real(outputs, entry, index) for index in (detection.boxes, detection.indices, detection.scores)
    )
    rows = np.flatnonzero(_written(outputs, entry, detection) & (scores >= np.float32(search.threshold)))
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    left, top, right, bottom = input_area(picture, recipe)
    corners = boxes.reshape(-1, 2, 2)[rows, :, ::-1]  # the operator puts y first
    corners = np.clip(corners * (right - left, bottom - top) + (left, top), 0, picture)
    found = [
        (index, score, (x_min, y_min, x_max, y_max))
        for index, score, ((x_min, y_min), (x_max, y_max)) in zip(
            map(round, indices[rows].tolist()), scores[rows].tolist(), corners.tolist(), strict=True
        )
        if x_min < x_max and y_min < y_max and (not search.classes or index in search.classes)
    ]
    return found[: search.limit or None]


def _written(outputs: list[Array], entry: Entry, detection: Detection) -> Array:
    """Which rows hold a detection. The count is of boxes, and a box may have a row for several classes."""
    box, rank = np.divmod(np.arange(outputs[detection.scores].size), detection.rows_per_box)
    return np.asarray((box < np.rint(_real(outputs, entry, detection.count)[0])) & (rank < detection.classes))


def _real(outputs: list[Array], entry: Entry, index: int) -> Array:
    port, values = entry.outputs[index], outputs[index].reshape(-1)
    if values.dtype.kind == "f":
        return values
    return (values.astype(np.float32) - port.zero_point) * np.float32(port.scale or 1)
