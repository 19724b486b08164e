"""Cases for SSD's post-processing."""

import numpy as np
from flatbuffers import flexbuffers

from edged.engines.conformance.arithmetic import bounded
from edged.engines.conformance.sketch import Families, Sketch
from edged.graph.facts import DETECTION
from edged.graph.form import Op, Tensor


def _post_process(s: Sketch, regular: bool) -> list[Tensor]:
    """There are always enough detections in the fast form, for which TFLite leaves spare rows unwritten."""
    count, classes = s.number(60, 200), s.number(1, 6)
    settings = {
        "max_detections": s.number(1, 30 if regular else 6),
        "max_classes_per_detection": 1,
        "detections_per_class": s.number(1, 8),
        "use_regular_nms": regular,
        "num_classes": classes,
        "nms_score_threshold": s.pick(1e-8, 0.3, 0.99 if regular else 0.5),
        "nms_iou_threshold": s.pick(0.3, 0.45, 0.6),
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0},
    }
    encodings = s.feed(s.tensor(s.rng.normal(0, 1, (1, count, s.pick(4, 4, 6)))))
    scores = s.feed(s.tensor(s.rng.random((1, count, classes + s.number(0, 1))), like=bounded(s)))
    anchors = s.tensor(np.hstack([s.rng.random((count, 2)), s.rng.uniform(0.2, 0.6, (count, 2))]))
    op = Op(
        DETECTION,
        (encodings, scores, anchors),
        (),
        custom=bytes(flexbuffers.Dumps(settings)),
    )
    return s.append(op, [Tensor("", (), "float32")] * 4)  # files declare no shapes for these


def detection_fast(s: Sketch) -> list[Tensor]:
    return _post_process(s, regular=False)


def detection_regular(s: Sketch) -> list[Tensor]:
    return _post_process(s, regular=True)


FAMILIES: Families = dict.fromkeys((detection_fast, detection_regular), ("float32", "uint8"))
