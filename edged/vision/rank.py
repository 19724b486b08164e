"""Turns a model's output into its most probable classes."""

import numpy as np

from edged.errors import InvalidArgumentError
from edged.graph.form import Array
from edged.vision.classes import Scoring


def top_classes(output: Array, scoring: Scoring, count: int) -> list[tuple[int, float]]:
    """Indices with their probabilities, best first; among equals, the lower index first."""
    stored = output.reshape(-1)
    if stored.itemsize == 1 and not scoring.logits and scoring.classes == stored.size:
        order = (~stored).argsort(kind="stable")[:count]  # a radix sort, quicker than any selection
        return [
            (index, (stored.item(index) - scoring.zero_point) * scoring.scale) for index in order.tolist()
        ]
    scores = stored.astype(np.float32)
    if output.dtype.kind != "f":
        scores -= scoring.zero_point
        scores *= scoring.scale
    best = scores.max()
    if not np.isfinite(best):
        raise InvalidArgumentError(f"the model's scores for this input hold {best}")
    if scoring.logits and scores.size == 1:
        scores = (1 + np.tanh(scores / 2)) / 2  # the sigmoid, in a form that cannot overflow
    elif scoring.logits:
        scores = np.exp(scores - best)
        scores /= scores.sum()
    if scoring.classes > scores.size:
        scores = np.concatenate([1 - scores, scores])
    # Sorting only those that can be among the best is several times faster than sorting all.
    last = max(scores.size - count, 0)
    contenders = np.flatnonzero(scores >= np.partition(scores, last)[last])
    order = contenders[np.argsort(-scores[contenders], kind="stable")[:count]]
    return list(zip(order.tolist(), scores[order].tolist(), strict=True))
