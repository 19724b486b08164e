"""Saves pictures with their boxes, for `edged detect --draw`."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import click
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin

from edged.cli.pictures import score_and_label
from edged.cli.sources import Item
from edged.client import Detections
from edged.errors import EdgedError
from edged.files import replacing
from edged.text import printable
from edged.vision.decode import decode
from edged.vision.recipe import Recipe

_MARK = "Drawn by edged detect"  # near the start of each drawing; no other file is ever replaced
_KINDS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


class Drawings:
    """One file, or a folder that mirrors the pictures' own. Any number of threads may save."""

    def __init__(self, target: Path, arguments: Sequence[str]) -> None:
        self._target, self._is_file = target, target.suffix.lower() in _KINDS and not target.is_dir()
        paths = [Path(os.path.abspath(argument)) for argument in arguments]  # noqa: PTH100 (keeps links)
        if self._is_file and (len(paths) > 1 or paths[0].is_dir()):
            raise click.UsageError("--draw names one file, but there are several pictures; name a folder")
        self._root = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
        self._one_at_a_time = threading.Lock()  # a photo at its full size takes much memory
        self._newest_frame = 0

    def save(self, item: Item, data: bytes, found: Detections) -> None:
        """Raises OSError with the cause."""
        path = self._path(item)
        with self._one_at_a_time:
            if self._is_file and item.frame is not None:
                if item.frame < self._newest_frame:
                    return
                self._newest_frame = item.frame
            try:
                _write(_drawn(data, found), path)
            except (OSError, EdgedError) as error:
                cause = getattr(error, "strerror", None) or error
                raise OSError(None, f"cannot draw it as {path}: {cause}") from None

    def _path(self, item: Item) -> Path:
        if self._is_file:
            return self._target
        if item.frame is not None:
            return self._target / f"frame-{item.frame:06}.jpg"
        name = os.path.relpath(item.name, self._root)
        return self._target / (name if Path(name).suffix.lower() in _KINDS else f"{name}.jpg")


def _write(image: Image.Image, path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if _MARK.encode() not in file.read(256):
                raise OSError(None, "that file exists, and is not an earlier drawing")
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", _MARK)
    with replacing(path) as output:
        image.save(output, _KINDS[path.suffix.lower()], quality=90, comment=_MARK.encode(), pnginfo=text)


def _drawn(data: bytes, found: Detections) -> Image.Image:
    """The picture as the daemon read it: upright, and with transparency over white."""
    image = decode(data, Recipe(found.height, found.width, "rgb", False, "stretch", 1, "uint8", (), ()))
    pen, unit = ImageDraw.Draw(image), max(max(image.size) // 320, 2)
    for each in reversed(found):  # the best on top
        colour = ImageColor.getrgb(f"hsv({each.index * 137 % 360}, 70%, 100%)")
        pen.rectangle(tuple(map(round, each.box)), outline=colour, width=unit)
        tag = _tag(f"{score_and_label(each)[1][:60]} {each.score:.0%}", colour, 8 * unit)
        left = min(round(each.box.x_min), image.width - tag.width)
        image.paste(tag, (max(left, 0), max(round(each.box.y_min) - tag.height, 0)))
    return image


def _tag(label: str, colour: tuple[int, ...], height: int) -> Image.Image:
    """Drawn at the font's own size and then scaled, as the font of last resort has only one."""
    font, text = _font(), f" {printable(label)} "
    if isinstance(font, ImageFont.ImageFont):
        text = text.encode("latin-1", "backslashreplace").decode("latin-1")
    size = int(font.getlength(text)), int(1.15 * font.getbbox("Ag")[3])
    tag = Image.new("RGB", size, colour)
    ImageDraw.Draw(tag).text((0, 0), text, "black", font)
    return tag.resize((tag.width * height // tag.height, height), Image.Resampling.LANCZOS)


@cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 48)
    except (OSError, ImportError):
        font = ImageFont.load_default()
        return font.font_variant(size=48) if isinstance(font, ImageFont.FreeTypeFont) else font
