"""Pillow's antialiased bilinear resize. On x86-64 a SIMD library does it in a quarter of the time."""

from importlib.util import find_spec

from PIL import Image

from edged.vision.geometry import Area, Size

_HAS_SIMD = find_spec("cykooz_resizer") is not None
_MOST_COPIED = 1 << 20  # pixels; the library works on a copy, which for a large picture would cost memory


def resize(image: Image.Image, size: Size, area: Area) -> Image.Image:
    """Both ways agree to one step of 255."""
    is_whole = area == (0, 0, *image.size)
    if is_whole and size == image.size:
        return image.copy()
    if _HAS_SIMD and image.mode in ("RGB", "L") and image.width * image.height <= _MOST_COPIED:
        return _with_simd(image, size, area)
    return image.resize(size, Image.Resampling.BILINEAR, area)


def _with_simd(image: Image.Image, size: Size, area: Area) -> Image.Image:
    import cykooz_resizer as simd

    # By way of bytes: its `resize_pil` reads Pillow's private structures, which change between releases.
    layout, kind = ("RGBX", simd.PixelType.U8x4) if image.mode == "RGB" else ("L", simd.PixelType.U8)
    source, target = (
        simd.ImageData(*image.size, kind, image.tobytes("raw", layout)),
        simd.ImageData(*size, kind),
    )
    left, top, right, bottom = area
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType.bilinear),
        use_alpha=False,
        crop_box=simd.CropBox(left, top, _span(left, right, image.width), _span(top, bottom, image.height)),
    )
    simd.Resizer().resize(source, target, options)
    return Image.frombytes(image.mode, size, target.get_buffer(), "raw", layout)


def _span(start: float, end: float, limit: int) -> float:
    """The library adds this to `start` again, and refuses a sum that rounding takes past the edge."""
    return min(end, limit if start == 0 else limit - 1e-6) - start
