"""Tiny models and pictures with obvious right answers, for tests that must not need ../shared."""

import io

import numpy as np
from PIL import Image

from edged.graph.builder import Builder
from edged.graph.form import Model
from edged.graph.writer import write_model

COLOURS = ("red", "green", "blue")


def save(path, graph_or_model, toml=None, labels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        write_model(graph_or_model if isinstance(graph_or_model, Model) else Model(graph_or_model))
    )
    if toml is not None:
        path.with_suffix(".toml").write_text(toml)
    if labels is not None:
        path.with_suffix(".txt").write_text("\n".join(labels))
    return path


def colour_graph(side=16, order=(0, 1, 2)):
    """Three logits: how red, green and blue a picture is, in this order."""
    net = Builder()
    means = net.mean(net.input((1, side, side, 3), "image"))
    return net.graph(net.dense(means, 5 * np.eye(3)[list(order)], np.zeros(3), name="logits"))


def colour_model(path, toml=""):
    return save(path, colour_graph(), f'normalize = "unit"\n{toml}', COLOURS)


def doubling_graph(width=4):
    """y = 2x, for x of [1, width]."""
    net = Builder()
    return net.graph(net.dense(net.input((1, width), "x"), 2 * np.eye(width), np.zeros(width), name="y"))


def picture(colour, size=(40, 30), kind="JPEG", **options):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, kind, **options)
    return file.getvalue()
