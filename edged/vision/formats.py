"""Opens a picture file with one of the few decoders that may see a client's bytes, and says what it costs."""

import importlib
import io
import warnings
from contextlib import suppress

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

from edged.errors import InvalidArgumentError

_FORMATS = [
    JpegImagePlugin.JpegImageFile.format,
    PngImagePlugin.PngImageFile.format,
    WebPImagePlugin.WebPImageFile.format,
    BmpImagePlugin.BmpImageFile.format,
    GifImagePlugin.GifImageFile.format,
    TiffImagePlugin.TiffImageFile.format,
    PpmImagePlugin.PpmImageFile.format,
]
_AVIF_BRANDS, _HEIC_BRANDS = {b"avif", b"avis"}, {b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis"}
# Bytes for each pixel that a decoder holds besides the picture itself: as measured, with room for alpha.
_SCRATCH = {"WEBP": 13, "TIFF": 4, "HEIF": 8, "AVIF": 10}

Image.MAX_IMAGE_PIXELS = None  # `decode` has its own limit, which is a setting
PngImagePlugin.MAX_TEXT_MEMORY = 8 << 20  # text is unpacked on opening, before any memory is reserved
warnings.filterwarnings("ignore", module=r"PIL\.")  # odd EXIF must not write a log line for each request


class _FirstFrame(GifImagePlugin.GifImageFile):
    """Pillow otherwise fills a canvas for the second frame on opening, before its size can be refused."""

    disposal_method = property(lambda self: 0, lambda self, method: None)


def open_picture(data: bytes) -> Image.Image:
    """Reads only the header."""
    file = io.BytesIO(data)
    if data[:4] == b"GIF8":
        return _FirstFrame(file)
    if data[4:8] == b"ftyp":
        brands = {data[at : at + 4] for at in range(8, min(int.from_bytes(data[:4]), 256), 4)}
        if brands & _AVIF_BRANDS:
            return _open_avif(file)
        if brands & _HEIC_BRANDS:
            return _open_heic(file)
    try:
        return Image.open(file, formats=_FORMATS)
    except OverflowError:  # on 32 bits, from an offset in a JPEG's damaged EXIF, which is then hidden
        return Image.open(io.BytesIO(data.replace(b"Exif\0\0", bytes(6), 1)), formats=_FORMATS)
    except UnidentifiedImageError as error:
        found = f"{len(data):,} bytes that start with {data[:12]!r}" if data else "no bytes"
        raise InvalidArgumentError(
            f"got {found}; expected a picture file: {', '.join(_FORMATS)}, HEIC or AVIF"
        ) from error


# These two decoders take megabytes, so a worker loads one only when such a file comes.


def _open_avif(file: io.BytesIO) -> Image.Image:
    with suppress(ImportError):
        from PIL import AvifImagePlugin

        if AvifImagePlugin.SUPPORTED:
            AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # a lane has one core
            return AvifImagePlugin.AvifImageFile(file)
    raise _not_installed("AVIF", "pillow 11.3 or newer")


def _open_heic(file: io.BytesIO) -> Image.Image:
    for package in ("pillow_heif", "pi_heif"):
        with suppress(ImportError):
            heif = importlib.import_module(package)
            heif.options.DECODE_THREADS = 1
            image: Image.Image = heif.HeifImageFile(file)
            return image
    raise _not_installed("HEIC", "pillow-heif or pi-heif")


def _not_installed(kind: str, package: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the picture is {kind}, for which the daemon has no decoder; install the Python package {package} "
        "beside it, or send JPEG"
    )


def scratch_bytes(image: Image.Image, stored_pixels: int) -> int:
    """What the decoder needs besides the picture that it gives."""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        if not image.info.get("progressive"):
            return 0
        # Two bytes for every sample of every channel, at whatever size the picture is decoded.
        samples = [across * down for _, across, down, _ in image.layer]
        return 2 * stored_pixels * sum(samples) // max(samples)
    size = _SCRATCH.get(image.format or "", 0) * stored_pixels
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # a tile may be larger than its picture
        tags = image.tag_v2
        size += 8 * int(tags.get(TiffImagePlugin.TILEWIDTH, 0)) * int(tags.get(TiffImagePlugin.TILELENGTH, 0))
    return size


def check_depth(image: Image.Image) -> None:
    """Only 8 and 16 bits say which value is white."""
    is_odd = isinstance(image, TiffImagePlugin.TiffImageFile) and (
        image.mode == "I" or image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE) == (12,)
    )
    if image.mode == "F" or is_odd:
        kind = "floating-point values" if image.mode == "F" else "signed, 12-bit or 32-bit values"
        raise InvalidArgumentError(f"the picture holds {kind} of unknown range; send 8 or 16 bits")
