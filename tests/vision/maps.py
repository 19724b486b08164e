"""Tiny models for masks and poses."""

from dataclasses import replace

import numpy as np

from edged.graph.builder import Builder
from edged.graph.form import Tensor, constant
from edged.graph.schema import make_op

# Each keypoint's y, x and score.
PERSON = np.stack([np.linspace(0.1, 0.9, 17), np.resize([0.25, 0.25, 0.3, 0.25], 17), np.full(17, 0.8)], 1)


def pixel_graph(weights=None, bias=0.0, then=None, channels_first=False):
    """A map of each pixel's red, green and blue, or of a weighted sum of them."""
    net = Builder()
    kernel = np.eye(3) if weights is None else np.array([weights], float)
    x = net.conv(net.input((1, 16, 16, 3)), kernel[:, None, None], np.full(len(kernel), float(bias)))
    if channels_first:
        x = net.op("TRANSPOSE", (x, np.array([0, 3, 1, 2])), (1, 3, 16, 16))
    return net.graph(net.op(then, (x,), x.shape) if then else x)


def fixed_graph(values):
    """Gives these values for any picture."""
    net = Builder()
    zeros = net.dense(net.mean(net.input((1, 16, 16, 3))), np.zeros((values.size, 3)), values.ravel())
    return net.graph(net.reshape(zeros, values.shape))


ENLARGED_INPUT = (1, 48, 64, 3)


def enlarging_graph(classes, size=(48, 64), tail="", bias=0.0, **options):
    """Scores for 6 × 8 blocks, by their colour, enlarged to `size` before the steps of `tail`."""
    net, angles = Builder(), np.linspace(0, 2 * np.pi, classes, endpoint=False)
    weights = np.cos(angles)[:, None] * [1, 1, 1] + np.sin(angles)[:, None] * [3, 0, -3]
    blocks = net.average_pool(net.input(ENLARGED_INPUT), 8, 8)
    x = net.conv(blocks, weights[:, None, None], bias - weights @ [0.62, 0.34, 0.2])
    x = net.op("RESIZE_BILINEAR", (x, np.array(size)), (1, *size, classes), **options)
    for step in tail.split():
        if step in ("first", "mirror"):
            order = np.array([0, 3, 1, 2] if step == "first" else [0, 2, 1, 3])
            x = net.op("TRANSPOSE", (x, order), tuple(np.take(x.shape, order).tolist()))
        elif step == "argmax":
            result = Tensor("classes", (1, *size), "int64")
            axis = constant("axis", [1 if "first" in tail else -1], "int32")
            graph = net.graph(x)
            choice = make_op("ARG_MAX", (x, axis), (result,), output_type="INT64")
            return replace(graph, ops=(*graph.ops, choice), outputs=(result,))
        elif step == "shift":
            x = net.add(x, np.arange(classes, dtype=np.float32))
        else:
            x = net.softmax(x) if step == "softmax" else net.reshape(x, (1, *size[::-1], classes))
    return net.graph(x)
