"""Shrinks a camera's raw frame to the size that a model takes. Colour is converted last, on few pixels."""

import math
from contextlib import nullcontext

import numpy as np
from PIL import Image

from edged.frames import Frame
from edged.vision.decode import Reserve, check_size, finish
from edged.vision.geometry import Area, Size, fit
from edged.vision.recipe import Recipe

# For each plane, the first byte and the step of each of its channels, which are R, G, B or Y, Cb, Cr.
_PLANES = {
    "rgb": [[(0, 3), (1, 3), (2, 3)]],
    "bgr": [[(2, 3), (1, 3), (0, 3)]],
    "grey": [[(0, 1)]],
    "nv12": [[(0, 1)], [(0, 2), (1, 2)]],
    "yuyv": [[(0, 2), (1, 4), (3, 4)]],
}
_BT601 = ((0.0, 1.402), (-0.344136, -0.714136), (1.772, 0.0))  # what Cb and Cr add to R, G and B


def _to_rgb(black: int, luma: float, chroma: float) -> tuple[float, ...]:
    rows = ((luma, chroma * cb, chroma * cr, -luma * black - 128 * chroma * (cb + cr)) for cb, cr in _BT601)
    return tuple(value for row in rows for value in row)


_FULL_RANGE, _VIDEO_RANGE = _to_rgb(0, 1, 1), _to_rgb(16, 255 / 219, 255 / 224)


def shrink_frame(
    frame: Frame, recipe: Recipe, max_pixels: float = math.inf, reserve: Reserve = nullcontext
) -> Image.Image:
    """As `decode`, for a frame that has passed its check."""
    extent = (frame.width, frame.height)
    check_size(extent, max_pixels)
    size, area = fit(extent, recipe)
    stride, data = frame.stride or frame.row_bytes, memoryview(frame.data)
    channels = []
    with reserve(2 * len(data) // _factor(area[3] - area[1], size[1])):
        for number, layout in enumerate(_PLANES[frame.format]):
            shape = (frame.row_bytes, frame.height >> number)  # a second plane has half of the rows
            rows = data[number * stride * frame.height :]
            plane = Image.frombuffer("L", shape, rows, "raw", "L", stride, 1)  # type: ignore[arg-type]
            channels += _shrink_plane(plane, layout, extent, size, area)
    image = Image.merge("RGB" if len(channels) == 3 else "L", channels)
    if frame.format in ("nv12", "yuyv"):
        image = image.convert("RGB", _FULL_RANGE if frame.full_range else _VIDEO_RANGE)
    return finish(image, recipe, extent)


def _shrink_plane(
    plane: Image.Image, layout: list[tuple[int, int]], extent: Size, size: Size, area: Area
) -> list[Image.Image]:
    """Averaging rows needs no knowledge of the channels, so it comes first and reads the frame in place."""
    left, top, right, bottom = area
    down = plane.height / extent[1]
    rows = _factor((bottom - top) * down, size[1])
    lines = np.asarray(plane.reduce((1, rows)))
    channels = []
    for first, step in layout:
        channel = Image.fromarray(np.ascontiguousarray(lines[:, first::step]))
        across = channel.width / extent[0]
        columns = _factor((right - left) * across, size[0])
        box = (left * across / columns, top * down / rows, right * across / columns, bottom * down / rows)
        channels.append(channel.reduce((columns, 1)).resize(size, Image.Resampling.BILINEAR, box))
    return channels


def _factor(have: float, need: int) -> int:
    """Blocks are averaged crudely, so the last step is left half again as many pixels as it needs."""
    return max(int(have / need / 1.5), 1)
