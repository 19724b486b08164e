"""Runs a network for masks without its last enlargement, and enlarges the scores only where classes meet.

Between four points that agree on the best class, so does every mixture of their scores. Between any others, a
class is compared unless one of their best classes beats it at all four. So the mask is the model's own.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PIL.Image import Image

from edged.errors import ModelError
from edged.graph.edit import indices, producers, prune
from edged.graph.enlargement import final_enlargement
from edged.graph.form import Array, Graph, Model
from edged.graph.shapes import Evaluate
from edged.vision import SAMPLE
from edged.vision.decode import decode
from edged.vision.pixels import PixelWriter
from edged.vision.recipe import Recipe
from edged.vision.yolo_heads import numbers

if TYPE_CHECKING:
    from edged.engines.contract import Runner

# The model's metadata: where each row and each column of the mask lies among those of the scores.
_AXES = ("rows", "columns")
_LEAST_AGREEMENT = 0.98


def coarse_model(graph: Graph, output: int, evaluate: Evaluate) -> Model:
    resize = final_enlargement(graph.outputs[output], producers(graph))
    if not resize or not (scores := resize.inputs[0]):
        raise ModelError("it does not end by enlarging its scores")
    places = np.indices(scores.shape[1:3], np.float32).transpose(1, 2, 0)[None]
    (enlarged,) = evaluate(resize, [places, indices(resize.outputs[0].shape[1:3]).data])
    positions = enlarged[0, :, 0, 0].tobytes(), enlarged[0, 0, :, 1].tobytes()
    return Model(prune(replace(graph, outputs=(scores,))), metadata=dict(zip(_AXES, positions, strict=True)))


def sample_output(graph: Graph, output: int, recipe: Recipe, load: Callable[[Graph], "Runner"]) -> Array:
    with closing(load(graph)) as runner:
        PixelWriter(recipe).fill(runner, [decode(SAMPLE.read_bytes(), recipe)], 1)
        return runner.run()[output].copy()


class CoarseNetwork:
    """It keeps none of the model's weights."""

    def __init__(self, model: Model, runner: "Runner", recipe: Recipe) -> None:
        self._runner, self._recipe, self._pixels = runner, recipe, PixelWriter(recipe)
        self._rows, self._columns = (
            _Axis(np.frombuffer(model.metadata[name], np.float32), points)
            for name, points in zip(_AXES, model.graph.outputs[0].shape[1:3], strict=True)
        )

    def class_map(self, picture: Image) -> Array:
        self._pixels.fill(self._runner, [picture], 1)
        return _enlarged(numbers(self._runner.run()[0][0]), self._rows, self._columns)

    def check(self, expected: Array) -> None:
        """Against the whole network's classes for the sample."""
        found = self.class_map(decode(SAMPLE.read_bytes(), self._recipe))
        if (share := np.mean(found == expected) if found.shape == expected.shape else 0) < _LEAST_AGREEMENT:
            raise ModelError(f"its mask agrees with the model's on only {share:.0%} of the pixels")


class _Axis:
    """The mask's pixels along one axis, by the gap between two points of the scores that they lie in."""

    def __init__(self, positions: Array, points: int) -> None:
        gaps = np.minimum(positions.astype(np.intp), points - 2)
        self.counts = np.bincount(gaps, minlength=points - 1)
        # A gap with fewer pixels than the widest has its last one several times.
        steps = np.minimum(np.arange(self.counts.max()), self.counts[:, None] - 1)
        self.pixels = (self.counts.cumsum() - self.counts)[:, None] + steps
        self.shares = (positions - gaps).astype(np.float32)[self.pixels]  # of the point after the gap


def _enlarged(scores: Array, rows: _Axis, columns: _Axis) -> Array:
    """Quantised scores are compared as they are stored, which keeps their order."""
    best = scores.argmax(2).astype(np.min_scalar_type(scores.shape[2] - 1))
    mask: Array = best[:-1, :-1].repeat(columns.counts, 1).repeat(rows.counts, 0)
    leaders = np.stack([best[:-1, :-1], best[:-1, 1:], best[1:, :-1], best[1:, 1:]])
    y, x = np.nonzero((leaders != leaders[0]).any(0))
    corners = scores[[y, y, y + 1, y + 1], [x, x + 1, x, x + 1]].astype(
        np.float32
    )  # by corner, gap and class
    may_win = np.ones(corners.shape[1:], bool)
    for leader in leaders[:, y, x]:
        may_win &= (corners >= corners[:, np.arange(len(y)), leader, None]).any(0)

    shape = len(y), rows.pixels.shape[1], columns.pixels.shape[1]
    highest, winners = np.full(shape, -np.inf, np.float32), np.zeros(shape, best.dtype)
    turns = may_win.cumsum(1) * may_win  # by rising class, as in the model the lowest of equals wins
    for turn in range(1, turns.max(initial=0) + 1):
        gaps, classes = np.nonzero(turns == turn)
        own = corners[:, gaps, classes, None, None]
        top, bottom = own[::2] + (own[1::2] - own[::2]) * columns.shares[x[gaps], None]
        mixed = top + (bottom - top) * rows.shares[y[gaps], :, None]
        if scores.dtype.kind != "f":  # the model rounds them, which makes ties
            mixed = np.floor(mixed + 0.5)
        winners[gaps] = np.where(
            mixed > highest[gaps], classes.astype(best.dtype)[:, None, None], winners[gaps]
        )
        highest[gaps] = np.maximum(mixed, highest[gaps])
    mask[rows.pixels[y, :, None], columns.pixels[x, None]] = winners
    return mask
