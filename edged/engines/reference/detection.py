"""TFLite_Detection_PostProcess: SSD's box decoding and non-maximum suppression."""

from dataclasses import dataclass, fields

import numpy as np
from flatbuffers import flexbuffers

from edged.engines.reference.kernel import FLOAT, QUANTIZED, Kernel, per_op, type_of
from edged.engines.reference.results import dequantize
from edged.graph.facts import DETECTION
from edged.graph.form import Array, Op

_FIRST_LOOK = 64  # candidates to try before all of them; the best few nearly always fill the result


@dataclass(frozen=True)
class Settings:
    """The operator's custom options, under their own names."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    use_regular_nms: bool = False
    detections_per_class: int = 100


@per_op
def _settings(op: Op) -> Settings:
    stored = flexbuffers.Loads(op.custom)
    return Settings(**{field.name: stored[field.name] for field in fields(Settings) if field.name in stored})


def _decode(op: Op, encodings: Array, anchors: Array) -> Array:
    """Corners (ymin, xmin, ymax, xmax), from offsets against anchors that are (y, x, height, width)."""
    settings = _settings(op)
    scales = np.array([settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale], np.float32)
    offsets = dequantize(encodings[:, :4], op.inputs[0]).astype(np.float64) / scales
    anchors = dequantize(anchors, op.inputs[2])
    centres = (offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2).astype(np.float32)
    return np.hstack([centres - halves, centres + halves])


def _suppress(boxes: Array, threshold: float, limit: int) -> list[int]:
    """Of boxes in order of merit, up to `limit` that overlap no better one that was kept."""
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(1)
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    while len(kept) < limit and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        shared = np.maximum(np.minimum(high, high[best]) - np.maximum(low, low[best]), 0).prod(1)
        alive[shared / (areas + areas[best] - shared) > np.float32(threshold)] = False
        alive[best] = False
    return kept


def _select(op: Op, encodings: Array, anchors: Array, scores: Array, limit: int) -> Array:
    """The anchors that survive suppression, best first. Equal scores keep the anchors' order."""
    settings = _settings(op)
    passing = np.flatnonzero(scores >= np.float32(settings.nms_score_threshold))
    ranked = passing[np.argsort(-scores[passing], kind="stable")]
    for candidates in (ranked[:_FIRST_LOOK], ranked):
        boxes = _decode(op, encodings[candidates], anchors[candidates])
        kept = _suppress(boxes, settings.nms_iou_threshold, limit)
        if len(kept) == limit or len(candidates) == len(ranked):
            break
    return candidates[kept]


def _fast(op: Op, encodings: Array, anchors: Array, scores: Array) -> tuple[Array, Array]:
    """Anchors, and a row of classes for each, from one suppression in which each competes with its best."""
    settings = _settings(op)
    best = dequantize(scores.max(1), op.inputs[1])
    chosen = _select(op, encodings, anchors, best, settings.max_detections)
    ranked = np.argsort(-scores[chosen].astype(np.float32), axis=1, kind="stable")
    return chosen, ranked[:, : settings.max_classes_per_detection]


def _regular(op: Op, encodings: Array, anchors: Array, scores: Array) -> tuple[Array, Array]:
    """Anchors, and one class for each, from a suppression within each class."""
    settings = _settings(op)
    limit = min(settings.detections_per_class, settings.max_detections)
    real = dequantize(scores, op.inputs[1])
    per_class = [_select(op, encodings, anchors, column, limit) for column in real.T]
    chosen = np.concatenate(per_class)
    classes = np.arange(len(per_class)).repeat([len(each) for each in per_class])
    best = np.argsort(-real[chosen, classes], kind="stable")[: settings.max_detections]
    return chosen[best], classes[best, None]


def post_process(op: Op, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
    """Boxes, classes, scores and their count. Rows past the count are zero."""
    settings = _settings(op)
    (encodings,), (scores,) = encodings, scores[..., -settings.num_classes :]  # without any background class
    chosen, classes = (_regular if settings.use_regular_nms else _fast)(op, encodings, anchors, scores)
    found = (
        _decode(op, encodings[chosen], anchors[chosen])[:, None],
        classes,
        dequantize(scores[chosen[:, None], classes], op.inputs[1]),
    )
    rows = settings.max_detections * settings.max_classes_per_detection
    each = 1 if settings.use_regular_nms else settings.max_classes_per_detection
    results = [np.zeros((1, rows, *values.shape[2:]), np.float32) for values in found]
    for result, values in zip(results, found, strict=True):
        result.reshape(-1, each, *values.shape[2:])[: len(chosen), : classes.shape[1]] = values
    return [*results, np.array([len(chosen)], np.float32)]


def _accepts(op: Op) -> bool:
    return len(op.outputs) == 4 and all(type_of(tensor) in FLOAT + QUANTIZED for tensor in op.inputs)


KERNELS = {DETECTION: Kernel(post_process, _accepts)}
