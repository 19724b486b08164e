"""What "the same answer" means for two runs of one graph on one input."""

from collections.abc import Sequence

import numpy as np

from edged.graph.form import Array

FLOAT_TOLERANCE = 1e-4
# Quantised networks amplify rounding: LiteRT's own two kernel sets differ by up to 0.13 in a probability.
ROUNDED_TOLERANCE = 0.2


def relative_error(found: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative L2 error among the outputs; infinite for NaN or another shape."""
    worst = 0.0
    for got, wanted in zip(found, expected, strict=True):
        if got.shape != wanted.shape:
            return np.inf
        exact = wanted.astype(np.float64)
        error = np.linalg.norm(got - exact) / max(float(np.linalg.norm(exact)), 1e-30)
        worst = max(worst, float(np.nan_to_num(error, nan=np.inf)))
    return worst
