"""Turns a model's map of the picture into a PNG of class indices."""

import io
import zlib

import numpy as np
from PIL import Image

from edged.graph.form import Array
from edged.vision.geometry import Area, Framing


def on_picture(values: Array, framing: Framing) -> tuple[Array, Area]:
    """A map's rows and columns without a letterbox's bars, and the area that they cover."""
    rows, columns = values.shape[:2]
    start, end = np.reshape(framing.input_area, (2, 2))
    area = framing.clipped(np.array([start, end]))
    first, last = np.rint((area - start) / (end - start) * (columns, rows)).astype(int)
    first = np.minimum(first, (columns - 1, rows - 1))
    (left, top), (right, bottom) = first, np.maximum(last, first + 1)
    x_min, y_min, x_max, y_max = area.ravel().tolist()
    return values[top:bottom, left:right], (x_min, y_min, x_max, y_max)


def class_map(values: Array, cutoff: float | None) -> Array:
    """Quantised values are compared as they are stored, which keeps their order."""
    if values.shape[2] > 1:
        return np.asarray(values.argmax(2))
    return values[..., 0] if cutoff is None else values[..., 0] >= cutoff


def mask_of(indices: Array) -> tuple[bytes, list[tuple[int, float]]]:
    """The PNG, and the classes' shares."""
    indices, file = indices.astype(np.uint8 if indices.max() < 256 else np.uint16), io.BytesIO()
    Image.fromarray(indices).save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return file.getvalue(), _class_shares(indices)


def _class_shares(indices: Array) -> list[tuple[int, float]]:
    """Each class that occurs, with its share of the pixels, the largest first."""
    flat = indices.ravel()  # counted by runs, which takes a seventh of the time for a real mask
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    counts = np.bincount(flat[ends], np.diff(ends, prepend=-1))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return list(zip(order.tolist(), (counts[order] / indices.size).tolist(), strict=True))
