"""Finds where a network for masks enlarges its class scores, after which nothing changes the best class."""

from edged.graph.form import Op, Shape, Tensor
from edged.graph.heads import KEEPS_VALUES

_SOFTMAXES = ("SOFTMAX", "LOG_SOFTMAX")
_KEEPS_THE_BEST = (*KEEPS_VALUES, *_SOFTMAXES, "TRANSPOSE", "ARG_MAX")


def final_enlargement(output: Tensor, made_by: dict[Tensor, Op]) -> Op | None:
    """The RESIZE_BILINEAR that a map of classes comes from, if it at least doubles each side."""
    tail: list[Op] = []
    op = made_by.get(output)
    while op and op.kind in _KEEPS_THE_BEST and op.inputs[0] and op not in tail:  # a damaged graph may loop
        tail.insert(0, op)
        op = made_by.get(op.inputs[0])
    if not op or op.kind != "RESIZE_BILINEAR" or not op.inputs[0]:
        return None
    coarse, fine = op.inputs[0].shape, op.outputs[0].shape
    if len(coarse) != 4 or len(fine) != 4 or coarse[0] != 1 or min(coarse[1:]) < 2:
        return None
    is_doubled = all(new >= 2 * old - 1 for old, new in zip(coarse[1:3], fine[1:3], strict=True))
    return op if is_doubled and _keeps_the_map(tail) else None


def _keeps_the_map(tail: list[Op]) -> bool:
    """Whether these leave the pixels in their order, and compare only a pixel's classes."""
    class_axis: int | None = 3
    for op in tail:
        source, *settings = op.inputs
        assert source is not None
        setting = [value for t in settings if t and t.data is not None for value in t.data.ravel().tolist()]
        if op.kind in KEEPS_VALUES:
            if _long_axes(source.shape) != _long_axes(op.outputs[0].shape):
                return False
        elif len(source.shape) != 4 or source.shape[0] != 1 or class_axis is None:
            return False
        elif op.kind == "TRANSPOSE" and class_axis == 3 and setting == [0, 3, 1, 2]:
            class_axis = 1
        elif op.kind == "ARG_MAX" and setting in ([class_axis], [class_axis - 4]):
            class_axis = None
        elif op.kind not in _SOFTMAXES or class_axis != 3:
            return False
    return True


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
