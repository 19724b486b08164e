"""Decodes a JPEG only if all its pixels arrived, whatever its end marker says.

libjpeg paints the rest of a scan grey when a marker comes too early, and Pillow drops its warning. When the
bytes just stop, it waits for more, even at the end of a whole scan, as it reads a few bytes ahead. So it is
given each scan with only those few bytes in place of the marker, and must then have finished it. A loss that
leaves only the last few blocks of a scan undone can still pass.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, pairwise

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from edged.errors import ResourceExhaustedError
from edged.vision.geometry import Size

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_FIRST_RESTART, _START_OF_IMAGE, _END_OF_IMAGE, _START_OF_SCAN, _INTERVAL = 0xD0, 0xD8, 0xD9, 0xDA, 0xDD
_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # stray bytes between segments do no harm
_MARKER = re.compile(rb"\xff[^\x00\xff]")  # in coded data: not a stuffed byte, or padding
_READ_AHEAD = b"\xff\x00" * 8  # 64 bits that are all ones, which is no Huffman code
_NEVER_WRITTEN = bytes(16)
_PIECE = 1 << 19  # bytes; between two pieces a lane has to wait for the GIL
_MAX_SCANS = 100  # each is a pass over the whole picture; encoders write about ten
_GREY = {"L": 128, "RGB": (128, 128, 128)}
_CUT = "its pixels end early"


@dataclass(frozen=True)
class Scan:
    """One pass over the picture, in minimum coded units."""

    start: int  # of its coded data
    unit: tuple[float, float]  # width and height, in stored pixels
    columns: int
    count: int
    interval: int  # so many units lie between two restart markers
    has_means: bool  # of its blocks; a progressive file's other scans bring only the detail within them

    @property
    def last_units(self) -> Iterator[int]:
        """The number of each unit that a marker follows."""
        return chain(range(self.interval - 1, self.count - 1, self.interval), [self.count - 1])


def find_scans(image: JpegImageFile, stored: Size, data: bytes) -> list[Scan]:
    """Up to the one that brings the last bit of the last coefficient; none if they are not Huffman coded."""
    sampling = {name: (across, down) for name, across, down, _ in image.layer}
    missing = dict.fromkeys(sampling, (1 << 64) - 1)  # for each channel, a bit for each coefficient
    scans: list[Scan] = []
    at, coding, interval = 2, None, 0
    while True:
        if not (found := _SEGMENT.search(data, at)) or found[0][1] in (_START_OF_IMAGE, _END_OF_IMAGE):
            raise EOFError(_CUT)
        marker, start = found[0][1], found.end() + 2
        at = max(found.end() + int.from_bytes(data[start - 2 : start]), start)
        if at > len(data):
            raise EOFError(_CUT)
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            coding = marker
        elif marker == _INTERVAL:
            interval = int.from_bytes(data[start : start + 2])
        elif marker == _START_OF_SCAN:
            if coding is None:
                return []
            if len(scans) == _MAX_SCANS:
                raise ResourceExhaustedError(f"the picture has more than {_MAX_SCANS} scans")
            channels, (first, last, bits) = data[start + 1 : at - 3 : 2], data[at - 3 : at]
            has_means = coding != _PROGRESSIVE or first == 0
            scans.append(Scan(at, *_units(stored, sampling, channels, interval), has_means))
            if coding != _PROGRESSIVE and len(channels) == image.layers:  # their names need not differ then
                return scans
            for channel in channels:
                if coding != _PROGRESSIVE:
                    missing[channel] = 0
                elif bits & 15 == 0:  # the lowest bit that this scan brings
                    missing[channel] &= ~((2 << last) - (1 << first))
            if not any(missing.values()):
                return scans


def _units(
    stored: Size, sampling: dict[int, Size], channels: bytes, interval: int
) -> tuple[tuple[float, float], int, int, int]:
    """A scan of one channel takes its blocks one by one; any other takes all that cover the same pixels."""
    across, down = map(max, zip(*sampling.values(), strict=True))
    own = sampling[channels[0]] if len(channels) == 1 else (1, 1)
    unit = 8 * across / own[0], 8 * down / own[1]
    columns = math.ceil(stored[0] / unit[0])
    count = columns * math.ceil(stored[1] / unit[1])
    return unit, columns, count, interval or count


def scratch_bytes(image: JpegImageFile, stored: Size, scans: list[Scan]) -> int:
    """Unless one scan holds all, libjpeg keeps two bytes for every sample, at whatever size it decodes."""
    if len(scans) == 1:
        return 0
    samples = [across * down for _, across, down, _ in image.layer]
    return 2 * stored[0] * stored[1] * sum(samples) // max(samples)


def load(
    image: JpegImageFile, data: bytes, scans: list[Scan], on_progress: Callable[[], None]
) -> Image.Image:
    """The pixels of an opened file, at the size that it was drafted to. Raises EOFError if some are lost."""
    if not scans:  # arithmetic coding, which libjpeg cannot interrupt, or lossless; no camera writes either
        image.decodermaxblock = len(data)
        image.load()
        return image
    pixels = Image.new(image.mode, image.size, None)
    scale = image.decoderconfig[0]
    # Searching for markers and stopping at each takes time, which the usual file is spared. If libjpeg met
    # one too early, it has left its grey before it.
    if len(scans) == 1 and image.mode in _GREY:
        end = _end_of(data)
        _decode(image, pixels, memoryview(data)[:end], [end], on_progress)
        if not _has_grey_before_a_marker(pixels, scale, scans[0]):
            return pixels
    _decode(image, pixels, *_without_unseen_detail(data, scans, scale), on_progress)
    return pixels


def _without_unseen_detail(data: bytes, scans: list[Scan], scale: int) -> tuple[memoryview, list[int]]:
    """The file up to the end of its scans, and the ends of its intervals. The pixels come out the same.

    Where a block becomes one pixel, the scans of its detail are left empty, which saves most of the time.
    Their headers stay, as libjpeg blurs a picture whose scans it still expects.
    """
    view, parts, ends = memoryview(data), [], []
    start = end = removed = 0
    for scan in scans:
        own = list(_interval_ends(data, scan))
        end = own[-1]
        if scan.has_means or min(scan.unit) > scale:
            ends += [each - removed for each in own]
        else:
            parts.append(view[start : scan.start])
            start, removed = end, removed + end - scan.start
    return memoryview(b"".join([*parts, view[start:end]])) if parts else view[:end], ends


def _end_of(data: bytes) -> int:
    """Zeros would decode, but are the rest of a camera's buffer, or of a file that was never filled."""
    end = len(data.rstrip(b"\0")) if data.endswith(_NEVER_WRITTEN) else len(data)
    return end - 2 if data.endswith(_END, 0, end) else min(end + 2, len(data))


