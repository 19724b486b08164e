"""A picture counts if all its pixels arrived, whatever its end marker says, and a preview never counts."""

import io
import re
import struct
import zlib
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

from edged.errors import InvalidArgumentError, ResourceExhaustedError
from edged.vision.decode import decode, framing_of
from tests.support import shared
from tests.vision.detectors import encoded
from tests.vision.support import port, recipe

pytestmark = pytest.mark.filterwarnings(r"ignore::UserWarning:PIL\.")

SIZE = (139, 105)
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (35, 46, 3), np.uint8)).resize(SIZE)
WHOLE, QUARTER, SMALL = (recipe(port((1, h, w, 3), "uint8")) for w, h in (SIZE, (24, 24), (12, 12)))
EOI, SOS, IEND = b"\xff\xd9", b"\xff\xda", b"\0\0\0\0IEND\xaeB`\x82"


def pixels(data, wanted=WHOLE):
    return decode(data, wanted).tobytes()


def refused(data, wanted=WHOLE):
    with pytest.raises(InvalidArgumentError, match="damaged or cut short"):
        decode(data, wanted)


def with_restarts(image):
    """A restart marker after each row of units, as webcams write. Pillow 9 cannot, so this joins rows."""
    rows = [
        encoded(image.crop((0, top, image.width, top + 16)), "JPEG") for top in range(0, image.height, 16)
    ]
    head = encoded(image, "JPEG").partition(SOS)[0] + b"\xff\xdd\0\4" + (-(-image.width // 16)).to_bytes(2)
    parts = [row.partition(SOS)[2][12:-2] + bytes([0xFF, 0xD0 + n % 8]) for n, row in enumerate(rows)]
    return head + SOS + rows[0].partition(SOS)[2][:12] + b"".join(parts)[:-2] + EOI


def channel_by_channel():
    """A baseline JPEG with a scan for each channel, made of three grey ones."""
    greys = [encoded(channel, "JPEG") for channel in PHOTO.convert("YCbCr").split()]
    frame = b"\xff\xc0\0\x11\x08" + struct.pack(">HHB", *SIZE[::-1], 3) + b"\1\x11\0\2\x11\0\3\x11\0"
    head = greys[0].partition(SOS)[0]
    at = head.index(b"\xff\xc0")
    scans = (SOS + b"\0\x08\1" + bytes([n]) + grey.partition(SOS)[2][4:-2] for n, grey in enumerate(greys, 1))
    return head[:at] + frame + head[at + 13 :] + b"".join(scans) + EOI


JPEGS = {
    "baseline": encoded(PHOTO, "JPEG"),
    "optimised": encoded(PHOTO, "JPEG", optimize=True, subsampling=0, quality=95),
    "grey": encoded(PHOTO.convert("L"), "JPEG"),
    "cmyk": encoded(PHOTO.convert("CMYK"), "JPEG"),
    "progressive": encoded(PHOTO, "JPEG", progressive=True),
    "thumbnail": encoded(PHOTO, "JPEG", exif=b"Exif\0\0" + encoded(PHOTO.resize((8, 8)), "JPEG")),
    "restarts": with_restarts(PHOTO),
    "channels": channel_by_channel(),
}
each_jpeg = pytest.mark.parametrize("data", JPEGS.values(), ids=JPEGS)


@each_jpeg
@pytest.mark.parametrize(
    "ending",
    [EOI, b"", b"\xff", bytes(999), b"\0\1" + EOI, b"\xff\xd0" + EOI, b"\r\n--frame", EOI + JPEGS["grey"]],
)
def test_a_whole_jpeg_may_end_in_any_way(data, ending):
    assert pixels(data[:-2] + ending) == Image.open(io.BytesIO(data)).convert("RGB").tobytes()


@each_jpeg
@pytest.mark.parametrize(
    "ending", [b"", EOI, bytes(20_000), JPEGS["baseline"]], ids=["", "eoi", "zeros", "next"]
)
def test_a_cut_jpeg_is_refused_however_it_ends(data, ending):
    for size in range(data.index(SOS, data.rindex(b"\xff\xdb")) + 20, len(data) - 100, 197):
        refused(data[:size] + ending, QUARTER if data is JPEGS["progressive"] else SMALL)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("restarts", [0, 5])
def test_a_progressive_jpeg_gives_the_pixels_of_a_baseline_one(mode, subsampling, restarts):
    options = {"subsampling": subsampling, "restart_marker_blocks": restarts}
    baseline, progressive = (encoded(PHOTO.convert(mode), "JPEG", progressive=p, **options) for p in (0, 1))
    for wanted in (WHOLE, QUARTER, SMALL):
        assert pixels(progressive, wanted) == pixels(baseline, wanted)


@pytest.mark.parametrize("ending", [b"", EOI, bytes(20_000)], ids=["", "eoi", "zeros"])
def test_at_an_eighth_of_its_size_a_cut_progressive_jpeg_is_refused_unless_it_lost_only_detail(ending):
    data = JPEGS["progressive"]
    last_scan = data.rindex(SOS)
    for size in range(data.index(SOS) + 20, last_scan, 97):
        refused(data[:size] + ending, SMALL)
    assert pixels(data[: last_scan + 50] + ending, SMALL) == pixels(data, SMALL)


@pytest.mark.parametrize("kind", ["progressive", "channels"])
def test_the_first_scans_of_a_jpeg_are_not_the_picture(kind):
    data = JPEGS[kind]
    starts = [found.start() for found in re.finditer(SOS, data)]
    assert len(starts) > 2
    for start in starts:
        refused(data[:start] + EOI)


@pytest.mark.parametrize("kind", ["baseline", "grey", "restarts", "channels"])
@pytest.mark.parametrize("wanted", [WHOLE, SMALL], ids=["whole", "small"])
def test_a_jpeg_that_lost_a_packet_is_refused(kind, wanted):
    data = JPEGS[kind]
    for at in range(data.index(SOS) + 20, len(data) - 600, 211):
        refused(data[:at] + data[at + 512 :], wanted)


def test_a_jpeg_that_is_cut_right_at_a_restart_marker_is_refused():
    for found in re.finditer(rb"\xff[\xd0-\xd7]", JPEGS["restarts"]):
        refused(JPEGS["restarts"][: found.start()] + EOI)


def test_real_grey_before_a_restart_marker_is_no_loss():
    data = with_restarts(Image.new("RGB", (144, 112), (128, 128, 128)))
    assert set(pixels(data)) == {128}


def test_stray_bytes_between_segments_do_no_harm():
    data = JPEGS["restarts"]
    stray = data.replace(b"\xff\xc0", b"\0\1\xff\xc0").replace(b"\xff\xd2", b"\0\0\0\xff\xff\xd2")
    assert pixels(stray) == pixels(data)


def test_a_jpeg_of_endless_scans_is_refused():
    head, _, rest = JPEGS["progressive"].partition(SOS)
    with pytest.raises(ResourceExhaustedError, match="more than 100 scans"):
        decode(head + (SOS + rest[:20]) * 200, SMALL)


def test_a_jpeg_of_several_scans_reserves_memory_for_all_its_coefficients():
    reserved = []
    decode(JPEGS["channels"], SMALL, reserve=lambda size: nullcontext(reserved.append(size)))
    assert sum(reserved) > 6 * SIZE[0] * SIZE[1]


def chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def png(image, lost_rows=0, interlaced=False):
    rgb = np.asarray(image)
    passes = [
        (0, 0, 8, 8),
        (4, 0, 8, 8),
        (0, 4, 4, 8),
        (2, 0, 4, 4),
        (0, 2, 2, 4),
        (1, 0, 2, 2),
        (0, 1, 1, 2),
    ]
    parts = [rgb[y::down, x::across] for x, y, across, down in passes] if interlaced else [rgb]
    rows = [b"\0" + row.tobytes() for part in parts for row in part]
    header = chunk(b"IHDR", struct.pack(">II5B", *image.size, 8, 2, 0, 0, interlaced))
    content = zlib.compress(b"".join(rows[: len(rows) - lost_rows]), 1)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", content) + IEND


# The large one is decoded in bands.
each_png = pytest.mark.parametrize(
    ("image", "interlaced"),
    [(PHOTO, False), (PHOTO, True), (PHOTO.resize((1200, 900), Image.Resampling.NEAREST), False)],
    ids=["plain", "interlaced", "large"],
)


@each_png
def test_a_whole_png_may_end_in_any_way(image, interlaced):
    data = png(image, interlaced=interlaced)
    endings = [data[:-12], data[:-5], data[:-14], data[:-19] + IEND, data[:-16] + b"oops" + IEND]
    for each in (*endings, data[:-12] + chunk(b"tEXt", b"Comment\0" + bytes(50))[:30]):
        assert pixels(each, SMALL) == pixels(data, SMALL)


@each_png
def test_a_png_that_lost_pixels_is_refused_however_it_ends(image, interlaced):
    data = png(image, interlaced=interlaced)
    refused(png(image, 1, interlaced), SMALL)
    for lost in (30, len(data) // 3):
        for ending in (b"", IEND, bytes(lost)):
            refused(data[:-lost] + ending, SMALL)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_a_png_that_is_blank_at_the_bottom_is_whole(mode):
    assert framing_of(decode(encoded(Image.new(mode, (13, 7))), SMALL)).size == (13, 7)


def test_a_webp_that_lost_only_its_notes_is_whole():
    data = encoded(PHOTO, "WEBP", exif=b"Exif\0\0II*\0" + bytes(60))
    assert pixels(data[:-20]) == pixels(data)
    refused(data[:-200])


@pytest.mark.parametrize(
    ("kind", "options"),
    [("GIF", {}), ("BMP", {}), ("PPM", {}), ("WEBP", {"lossless": True}), ("TIFF", {})]
    + [("TIFF", {"compression": name}) for name in ("tiff_lzw", "jpeg", "packbits")],
)
def test_any_other_cut_file_is_refused(kind, options):
    data = encoded(PHOTO, kind, **options)
    for size in range(20, len(data) * 9 // 10, len(data) // 10):
        refused(data[:size])


def test_a_gif_counts_by_its_pixels():
    data = encoded(PHOTO, "GIF", interlace=False)
    assert pixels(data[:-2]) == pixels(data)
    refused(data[: len(data) // 2] + b"\0;")
    taller = data.replace(struct.pack("<HH", *SIZE), struct.pack("<HH", SIZE[0], SIZE[1] + 1))
    refused(taller)  # its data ends properly, a row early


def tiff(*pages):
    """Grey pages, each with its size and its further tags."""
    data = b"II*\0\x08\0\0\0"
    for number, ((width, height), extra) in enumerate(pages, 1):
        tags = {256: width, 257: height, 258: 8, 259: 1, 262: 1, 273: 0, 278: height, 279: width * height}
        tags |= extra
        tags[273] = len(data) + 6 + 12 * len(tags)
        following = tags[273] + width * height if number < len(pages) else 0
        entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
        data += struct.pack("<H", len(tags)) + entries + struct.pack("<I", following) + bytes(width * height)
    return data


PREVIEW, MAIN = ((8, 6), {254: 1}), ((64, 48), {254: 0})


def test_the_picture_behind_a_preview_is_read():
    assert framing_of(decode(tiff(PREVIEW, MAIN), SMALL)).size == (64, 48)


@pytest.mark.parametrize(
    "data",
    [
        tiff(((8, 6), {254: 1, 50706: 0x0401})),
        tiff(((64, 48), {262: 32803})),
        tiff(PREVIEW),
        tiff(((8, 6), {255: 2})),
        b"II*\0\x10\0\0\0CR\2\0" + bytes(4) + tiff(MAIN)[8:],
    ],
    ids=["DNG", "sensor values first", "NEF", "old style", "CR2"],
)
def test_a_raw_file_is_never_judged_by_its_preview(data):
    with pytest.raises(InvalidArgumentError, match="camera's raw file"):
        decode(data, SMALL)


def test_a_tiff_whose_strips_do_not_cover_it_is_refused():
    refused(tiff(((64, 48), {278: 24})))


def test_real_files():
    refused(shared("cases/cut_then_eoi.jpg").read_bytes())
    whole = shared("cases/no_eoi.jpg").read_bytes()
    assert pixels(whole) == pixels(whole + EOI)
