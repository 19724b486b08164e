"""Other ways to compute the same layers, which pay on some shapes and devices and not on others."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edged.engines.opencl import packing
from edged.engines.opencl.elementwise import rounding
from edged.engines.opencl.layers import Layer, Plan, Step, Table, Window, ceil_div
from edged.graph.form import Tensor, constant

Form = tuple[Layer, ...]


def alternatives(plan: Plan, half: bool) -> Iterator[list[Form]]:
    """For each stretch of the plan that has a choice: its layers as they are, then the other forms."""
    reads = Counter((*plan.read_by_host(), *(tensor for layer in plan.layers() for tensor in layer.reads)))
    made_by = {layer.result: layer for layer in plan.layers()}
    for layer in plan.layers():
        if layer.kernel != "conv":
            continue
        front = made_by.get(layer.source)
        if front and reads[layer.source] == 1 and (fused := _behind_window(front, layer)):
            yield [(front, layer), (fused,)]
        elif not half and (transformed := _winograd(layer)):  # the transforms lose too much in float16
            yield [(layer,), transformed]


def choose(plan: Plan, half: bool, pick: Callable[[Sequence[Form]], Form]) -> Plan:
    changes: dict[Step, Form] = {}
    for forms in alternatives(plan, half):
        *earlier, last = forms[0]
        changes.update(dict.fromkeys(earlier, ()))
        changes[last] = pick(forms)
    steps: list[Step] = []
    for step in plan.steps:
        steps += changes.get(step, (step,))
    return replace(plan, steps=tuple(steps))


def _behind_window(front: Layer, conv: Layer) -> Layer | None:
    """A 1 × 1 convolution that computes the depthwise convolution or pool before it as it goes."""
    if front.kernel not in ("window", "mean") or front.operand or front.pitch or front.window.taps > 64:
        return None
    if conv.window != Window() or conv.source_shape != front.result_shape or conv.pixels != front.pixels:
        return None
    return replace(
        conv,
        source=front.source,
        source_shape=front.source_shape,
        window=front.window,
        tables=(*conv.tables[:2], *(front.tables or (None, None))),
        constants={"FRONT": "; ".join((*front.finish, *rounding(front.result)))},
    )


def _winograd(conv: Layer) -> Form | None:
    """A 3 × 3 convolution with a quarter of the multiplications, between two transforms."""
    images, height, width, filters = conv.result_shape
    channels, (weights, bias) = conv.source_shape[3], conv.tables[:2]
    if replace(conv.window, start=(0, 0)) != Window((3, 3)) or min(channels, filters) < 16 or not weights:
        return None
    patches = images, ceil_div(height, 4), ceil_div(width, 4)
    planes = 36 * images, *patches[1:]
    spread = Tensor("patches", (*planes, channels), "float32")
    products = Tensor("products", (*planes, filters), "float32")
    window = Window((6, 6), (4, 4), start=conv.window.start)
    zeros = Table(constant("zeros", np.zeros(filters), "float32"), packing.channels)
    tables = Table(weights.tensor, packing.winograd), zeros, None, None
    return (
        Layer(
            "winograd",
            conv.source,
            spread,
            conv.source_shape,
            (*patches, channels),
            window,
            constants={"INWARD": 1},
        ),
        Layer(
            "conv", spread, products, spread.shape, products.shape, tables=tables, constants={"PLANES": 36}
        ),
        replace(
            conv,
            kernel="winograd",
            source=products,
            source_shape=(*patches, filters),
            window=Window(),
            tables=(bias,),
            constants={"INWARD": 0},
        ),
    )
