"""A tiny detector with obvious right answers, and pictures for it."""

import io

import numpy as np
from flatbuffers import flexbuffers
from PIL import Image

from edged.graph.facts import DETECTION
from edged.graph.form import Graph, Op, Quantization, Tensor, constant
from edged.graph.schema import make_op

CELLS = 4


def grid_detector(order=(0, 1, 2, 3), behind=None, **options):
    """Each of 4 × 4 cells is a box, whose scores are how red, green and blue it is.

    `behind` is "QUANTIZE" or "DEQUANTIZE": what the outputs pass through last.
    """
    count = CELLS * CELLS
    image = Tensor("image", (1, 8 * CELLS, 8 * CELLS, 3), "float32")
    cells, scores = Tensor("cells", (1, CELLS, CELLS, 3), "float32"), Tensor("all", (1, count, 3), "float32")
    centres = (np.indices((CELLS, CELLS)).reshape(2, -1).T + 0.5) / CELLS
    anchors = constant("anchors", np.hstack([centres, np.full((count, 2), 1 / CELLS)]), "float32")
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3}
    settings |= {"nms_score_threshold": 0.2, "nms_iou_threshold": 0.5}
    settings |= dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0) | options
    rows = settings["max_detections"] * settings["max_classes_per_detection"]
    shapes = ((1, rows, 4), (1, rows), (1, rows), (1,))
    outputs = [Tensor(f"call:{3 - number}", shape, "float32") for number, shape in enumerate(shapes)]
    window = dict.fromkeys(("stride_w", "stride_h", "filter_width", "filter_height"), 8)
    offsets = constant("offsets", np.zeros((1, count, 4)), "float32")
    ops = [
        make_op("AVERAGE_POOL_2D", (image,), (cells,), padding="VALID", **window),
        make_op("RESHAPE", (cells, constant("shape", scores.shape, "int32")), (scores,)),
        Op(DETECTION, (offsets, scores, anchors), tuple(outputs), custom=bytes(flexbuffers.Dumps(settings))),
    ]
    for number, scale in enumerate((1 / 128, 1 / 16, 1 / 128, 1 / 4) if behind else ()):
        real = outputs[number]
        outputs[number] = Tensor(f"q{number}", real.shape, "int8", Quantization((scale,), (-100,)))
        ops.append(make_op("QUANTIZE", (real,), (outputs[number],)))
        if behind == "DEQUANTIZE":
            outputs[number] = Tensor(f"d{number}", real.shape, "float32")
            ops.append(make_op("DEQUANTIZE", ops[-1].outputs, (outputs[number],)))
    return Graph(tuple(ops), (image,), tuple(outputs[number] for number in order))


def scene(size, *patches):
    """Black, with patches of (colour, (left, top, right, bottom))."""
    image = Image.new("RGB", size)
    for colour, box in patches:
        image.paste(colour, box)
    return image


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
