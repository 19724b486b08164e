"""The pictures that a command line names: files, folders, or a camera's stream on standard input."""

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from edged.cli.mjpeg import frames, newest
from edged.errors import InvalidArgumentError

STREAM = "-"

_SUFFIXES = "avif bmp gif heic heif jfif jpe jpeg jpg mpo pbm pgm png pnm ppm tif tiff webp".split()


@dataclass(frozen=True)
class Item:
    name: str
    read: Callable[[], bytes]  # may raise OSError
    frame: int | None = None  # its number in the stream


def is_picture(name: str) -> bool:
    return Path(name).suffix[1:].lower() in _SUFFIXES


def is_stream(arguments: Sequence[str]) -> bool:
    if STREAM in arguments and len(arguments) > 1:
        raise click.UsageError("- is a stream on standard input, and cannot be mixed with files")
    return STREAM in arguments


def files(arguments: Sequence[str], skipped: Path | None = None) -> Iterator[Item]:
    """Each file as named, and the pictures in and below each folder, but for the folder `skipped`."""
    for argument in arguments:
        if not os.path.isdir(argument):  # noqa: PTH112 (never raises)
            yield Item(argument, Path(argument).read_bytes)
            continue
        found = _below(Path(argument), skipped and skipped.resolve())
        yield next(found, Item(argument, partial(_raise, OSError(None, "the folder holds no picture file"))))
        yield from found


def _below(folder: Path, skipped: Path | None) -> Iterator[Item]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(
                (is_folder, entry.name)
                for entry in entries
                if not entry.name.startswith(".")
                and ((is_folder := entry.is_dir(follow_symlinks=False)) or is_picture(entry.name))
            )
    except OSError as error:
        yield Item(str(folder), partial(_raise, error))
        return
    for is_folder, name in names:
        if not is_folder:
            yield Item(str(folder / name), (folder / name).read_bytes)
        elif (folder / name).resolve() != skipped:
            yield from _below(folder / name, skipped)


def _raise(error: OSError) -> bytes:
    raise error


def stream(every_frame: bool) -> Iterator[Item]:
    """The frames on standard input. Those of a file never go stale, so only a pipe's are dropped."""
    # Python's buffered reader has a lock, which a thread that waits for the camera would hold at exit.
    descriptor = sys.stdin.fileno()
    numbered: Iterator[tuple[int, bytes]] = enumerate(
        frames(iter(partial(os.read, descriptor, 1 << 20), b""))
    )
    if not every_frame and not stat.S_ISREG(os.fstat(descriptor).st_mode):
        numbered = newest(numbered)
    number = None
    for number, data in numbered:
        yield Item(f"frame {number}", partial(bytes, data), number)
    if number is None:
        raise InvalidArgumentError(
            "standard input held no JPEG frame; expected MJPEG, as from `rpicam-vid --codec mjpeg -o -` "
            "or `ffmpeg ... -f mjpeg -`"
        )
