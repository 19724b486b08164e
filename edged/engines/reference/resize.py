"""Resizing NHWC images. Positions are computed in float32, as TFLite does, since ties depend on it."""

import numpy as np

from edged.engines.reference.fixed_point import round_away
from edged.engines.reference.kernel import FLOAT, QUANTIZED, Kernel, alike
from edged.graph.form import Array, Op


def _positions(op: Op, old: int, new: int) -> Array:
    """Where along the old axis each new pixel lies."""
    corners = int(op.options["align_corners"] and new > 1)
    centres = np.arange(new, dtype=np.float32) + np.float32(op.options["half_pixel_centers"] / 2)
    return centres * (np.float32(old - corners) / np.float32(new - corners))


def nearest_neighbor(op: Op, image: Array, size: Array) -> Array:
    for axis, new in enumerate(size.tolist(), 1):
        positions = _positions(op, image.shape[axis], new)
        nearest = round_away(positions) if op.options["align_corners"] else positions
        image = image.take(nearest.astype(np.intp), axis, mode="clip")
    return image


def _neighbors(op: Op, old: int, new: int) -> list[tuple[Array, Array]]:
    """The old pixel before each new one and the one after, each with its weight."""
    positions = _positions(op, old, new) - np.float32(op.options["half_pixel_centers"] / 2)
    before, after = np.maximum(np.floor(positions), 0), np.minimum(np.ceil(positions), old - 1)
    weight = positions - before
    return [(before.astype(np.intp), 1 - weight), (after.astype(np.intp), weight)]


def bilinear(op: Op, image: Array, size: Array) -> Array:
    """At true positions, as LiteRT does by default. Its plain int8 kernel rounds the ratio of the sizes
    to ten bits, and so drifts by several steps across a wide image unless that ratio is exact.
    """
    height, width = size.tolist()
    result = np.zeros((len(image), height, width, image.shape[3]), np.float32)
    for columns, column_weights in _neighbors(op, image.shape[2], width):
        for rows, row_weights in _neighbors(op, image.shape[1], height):
            corner = (image.take(rows, 1) * row_weights[:, None, None]).take(columns, 2)
            corner *= column_weights[:, None]
            result += corner
    return result if image.dtype.kind == "f" else round_away(result).astype(image.dtype)


KERNELS = {
    "RESIZE_BILINEAR": Kernel(bilinear, alike(*FLOAT, *QUANTIZED)),
    "RESIZE_NEAREST_NEIGHBOR": Kernel(nearest_neighbor, alike(*FLOAT, *QUANTIZED)),
}
