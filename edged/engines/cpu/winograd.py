"""Winograd's F(2 × 2, 3 × 3) in XNNPACK's own nodes: 16 multiplications for four pixels, in place of 36.

Each of the 16 is a 2 × 2 depthwise convolution, which mixes four pixels of a 4 × 4 tile, and then a 1 × 1
convolution, which does the real work. Sums and differences of those give the four pixels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edged.engines.cpu.nodes import operand, setting
from edged.graph.form import Op, Shape, Tensor, constant
from edged.graph.passes.fuse import edges
from edged.graph.schema import make_op

# Below these the extra passes, or reading 16/9 as many weights, cost more than the multiplications saved.
_LEAST_CHANNELS = 64
_LEAST_PIXELS = 14 * 14

# Along one axis, from pixels d0 to d3: d0 - d2, d1 + d2, d2 - d1 and d1 - d3, as signs, dilation and padding.
_MIXES = (((1, -1), 2, (1, 0)), ((1, 1), 1, (0, 0)), ((-1, 1), 1, (0, 0)), ((1, -1), 2, (0, 1)))
_FILTER_MIXES = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)


def pays(op: Op) -> bool:
    """Whether this is a wide float 3 × 3 convolution that keeps an even size, as in a ResNet."""
    if op.kind != "CONV_2D":
        return False
    source, weights, result = operand(op, 0), operand(op, 1), op.outputs[0]
    if weights.dtype != "float32" or weights.data is None or len(source.shape) != 4:
        return False
    batch, height, width, depth = source.shape
    steps = {op.options[name] for name in ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")}
    return (
        weights.shape[1:] == (3, 3, depth)
        and result.shape == (batch, height, width, weights.shape[0])
        and steps == {1}
        and edges(op) == ((1, 1), (1, 1))
        and height % 2 == width % 2 == 0
        and height * width >= _LEAST_PIXELS
        and min(depth, weights.shape[0]) >= _LEAST_CHANNELS
    )


def winograd(op: Op) -> list[Op]:
    source, result = operand(op, 0), op.outputs[0]
    (batch, height, width, depth), filters = source.shape, result.shape[3]
    tiles = (batch, height // 2, width // 2)
    ops: list[Op] = []

    def add(kind: str, inputs: Sequence[Tensor | None], shape: Shape, **options: Any) -> Tensor:
        ops.append(make_op(kind, inputs, [Tensor(result.name, shape, "float32")], **options))
        return ops[-1].outputs[0]

    def product(row: int, column: int) -> Tensor:
        (row_signs, down, above), (column_signs, across, beside) = _MIXES[row], _MIXES[column]
        signs = np.outer(row_signs, column_signs)[None, :, :, None].repeat(depth, 3)
        mixed = add(
            "DEPTHWISE_CONV_2D",
            [source, constant("signs", signs, "float32")],
            (*tiles, depth),
            padding=(above, beside),
            stride_h=2,
            stride_w=2,
            dilation_h_factor=down,
            dilation_w_factor=across,
        )
        mix = np.outer(_FILTER_MIXES[row], _FILTER_MIXES[column])
        taps = (mix[y, x] * setting(op, 1)[:, y, x] for y, x in np.argwhere(mix))
        weights = constant("weights", np.expand_dims(sum(taps), (1, 2)), "float32")
        bias = op.inputs[2:] if row == column == 1 else ()  # the one product that every pixel adds once
        return add("CONV_2D", [mixed, weights, *bias], (*tiles, filters), stride_h=1, stride_w=1)

    def two_pixels(terms: Sequence[Tensor], **last: Any) -> list[Tensor]:
        shape = terms[0].shape
        return [
            add("ADD", [add("ADD", terms[:2], shape), terms[2]], shape, **last),
            add("SUB", [add("SUB", terms[1:3], shape), terms[3]], shape, **last),
        ]

    activation = op.options["fused_activation_function"]
    rows = [two_pixels([product(row, column) for column in range(4)]) for row in range(4)]
    columns = [two_pixels(terms, fused_activation_function=activation) for terms in zip(*rows, strict=True)]
    # Joining channels sets a tile's two columns side by side; joining widths then sets its rows in order.
    pairs = [add("CONCATENATION", pair, (*tiles, 2 * filters), axis=3) for pair in zip(*columns, strict=True)]
    whole = add("CONCATENATION", pairs, (batch, height // 2, width, 2 * filters), axis=2)
    return [*ops, make_op("RESHAPE", [whole], [result])]
