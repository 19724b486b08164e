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

Reserve = Callable[[int], AbstractContextManager[object]]


def decode(
    data: bytes, recipe: Recipe, max_pixels: float = math.inf, reserve: Reserve = nullcontext
) -> Image.Image:
    """The picture in mode RGB or L. `reserve` is entered with the bytes that decoding will take."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise ResourceExhaustedError(
                    f"the picture has {image.width:,} × {image.height:,} pixels; max_pixels is {max_pixels:,}"
                )
            return _shrink(image, recipe, reserve)
    except UnidentifiedImageError as error:
        found = f"{len(data):,} bytes that start with {data[:12]!r}" if data else "no bytes"
        raise InvalidArgumentError(f"got {found}; expected a picture file: {', '.join(_FORMATS)}") from error
    except (EdgedError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise almost anything for a damaged file
        raise InvalidArgumentError(f"the picture is damaged or cut short: {error}") from error


def _shrink(image: Image.Image, recipe: Recipe, reserve: Reserve) -> Image.Image:
    mode = "L" if recipe.color == "grey" else "RGB"
    stored_pixels = image.width * image.height
    extent: tuple[float, float] = image.size
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        # A JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work.
        orientation = _orientation(image)
        size, (left, top, right, bottom) = _geometry(extent, recipe, orientation)
        needed = (
            math.ceil(size[0] * image.width / (right - left)),
            math.ceil(size[1] * image.height / (bottom - top)),
        )
        if drafted := image.draft(mode, needed):
            extent = drafted[1][2:]
    with reserve(_footprint(image, stored_pixels)):
        image.load()
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            # Only now is all known: a PNG's EXIF may follow its pixels, and a TIFF turns itself as it loads.
            orientation, extent = (1 if image.format == "TIFF" else _orientation(image)), image.size
        size, box = _geometry(extent, recipe, orientation)
        small = _resizable(image).resize(size, Image.Resampling.BILINEAR, box)
        image.close()
    if orientation in _TURNS:
        small = small.transpose(_TURNS[orientation])
    return _frame(small, mode, (recipe.width, recipe.height))


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(_ORIENTATION_TAG, 1)  # type: ignore[no-any-return]
    except (SyntaxError, ValueError, struct.error):  # damaged EXIF does not spoil the pixels
        return 1


def _geometry(
    extent: tuple[float, float], recipe: Recipe, orientation: int
) -> tuple[tuple[int, int], tuple[float, float, float, float]]:
    """The size to resize to, and the part of the picture to take, both before it is turned upright."""
    width, height = extent
    size = (recipe.height, recipe.width) if orientation in _SIDEWAYS else (recipe.width, recipe.height)
    if recipe.resize == "crop":
        scale = recipe.crop * min(width / size[0], height / size[1])
        left, top = max(width - scale * size[0], 0) / 2, max(height - scale * size[1], 0) / 2
        return size, (left, top, width - left, height - top)
    if recipe.resize == "letterbox":
        scale = min(size[0] / width, size[1] / height)
        size = (max(round(width * scale), 1), max(round(height * scale), 1))
    return size, (0, 0, width, height)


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


def _frame(image: Image.Image, mode: str, size: tuple[int, int]) -> Image.Image:
    """The picture over white where it is transparent, and between black bars where it is too small."""
    if image.mode in ("RGBA", "LA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if image.size == size:
        return image
    frame = Image.new(mode, size)
    frame.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return frame
