"""Cuts an MJPEG stream into its frames, and keeps only the newest for a reader that is slower."""

import re
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

MAX_FRAME = 64 << 20

_START = b"\xff\xd8\xff"
_START_OF_IMAGE, _END_OF_IMAGE, _START_OF_SCAN = 0xD8, 0xD9, 0xDA
_MARKER_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or padding


def frames(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Each whole JPEG as soon as its last byte has come. Boundaries, garbage and cut frames are skipped."""
    buffer, source = bytearray(), iter(pieces)
    while True:
        try:
            while (start := buffer.find(_START)) < 0:
                del buffer[:-2]
                _fill(buffer, source, len(buffer) + 1)
            del buffer[:start]
            end, is_whole = _walk(buffer, source)
        except EOFError:  # a wrong length may have led past frames that are whole
            if not buffer.startswith(_START):
                return
            end, is_whole = 2, False
        if is_whole:
            yield bytes(buffer[:end])
        del buffer[:end]


def _walk(buffer: bytearray, source: Iterator[bytes]) -> tuple[int, bool]:
    """Where the frame ends, or else where to look for the next.

    Segments are stepped over by their lengths, since a thumbnail in one has a start and an end of its own.
    """
    at = sound = 2
    has_pixels = False
    while at < MAX_FRAME:
        _fill(buffer, source, at + 2)
        prefix, marker = buffer[at : at + 2]
        if prefix != 0xFF or marker < 0xC0 or marker == _START_OF_IMAGE:
            break
        if marker == _END_OF_IMAGE:
            return at + 2, has_pixels
        if marker == 0xFF:  # padding
            at += 1
            continue
        _fill(buffer, source, at + 4)
        sound, at = at, at + 2 + int.from_bytes(buffer[at + 2 : at + 4])
        if marker == _START_OF_SCAN:
            has_pixels = True
            while not (found := _MARKER_AFTER_SCAN.search(buffer, at)) and at < MAX_FRAME:
                at = max(at, len(buffer) - 1)
                try:
                    _fill(buffer, source, at + 2)
                except EOFError:
                    return len(buffer), False
            at = found.start() if found else at
    return sound, False


def _fill(buffer: bytearray, source: Iterator[bytes], size: int) -> None:
    while len(buffer) < size:
        if not (piece := next(source, b"")):
            raise EOFError
        buffer += piece


def newest(items: Iterable[T]) -> Iterator[T]:
    """Reads on in a thread of its own; each item that is given is the last to have come."""
    changed = threading.Condition()
    latest: list[T] = []
    endings: list[Exception | None] = []

    def read() -> None:
        ending = None
        try:
            for item in items:
                with changed:
                    latest[:] = [item]
                    changed.notify()
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    threading.Thread(target=read, daemon=True).start()
    while True:
        with changed:
            changed.wait_for(lambda: latest or endings)
            if not latest:
                break
            item = latest.pop()
        yield item
    if endings[0]:
        raise endings[0]
