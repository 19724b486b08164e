"""Decodes a picture file to an upright picture of the size that a model takes."""

import io
import math
import struct
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)

from edged.errors import EdgedError, InvalidArgumentError, ResourceExhaustedError
from edged.vision.geometry import Size, bars, fit
from edged.vision.recipe import Recipe

# Only these decoders ever see a client's bytes.
_FORMATS = [
    JpegImagePlugin.JpegImageFile.format,
    PngImagePlugin.PngImageFile.format,
    WebPImagePlugin.WebPImageFile.format,
    BmpImagePlugin.BmpImageFile.format,
    GifImagePlugin.GifImageFile.format,
    TiffImagePlugin.TiffImageFile.format,
    PpmImagePlugin.PpmImageFile.format,
]
Image.MAX_IMAGE_PIXELS = None  # `decode` has its own limit, which is a setting
warnings.filterwarnings("ignore", module=r"PIL\.")  # odd EXIF must not write a log line for each request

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
_ORIGINAL_SIZE = "original_size"
_MAX_SIDE = 65_535  # as for a JPEG; Pillow keeps tables for each row and column

Reserve = Callable[[int], AbstractContextManager[object]]


def decode(
    data: bytes, recipe: Recipe, max_pixels: float = math.inf, reserve: Reserve = nullcontext
) -> Image.Image:
    """The picture in mode RGB or L. `reserve` is entered with the bytes that decoding will take."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_size(image.size, max_pixels)
            return _shrink(image, recipe, reserve)
    except UnidentifiedImageError as error:
        found = f"{len(data):,} bytes that start with {data[:12]!r}" if data else "no bytes"
        raise InvalidArgumentError(f"got {found}; expected a picture file: {', '.join(_FORMATS)}") from error
    except (EdgedError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise almost anything for a damaged file
        raise InvalidArgumentError(f"the picture is damaged or cut short: {error}") from error


def check_size(size: Size, max_pixels: float) -> None:
    if size[0] * size[1] > max_pixels or max(size) > _MAX_SIDE:
        limit = (
            f"a side may have {_MAX_SIDE:,}"
            if size[0] * size[1] <= max_pixels
            else f"max_pixels is {max_pixels:,}"
        )
        raise ResourceExhaustedError(f"the picture has {size[0]:,} × {size[1]:,} pixels; {limit}")


def _shrink(image: Image.Image, recipe: Recipe, reserve: Reserve) -> Image.Image:
    stored = image.size
    extent: tuple[float, float] = image.size
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        # A JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work.
        orientation = _orientation(image)
        size, (left, top, right, bottom) = fit(extent, recipe, orientation in _SIDEWAYS)
        needed = (
            math.ceil(size[0] * image.width / (right - left)),
            math.ceil(size[1] * image.height / (bottom - top)),
        )
        if drafted := image.draft(_mode(recipe), needed):
            extent = drafted[1][2:]
    with reserve(_footprint(image, stored[0] * stored[1])):
        image.load()
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            # Only now is all known: a PNG's EXIF may follow its pixels, and a TIFF turns itself as it loads.
            orientation = 1 if image.format == "TIFF" else _orientation(image)
            stored = extent = image.size
        size, box = fit(extent, recipe, orientation in _SIDEWAYS)
        small = _resizable(image).resize(size, Image.Resampling.BILINEAR, box)
        image.close()
    if orientation in _TURNS:
        small = small.transpose(_TURNS[orientation])
    return finish(small, recipe, stored[::-1] if orientation in _SIDEWAYS else stored)


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(_ORIENTATION_TAG, 1)  # type: ignore[no-any-return]
    except (SyntaxError, ValueError, struct.error):  # damaged EXIF does not spoil the pixels
        return 1


def _footprint(image: Image.Image, stored_pixels: int) -> int:
    """The most bytes held at once: Pillow keeps four for a colour pixel, and some paths copy them."""
    is_plain = image.mode in ("RGB", "L") and "transparency" not in image.info
    copies = (1 if is_plain else 2) + {"WEBP": 3, "TIFF": 1}.get(image.format or "", 0)
    coefficients = 6 * stored_pixels if image.info.get("progressive") else 0
    return 4 * copies * image.width * image.height + coefficients


def _resizable(image: Image.Image) -> Image.Image:
    """The picture with eight bits a channel, in a mode whose values can be averaged."""
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        return image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    if image.mode == "F":
        raise InvalidArgumentError(
            "the picture holds floating-point values of unknown range; send 8 or 16 bits"
        )
    if "transparency" in image.info or image.mode == "PA":
        return image.convert("RGBA")
    return image if image.mode in ("RGB", "L", "RGBA", "LA") else image.convert("RGB")


def finish(image: Image.Image, recipe: Recipe, original: Size) -> Image.Image:
    """The resized picture over white where it is transparent and between black bars where it is too small."""
    mode, size = _mode(recipe), (recipe.width, recipe.height)
    if image.mode in ("RGBA", "LA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size:
        small, image = image, Image.new(mode, size)
        image.paste(small, bars(small.size, recipe))
    image.info = {_ORIGINAL_SIZE: original}
    return image


def original_size(decoded: Image.Image) -> Size:
    """Of the upright picture that this one was made from."""
    size: Size = decoded.info[_ORIGINAL_SIZE]
    return size


def _mode(recipe: Recipe) -> str:
    return "L" if recipe.color == "grey" else "RGB"
