"""The user code that every peer runs: a JPEG in, the top five labels out, on one thread.

The ordinary form opens, converts and resizes. The tuned form decodes at reduced size and turns the picture
upright. From there on they are the same, and as quick as Pillow and NumPy allow.
"""

import io
import json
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
        _, height, width, _ = self._input["shape"].tolist()
        self._size = (width, height)

        toml = model.with_suffix(".toml")
        settings = tomllib.loads(toml.read_text()) if toml.exists() else {}
        self._labels = _labels(model, settings.get("labels"))
        self._table: list[int] | None = None
        if "normalize" in settings:
            self._set_scaling(*SCALINGS[settings["normalize"]])
        elif self._input["dtype"] != np.uint8:
            raise ValueError(f"the peers need `normalize` in {toml}: one of {', '.join(SCALINGS)}")

    def _set_scaling(self, mean: list[float], deviation: list[float]) -> None:
        if self._input["dtype"] == np.float32:
            # As whole rows, because NumPy is slow to broadcast over three channels.
            self._mean = np.tile(np.array(mean, np.float32), (self._size[0], 1))
            self._deviation = np.tile(np.array(deviation, np.float32), (self._size[0], 1))
            return
        step, zero = self._input["quantization"]
        limits = np.iinfo(self._input["dtype"])
        values = ((np.arange(256)[:, None] - mean) / deviation).T
        levels = np.clip(np.round(values / step + zero), limits.min, limits.max)
        self._table = (levels.astype(int) % 256).ravel().tolist()

    def _decode(self, jpeg: bytes) -> Image.Image:
        image = Image.open(io.BytesIO(jpeg))
        if self._tuned:
            image.draft("RGB", self._size)
            ImageOps.exif_transpose(image, in_place=True)
        # Converting RGB to RGB copies it, and the page faults can cost as much as the decode.
        coloured = image if image.mode == "RGB" else image.convert("RGB")
        return coloured.resize(self._size, Image.Resampling.BILINEAR)

    def fill(self, jpeg: bytes) -> None:
        """Decode a picture into the model's input."""
        image = self._decode(jpeg)
        pixels = np.asarray(image.point(self._table) if self._table else image)
        if self._input["dtype"] == np.float32:
            values = (pixels - self._mean) / self._deviation
        else:
            values = pixels.view(self._input["dtype"])
        self._interpreter.set_tensor(self._input["index"], values[None])

    def invoke(self) -> None:
        self._interpreter.invoke()

    def probabilities(self, jpeg: bytes) -> NDArray[np.float32]:
        self.fill(jpeg)
        self.invoke()
        scores: NDArray[np.float32] = self._interpreter.get_tensor(self._output["index"])[0].astype("float32")
        step, zero = self._output["quantization"]
        if step:
            scores = (scores - zero) * step
        if scores.min() < 0 or scores.sum() > 1.1:  # logits
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        return scores

    def classify(self, jpeg: bytes) -> bytes:
        """The top five as JSON, each an index, a label and a score."""
        scores = self.probabilities(jpeg)
        best = sorted(np.argpartition(scores, -5)[-5:].tolist(), key=lambda index: -scores[index])
        return json.dumps([(index, self._labels[index], float(scores[index])) for index in best]).encode()


def _labels(model: Path, name: str | None) -> list[str]:
    path = model.parent / name if name else model.with_suffix(".txt")
    if name or path.exists():
        return path.read_text().splitlines()
    with zipfile.ZipFile(model) as packed:  # TFLite's metadata keeps them in a zip file behind the model
        first = next(member for member in packed.namelist() if member.endswith(".txt"))
        return packed.read(first).decode().splitlines()
