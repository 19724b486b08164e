"""The pictures, frames, tensors and seeded models that benchmarks send and serve."""

import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from edged.frames import YUV, Frame, Picture
from edged.graph.form import Array, Model
from edged.graph.reader import read_model
from edged.graph.writer import write_model
from edged.vision import SAMPLE
from edged.zoo.networks import seeded

FULL_HD = (1920, 1080)


def encoded(image: Image.Image, kind: str = "JPEG", **options: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sample_jpeg(size: tuple[int, int], quality: int = 75) -> bytes:
    with Image.open(SAMPLE) as photo:
        return encoded(photo.resize(size), quality=quality)


def frame_of(image: Image.Image, kind: str) -> Picture:
    """As a camera gives it: "jpeg", "rgb", "rgbx", "nv12", "i420" or "yuyv"."""
    if kind == "jpeg":
        return encoded(image, quality=85)
    if kind not in YUV:
        return Frame(image.convert(kind.upper()).tobytes(), kind, *image.size)
    pixels = np.asarray(image.convert("YCbCr"))
    if kind == "yuyv":
        data = np.dstack([pixels[..., 0], pixels[:, ::2, 1:].reshape(image.height, -1)]).tobytes()
    else:
        colour = pixels[::2, ::2, 1:] if kind == "nv12" else pixels[::2, ::2, 1:].transpose(2, 0, 1)
        data = pixels[..., 0].tobytes() + colour.tobytes()
    return Frame(data, kind, *image.size, full_range=True)


def camera(frames: Sequence[Picture], rate: float, count: int) -> Iterator[Picture]:
    """The frames in turn, `rate` a second."""
    start = time.monotonic()
    for number in range(count):
        time.sleep(max(start + number / rate - time.monotonic(), 0))
        yield frames[number % len(frames)]


def noise(model: Path) -> Array:
    """For the model's one input."""
    (tensor,) = read_model(model).graph.inputs
    return np.random.default_rng(0).uniform(0, 127, tensor.shape).astype(tensor.dtype)


def seeded_file(network: str, folder: Path) -> Path:
    """A network of the zoo with seeded weights, which needs no download."""
    (path := folder / f"{network}.tflite").write_bytes(write_model(Model(seeded(network))))
    return path
