"""The memory of tensors, which XNNPACK may read a little past."""

import math
import mmap
from collections.abc import Container, Sequence

import numpy as np

from edged.engines.cpu.sharing import OVERREAD
from edged.graph.form import Array, Op, Shape, Tensor

_ALIGNMENT = 64


def allocate(shape: Shape, dtype: str) -> Array:
    length = _ALIGNMENT + _length(shape, dtype) + OVERREAD
    # Pages of its own go back to the system when a model is unloaded, where malloc would hold on to them.
    zeros = mmap.mmap(-1, length, mmap.MAP_PRIVATE) if length > 16 * mmap.PAGESIZE else bytearray(length)
    block = np.frombuffer(zeros, np.uint8)
    return _view(block, -block.ctypes.data % _ALIGNMENT, shape, dtype)


def own_copy(values: Array) -> Array:
    """A copy, which does not hold the model's file in memory as a view would."""
    copy = allocate(values.shape, values.dtype.name)
    copy[...] = values
    return copy


def workspace(ops: Sequence[Op], elsewhere: Container[Tensor]) -> dict[Tensor, Array]:
    """One block for the operators' results, in which those that are never needed together overlap.

    The largest go first, each to the lowest gap. XNNPACK's own planner never uses the gap below the
    lowest live tensor, so on a long chain of small ones it takes several times the memory.
    """
    first = {t: number for number, op in enumerate(ops) for t in op.outputs if t not in elsewhere}
    last = {t: number for number, op in enumerate(ops) for t in (*op.inputs, *op.outputs)}
    taken: list[list[tuple[int, int]]] = [[] for _ in ops]  # during each operator
    starts, total = {}, 0
    for tensor in sorted(first, key=lambda t: -_length(t.shape, t.dtype)):
        length = math.ceil(_length(tensor.shape, tensor.dtype) / _ALIGNMENT) * _ALIGNMENT
        lifetime, start = taken[first[tensor] : last[tensor] + 1], 0
        for begin, end in sorted({span for spans in lifetime for span in spans}):
            if start + length <= begin:
                break
            start = max(start, end)
        for spans in lifetime:
            spans.append((start, start + length))
        starts[tensor], total = start, max(total, start + length)
    block = allocate((total,), "uint8")
    return {tensor: _view(block, start, tensor.shape, tensor.dtype) for tensor, start in starts.items()}


def _length(shape: Shape, dtype: str) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


def _view(block: Array, start: int, shape: Shape, dtype: str) -> Array:
    return block[start : start + _length(shape, dtype)].view(dtype).reshape(shape)
