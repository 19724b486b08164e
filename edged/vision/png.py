"""Decodes a PNG a few rows at a time, which Pillow cannot: whole, a 50 MP one takes 200 MiB."""

import io
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image, PngImagePlugin

_SIGNATURE = 8  # bytes
_DEPTH, _COLOUR_TYPE = 24, 25  # where the header holds them
_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_MAY_HOLD_EXIF = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_PIECE = 1 << 16


def can_stream(image: Image.Image, data: bytes) -> bool:
    """An interlaced PNG has no rows until its end, and one with under 8 bits is small when whole."""
    if image.format != "PNG" or data[12:16] != b"IHDR" or image.info.get("interlace"):
        return False
    return data[_DEPTH] == 8 or (data[_DEPTH] == 16 and "transparency" not in image.info)


def read_late_exif(image: Image.Image, data: bytes) -> None:
    """Adds what follows the pixels to `image.info`, as loading them would."""
    file = io.BytesIO(data)
    stream = PngImagePlugin.PngStream(file)
    for kind, start, size in _chunks(data):
        if kind in _MAY_HOLD_EXIF:
            file.seek(start)
            with suppress(OSError, SyntaxError, ValueError):
                stream.call(kind, start, size)
    image.info.update(stream.im_info)


def bands(image: Image.Image, data: bytes, rows: int) -> Iterator[Image.Image]:
    """The picture from its top down, so many rows at a time."""
    mode, width, step = _MODES[data[_COLOUR_TYPE]], image.width, data[_DEPTH] // 8
    line = 1 + width * len(mode) * step
    above = bytes(1 + width * len(mode))
    sizes = (line * min(rows, image.height - top) for top in range(0, image.height, rows))
    for filtered in _inflate(data, sizes):
        count = len(filtered) // line
        if step == 2:  # filters work on each byte apart, so the low ones can go before they are undone
            lines = np.frombuffer(filtered, np.uint8).reshape(count, line)
            filtered = np.hstack([lines[:, :1], lines[:, 1::2]]).tobytes()
        # Pillow undoes the filters of a stream that starts with the finished row above this band.
        band = Image.frombytes(mode, (width, count + 1), zlib.compress(above + filtered, 0), "zip", mode)
        above = b"\0" + band.crop((0, count, width, count + 1)).tobytes()
        band = band.crop((0, 1, width, count + 1))
        if mode == "P" and image.palette:
            band.putpalette(image.palette.palette)
        if "transparency" in image.info:
            band.info["transparency"] = image.info["transparency"]
        yield band


def _inflate(data: bytes, sizes: Iterator[int]) -> Iterator[bytes]:
    pieces = (
        data[at : min(at + _PIECE, start + size)]
        for kind, start, size in _chunks(data)
        if kind == b"IDAT"
        for at in range(start, min(start + size, len(data)), _PIECE)
    )
    inflater = zlib.decompressobj()
    for missing in sizes:
        parts = []
        while missing:
            piece = inflater.unconsumed_tail or next(pieces, b"")
            parts.append(inflater.decompress(piece, missing))
            missing -= len(parts[-1])
            if missing and (inflater.eof or not piece):
                raise EOFError("its pixels end early")
        yield b"".join(parts)


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each, and the start and size of its content."""
    start = _SIGNATURE + 8
    while start <= len(data) and (kind := data[start - 4 : start]) != b"IEND":
        size = int.from_bytes(data[start - 8 : start - 4])
        yield kind, start, size
        start += size + 12