def _interval_ends(data: bytes, scan: Scan) -> Iterator[int]:
    markers = _MARKER.finditer(data, scan.start)
    for number, unit in enumerate(scan.last_units):
        found = next(markers, None)
        if unit < scan.count - 1 and (not found or found[0][1] != _FIRST_RESTART + number % 8):
            raise EOFError("some of its pixels are missing")
        yield found.start() if found else _end_of(data)


def _has_grey_before_a_marker(pixels: Image.Image, scale: int, scan: Scan) -> bool:
    """Looks at the middle of those units, which is clear of what upsampling takes from their neighbours."""
    colours, grey = pixels.load(), _GREY[pixels.mode]
    assert colours is not None
    width, height = int(scan.unit[0]) // scale, int(scan.unit[1]) // scale
    right, bottom = pixels.width - 1, pixels.height - 1
    for unit in scan.last_units:
        x, y = unit % scan.columns * width + width // 2, unit // scan.columns * height + height // 2
        if colours[x if x < right else right, y if y < bottom else bottom] == grey:
            return True
    return False


def _decode(
    image: JpegImageFile,
    pixels: Image.Image,
    view: memoryview,
    ends: list[int],
    on_progress: Callable[[], None],
) -> None:
    """`ends` are the places at which libjpeg must have finished the units that it was reading."""
    with closing(_Decoder(image, pixels)) as decoder:
        for number, (start, end) in enumerate(pairwise([0, *ends]), 1):
            for at in range(start, end, _PIECE):
                decoder.feed(view[at : min(at + _PIECE, end)], _READ_AHEAD if at + _PIECE >= end else b"")
            # Looking for a marker, it skips any byte. In the middle of a unit, one is too few to go on with.
            if not decoder.waiting:
                decoder.feed(b"\0")
            if decoder.waiting:
                raise EOFError(_CUT)
            if number % 4096 == 0:
                on_progress()
        decoder.feed(view[ends[-1] :], _END)  # of several scans, it gives no pixels before this
        if not decoder.is_done:
            raise EOFError(_CUT)


class _Decoder:
    """Pillow's own loop does not tell how many bytes libjpeg has left waiting."""

    def __init__(self, image: JpegImageFile, pixels: Image.Image) -> None:
        name, extents, _, arguments = image.tile[0]
        self._decoder = Image._getdecoder(image.mode, name, arguments, image.decoderconfig)
        self._decoder.setimage(pixels.im, extents)
        self.waiting, self.is_done = b"", False

    def feed(self, *parts: bytes | memoryview) -> None:
        if not self.is_done:
            piece = b"".join((self.waiting, *parts))
            used, error = self._decoder.decode(piece)
            if error < 0:
                raise OSError("libjpeg cannot read it")
            self.is_done = used < 0
            self.waiting = b"" if self.is_done else piece[used:]

    def close(self) -> None:
        self._decoder.cleanup()
