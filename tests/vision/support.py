import numpy as np

from edged.frames import Frame
from edged.graph.facts import Entry, Facts, Port
from edged.settings.model import ModelSettings
from edged.settings.plain import build
from edged.vision.recipe import image_recipe


def port(shape, dtype="float32", name="x", **fields):
    return Port(name, f"inner/{name}", dtype, tuple(shape), **fields)


def recipe(input_port, mean=None, std=None, **keys):
    """`mean` and `std` are the model's metadata, and `keys` its TOML file."""
    entry = Entry("", (input_port,), ())
    return image_recipe(entry, Facts((entry,), mean, std), build(ModelSettings, keys), "m.toml")


def raw_frame(image, kind, padding=0, full_range=False):
    """The picture as a camera would give it, by BT.601's own formulas."""
    rgb = np.asarray(image.convert("RGB"), float)
    height, width = rgb.shape[:2]
    y = rgb @ (0.299, 0.587, 0.114)
    cb, cr = (rgb[..., 2] - y) / 1.772, (rgb[..., 0] - y) / 1.402
    luma = y if full_range else 16 + y * 219 / 255
    if kind in ("nv12", "yuyv"):
        chroma = 128 + np.stack([cb, cr], -1) * (1 if full_range else 224 / 255)
        chroma = chroma.reshape(height, -1, 2, 2).mean(2).reshape(height, width)
    if kind == "nv12":
        rows = np.vstack([luma, chroma.reshape(-1, 2, width).mean(1)])
    else:
        rows = (
            np.stack([luma, chroma], -1)
            if kind == "yuyv"
            else {"rgb": rgb, "bgr": rgb[..., ::-1], "grey": y}[kind]
        )
    rows = np.rint(rows).clip(0, 255).astype(np.uint8).reshape(len(rows), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    return Frame(rows.tobytes(), kind, width, height, rows.shape[1] if padding else 0, full_range)
