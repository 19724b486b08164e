"""Sliding windows over NHWC images, and the pooling operators."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edged.engines.reference.kernel import FLOAT, QUANTIZED, Kernel, alike
from edged.engines.reference.results import activate
from edged.graph.form import Array, Op


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    same: bool

    @property
    def _span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def stops(self) -> int:
        return max(0, (self.size - (1 if self.same else self._span)) // self.stride + 1)

    @property
    def before(self) -> int:
        """Padding before the image. An odd total leaves the larger half after it."""
        return max(0, (self.stops - 1) * self.stride + self._span - self.size) // 2

    def reach(self, stops: range | None = None) -> Iterator[tuple[int, slice, slice]]:
        """For each tap: at which of `stops`, or of all, it lies inside the image, and what it reads there."""
        stops = stops or range(self.stops)
        for tap in range(self.taps):
            offset = stops.start * self.stride + tap * self.dilation - self.before
            first = max(0, -(offset // self.stride))
            last = min(len(stops) - 1, (self.size - 1 - offset) // self.stride)
            if first <= last:
                read = slice(first * self.stride + offset, last * self.stride + offset + 1, self.stride)
                yield tap, slice(first, last + 1), read


def slides(op: Op, image: Array, height: int, width: int) -> tuple[Slide, Slide]:
    options, same = op.options, op.options["padding"] == "SAME"
    return (
        Slide(image.shape[1], height, options["stride_h"], options.get("dilation_h_factor", 1), same),
        Slide(image.shape[2], width, options["stride_w"], options.get("dilation_w_factor", 1), same),
    )


def _pool(op: Op, image: Array, combine: np.ufunc, start: Array) -> tuple[Array, Array]:
    """Every window combined, rows first and then columns, and how many pixels each one held."""
    counts = []
    for axis, slide in enumerate(
        slides(op, image, op.options["filter_height"], op.options["filter_width"]), 1
    ):
        lead = (slice(None),) * axis
        if slide.stops == 1:  # global pooling, in one call
            window = image[(*lead, slice(slide.taps - slide.before))]
            count = np.array([window.shape[axis]], np.int32)
            pooled = combine.reduce(window, axis, start.dtype, keepdims=True)
        else:
            count = np.zeros(slide.stops, np.int32)
            pooled = np.full((*image.shape[:axis], slide.stops, *image.shape[axis + 1 :]), start)
            for _, stops, read in slide.reach():
                part = pooled[(*lead, stops)]
                combine(part, image[(*lead, read)], out=part)
                count[stops] += 1
        image = pooled
        counts.append(count)
    return image, counts[0][:, None, None] * counts[1][:, None]


def max_pool(op: Op, image: Array) -> Array:
    lowest = -np.inf if image.dtype.kind == "f" else np.iinfo(image.dtype).min
    return activate(op, _pool(op, image, np.maximum, np.array(lowest, image.dtype))[0])


def average_pool(op: Op, image: Array) -> Array:
    if image.dtype.kind == "f":
        sums, counts = _pool(op, image, np.add, np.zeros((), np.float32))
        return activate(op, sums / counts.astype(np.float32))
    sums, counts = _pool(op, image, np.add, np.zeros((), np.int32))
    return activate(op, np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


KERNELS = {
    "AVERAGE_POOL_2D": Kernel(average_pool, alike(*FLOAT, *QUANTIZED)),
    "MAX_POOL_2D": Kernel(max_pool, alike(*FLOAT, *QUANTIZED)),
}
