"""The user code that every peer runs: a picture in, the top five labels out, on one thread.

The ordinary form opens, converts and resizes. The tuned form decodes at reduced size and turns the picture
upright. From there on they are the same, and as quick as Pillow and NumPy allow.
"""

import io
import json
import math
import tomllib
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from PIL import Image, ImageOps

SCALINGS = {  # mean and deviation, for pixels from 0 to 255
    "imagenet": ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    "signed": ([127.5] * 3, [127.5] * 3),
    "unit": ([0.0] * 3, [255.0] * 3),
    "raw": ([0.0] * 3, [1.0] * 3),
}


class Classifier:
    def __init__(self, model: Path, tuned: bool) -> None:
        self._tuned = tuned
        self._interpreter = Interpreter(model_path=str(model), num_threads=1)
        self._interpreter.allocate_tensors()
        (self._input,) = self._interpreter.get_input_details()
        (self._output,) = self._interpreter.get_output_details()
        self._shape = self._input["shape"].tolist()
        is_flat = len(self._shape) == 2  # a grey square in one row, as MNIST models take it
        _, height, width, _ = [1, *[math.isqrt(self._shape[1])] * 2, 1] if is_flat else self._shape
        self._size = (width, height)
        self._mode = "L" if is_flat else "RGB"

        toml = model.with_suffix(".toml")
        settings = tomllib.loads(toml.read_text()) if toml.exists() else {}
        self.labels = _labels(model, settings.get("labels")) or [""] * self._output["shape"][-1]
        self._table: list[int] | None = None
        if "normalize" in settings:
            mean, deviation = SCALINGS[settings["normalize"]]
            self._set_scaling(mean[: len(self._mode)], deviation[: len(self._mode)])
        elif self._input["dtype"] != np.uint8:
            raise ValueError(f"the peers need `normalize` in {toml}: one of {', '.join(SCALINGS)}")

    def _set_scaling(self, mean: list[float], deviation: list[float]) -> None:
        if self._input["dtype"] == np.float32:
            # As whole rows, because NumPy is slow to broadcast over three channels.
            self._mean = np.tile(np.array(mean, np.float32), self._size[0])
            self._deviation = np.tile(np.array(deviation, np.float32), self._size[0])
            return
        step, zero = self._input["quantization"]
        limits = np.iinfo(self._input["dtype"])
        values = ((np.arange(256)[:, None] - mean) / deviation).T
        levels = np.clip(np.round(values / step + zero), limits.min, limits.max)
        self._table = (levels.astype(int) % 256).ravel().tolist()

    def _decode(self, picture: bytes) -> Image.Image:
        image = Image.open(io.BytesIO(picture))
        if self._tuned:
            image.draft(self._mode, self._size)
            ImageOps.exif_transpose(image, in_place=True)
        # Converting RGB to RGB copies it, and the page faults can cost as much as the decode.
        coloured = image if image.mode == self._mode else image.convert(self._mode)
        return coloured.resize(self._size, Image.Resampling.BILINEAR)

    def fill(self, picture: bytes) -> None:
        """Decode a picture into the model's input."""
        image = self._decode(picture)
        pixels = np.asarray(image.point(self._table) if self._table else image)
        if self._input["dtype"] == np.float32:
            values = (pixels.reshape(self._size[1], -1) - self._mean) / self._deviation
        else:
            values = pixels.view(self._input["dtype"])
        self._interpreter.set_tensor(self._input["index"], values.reshape(self._shape))

    def invoke(self) -> None:
        self._interpreter.invoke()

    def probabilities(self, picture: bytes) -> NDArray[np.float32]:
        self.fill(picture)
        self.invoke()
        scores: NDArray[np.float32] = self._interpreter.get_tensor(self._output["index"])[0].astype("float32")
        step, zero = self._output["quantization"]
        if step:
            scores = (scores - zero) * step
        if scores.min() < 0 or scores.sum() > 1.1:  # logits
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        return scores

    def classify(self, picture: bytes) -> bytes:
        """The top five as JSON, each an index, a label and a score."""
        scores = self.probabilities(picture)
        best = sorted(np.argpartition(scores, -5)[-5:].tolist(), key=lambda index: -scores[index])
        return json.dumps([(index, self.labels[index], float(scores[index])) for index in best]).encode()


def _labels(model: Path, name: str | None) -> list[str]:
    path = model.parent / name if name else model.with_suffix(".txt")
    if name or path.exists():
        return path.read_text().splitlines()
    if not zipfile.is_zipfile(model):
        return []
    with zipfile.ZipFile(model) as packed:  # TFLite's metadata keeps them in a zip file behind the model
        first = next(member for member in packed.namelist() if member.endswith(".txt"))
        return packed.read(first).decode().splitlines()
