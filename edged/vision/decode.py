"""Decodes a picture file to an upright picture of the size that a model takes."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image, JpegImagePlugin

from edged.errors import EdgedError, InvalidArgumentError, ResourceExhaustedError
from edged.frames import DAMAGED_PICTURE, Region
from edged.vision import jpeg, png
from edged.vision.formats import check_depth, open_picture, scratch_bytes, without_cut_tail
from edged.vision.geometry import Area, Framing, Size, bars
from edged.vision.recipe import Recipe
from edged.vision.resize import resize

_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
# The orientations in which the stored picture's columns, and its rows, run against the upright one's.
_COLUMNS_REVERSED, _ROWS_REVERSED = (2, 3, 7, 8), (3, 4, 6, 7)
_FRAMING = "framing"
_MAX_SIDE = 65_535  # as for a JPEG; Pillow keeps tables for each row and column
_BAND = 1 << 18  # pixels that are converted at a time, in a picture of more than a few times as many
_BAND_BYTES = 32  # for each of them, with all copies

Reserve = Callable[[int], AbstractContextManager[object]]


class View(NamedTuple):
    """One input that is wanted from a picture."""

    recipe: Recipe
    region: Region | None = None
    detail: float = 1  # along each side, at least so many pixels are decoded for one of the input


class _Cut(NamedTuple):
    """What to resize, and to which size, before the picture is turned upright."""

    framing: Framing
    size: Size
    area: Area

    @property
    def spare(self) -> float:
        """How many times more pixels a side has than it needs."""
        left, top, right, bottom = self.area
        return min((right - left) / self.size[0], (bottom - top) / self.size[1])


class Pixels(NamedTuple):
    """A decoded file, as it is stored."""

    image: Image.Image
    factor: float  # how many times fewer pixels it has along each side than the file
    stored: Size
    orientation: int

    def holds(self, view: View) -> bool:
        """Whether it has all the pixels that the view can use."""
        return self.factor <= max(_cut(self.stored, self.orientation, view).spare, 1)

    def cut(self, view: View) -> Image.Image:
        framing, size, area = _cut(self.stored, self.orientation, view)
        left, top, right, bottom = (edge / self.factor for edge in area)
        small = resize(self.image, size, (left, top, right, bottom))
        turn = _TURNS.get(self.orientation)
        return finish(small if turn is None else small.transpose(turn), view.recipe, framing)


def decode(
    data: bytes,
    recipe: Recipe,
    max_pixels: float = math.inf,
    reserve: Reserve = nullcontext,
    on_band: Callable[[], None] = lambda: None,
) -> Image.Image:
    """The whole picture."""
    return decode_views(data, [View(recipe)], max_pixels, reserve, on_band)[0]


def decode_views(
    data: bytes,
    views: Sequence[View],
    max_pixels: float = math.inf,
    reserve: Reserve = nullcontext,
    on_band: Callable[[], None] = lambda: None,
    keep: Callable[[Pixels], None] | None = None,
) -> list[Image.Image]:
    """Each in mode RGB or L, if all the picture's pixels arrived.

    The file is decoded once, at the resolution that the finest view needs, and handed to `keep`. `reserve` is
    entered with the bytes that this will take. A large picture may take few and still take long, so `on_band`
    is told of its progress.
    """
    try:
        data = without_cut_tail(data)
        with open_picture(data) as image, ExitStack() as reserved:
            check_size(image.size, max_pixels)

            def take(size: int) -> None:
                reserved.enter_context(reserve(size))

            if isinstance(image, JpegImagePlugin.JpegImageFile):
                is_grey = not keep and all(view.recipe.color == "grey" for view in views)
                pixels = _load_jpeg(image, data, views, "L" if is_grey else "RGB", take, on_band)
            else:
                pixels = _load(image, data, views, take, on_band)
            smalls = list(map(pixels.cut, views))
            if keep:
                keep(pixels)
            else:  # before the memory is given back
                pixels.image.close()
                image.close()
            return smalls
    except (EdgedError, ImportError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise almost anything for a damaged file
        raise InvalidArgumentError(f"{DAMAGED_PICTURE}: {error}") from error


def check_size(size: Size, max_pixels: float) -> None:
    if size[0] * size[1] > max_pixels or max(size) > _MAX_SIDE:
        limit = (
            f"a side may have {_MAX_SIDE:,}"
            if size[0] * size[1] <= max_pixels
            else f"max_pixels is {max_pixels:,}"
        )
        raise ResourceExhaustedError(f"the picture has {size[0]:,} × {size[1]:,} pixels; {limit}")


@lru_cache(16)  # it is asked twice for each picture, and a camera's pictures are all alike
def _cut(stored: Size, orientation: int, view: View) -> _Cut:
    (recipe, region, _), is_sideways = view, orientation in _SIDEWAYS
    framing = Framing.of(stored[::-1] if is_sideways else stored, recipe, region)
    size, (left, top, right, bottom) = framing.cut(recipe)
    if is_sideways:
        size, left, top, right, bottom = size[::-1], top, left, bottom, right
    if orientation in _COLUMNS_REVERSED:
        left, right = stored[0] - right, stored[0] - left
    if orientation in _ROWS_REVERSED:
        top, bottom = stored[1] - bottom, stored[1] - top
    return _Cut(framing, size, (left, top, right, bottom))


def _load_jpeg(
    image: JpegImagePlugin.JpegImageFile,
    data: bytes,
    views: Sequence[View],
    mode: str,
    take: Callable[[int], None],
    on_band: Callable[[], None],
) -> Pixels:
    """A JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work."""
    stored, orientation = image.size, _orientation(image)
    factor = max(int(min(_cut(stored, orientation, view).spare / view.detail for view in views)), 1)
    drafted = image.draft(mode, (max(stored[0] // factor, 1), max(stored[1] // factor, 1)))
    copies = 2 if image.mode == "CMYK" else 1
    scans = jpeg.find_scans(image, stored, data)
    take(4 * copies * image.width * image.height + jpeg.scratch_bytes(image, stored, scans))
    loaded = _resizable(jpeg.load(image, data, scans, on_band))
    return Pixels(loaded, stored[0] / drafted[1][2] if drafted else 1, stored, orientation)


def _load(
    image: Image.Image,
    data: bytes,
    views: Sequence[View],
    take: Callable[[int], None],
    on_band: Callable[[], None],
) -> Pixels:
    check_depth(image)
    pixels = image.width * image.height
    factor = _factor(image.size, views) if pixels > 4 * _BAND else 1
    is_streamed = factor > 1 and png.can_stream(image, data)
    # Pillow keeps four bytes for a colour pixel, and converting or resizing copies all but plain ones.
    whole = pixels * (1 if image.mode in ("1", "L", "P") else 4) + scratch_bytes(image, pixels)
    is_plain = image.mode in ("RGB", "L") and "transparency" not in image.info
    copies = (factor > 1) + 2 * (not is_plain)
    band = _BAND_BYTES * max(_BAND, factor * image.width) if factor > 1 else 0
    take((0 if is_streamed else whole) + band + 4 * copies * pixels // factor**2)
    if image.format == "PNG":
        png.check_sums(image, data, on_band)
    if is_streamed:
        png.read_late_exif(image, data)
    else:
        image.load()
        if image.format == "PNG":
            png.check_rows(image, data, on_band)
    # Only now is all known: a PNG's EXIF may follow its pixels, and a TIFF turns itself as it loads.
    stored, orientation = image.size, 1 if image.format == "TIFF" else _orientation(image)
    if factor == 1:
        return Pixels(_resizable(image), 1, stored, orientation)
    return Pixels(_reduce(image, data if is_streamed else None, factor, on_band), factor, stored, orientation)


def _factor(size: Size, views: Sequence[View]) -> int:
    """How many pixels along each side can be averaged, leaving twice what the input needs either way up."""
    spares = []
    for orientation, view in product((1, _SIDEWAYS[0]), views):
        with suppress(InvalidArgumentError):  # this way up, the region is outside the picture
            spares.append(_cut(size, orientation, view).spare / max(view.detail, 2))
    return max(int(min(spares, default=min(size) / 2)), 1)


def _reduce(
    image: Image.Image, png_data: bytes | None, factor: int, on_band: Callable[[], None]
) -> Image.Image:
    """Band by band, so that no converted copy of the whole is ever made."""
    width, height = image.size
    rows = factor * max(_BAND // (factor * width), 1)
    tops = range(0, height, rows)
    bands = (
        png.bands(image, png_data, rows)
        if png_data
        else (image.crop((0, top, width, min(top + rows, height))) for top in tops)
    )
    reduced = image
    for top, band in zip(tops, bands, strict=True):
        band = _resizable(band).reduce(factor)
        if top == 0:
            reduced = Image.new(band.mode, (band.width, math.ceil(height / factor)))
        reduced.paste(band, (0, top // factor))
        on_band()
    return reduced


def _orientation(image: Image.Image) -> int:
    try:
        # Not the PNG reader's own method, which would load the pixels.
        return Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)  # type: ignore[no-any-return]
    except (SyntaxError, ValueError, OverflowError, struct.error):  # damaged EXIF does not spoil the pixels
        return 1


def _resizable(image: Image.Image) -> Image.Image:
    """The picture with eight bits a channel, in a mode whose values can be averaged."""
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    # Pillow 13 puts a PNG's transparency in its palette.
    has_alpha = image.mode == "PA" or (image.palette and image.palette.mode == "RGBA")
    if has_alpha or "transparency" in image.info:
        return image.convert("RGBA")
    return image if image.mode in ("RGB", "L", "RGBA", "LA") else image.convert("RGB")


def finish(image: Image.Image, recipe: Recipe, framing: Framing) -> Image.Image:
    """The resized picture over white where it is transparent and between bars where it is too small."""
    mode, size = _mode(recipe), (recipe.width, recipe.height)
    if image.mode in ("RGBA", "LA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size:
        small, image = image, Image.new(mode, size, (recipe.fill,) * len(mode))
        image.paste(small, bars(small.size, recipe))
    image.info = {_FRAMING: framing}
    return image


def framing_of(decoded: Image.Image) -> Framing:
    """Where it lies on the picture that it was made from."""
    framing: Framing = decoded.info[_FRAMING]
    return framing


def _mode(recipe: Recipe) -> str:
    return "L" if recipe.color == "grey" else "RGB"
