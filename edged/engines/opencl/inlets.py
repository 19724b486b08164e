"""How inputs reach the device: through pinned memory, or by mapping where it shares the host's."""

import math
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from edged.engines.opencl.gpu import Gpu, mapped
from edged.engines.opencl.launch import Launch, enqueue
from edged.engines.opencl.sources import kernel_file
from edged.graph.form import Array, Shape


class Inlet:
    """One input, in equal parts: one for each queue."""

    def __init__(
        self, gpu: Gpu, queues: Sequence[cl.CommandQueue], shape: Shape, dtype: str, staged: bool
    ) -> None:
        """`staged` asks for memory that the host can still read during a run."""
        self._queues, self._shape, self._dtype = queues, shape, dtype
        self._maps = gpu.shares_memory and not staged and len(queues) == 1 and bool(shape)
        size = math.prod(shape) * np.dtype(dtype).itemsize // len(queues)
        self.buffers = [gpu.buffer(size, self._maps) for _ in queues]
        self._memory = (
            None if self._maps else gpu.pinned(queues[0], (math.prod(shape),), dtype).reshape(shape)
        )
        self._copies: list[cl.Event] = []

    def memory(self) -> Array:
        if self._memory is None:
            self._memory = mapped(self._queues[0], self.buffers[0], self._shape, self._dtype)
        return self._memory

    def send(self) -> None:
        if self._maps:
            self.hand_over()
            return
        self._copies.clear()
        parts = self.memory().reshape(len(self._queues), -1)
        for queue, buffer, part in zip(self._queues, self.buffers, parts, strict=True):
            self._copies.append(cl.enqueue_copy(queue, buffer, part, is_blocking=False))

    def hand_over(self) -> None:
        """Let kernels use the buffer."""
        if self._maps and self._memory is not None:
            self._memory.base.release(self._queues[0])  # type: ignore[union-attr]
            self._memory = None


class PixelInlet:
    """Bytes that a kernel scales into a float input: a quarter of the upload, and no work for the host."""

    def __init__(self, gpu: Gpu, queues: Sequence[cl.CommandQueue], shape: Shape, target: Inlet) -> None:
        self._gpu, self._queues, self._shape, self._target = gpu, queues, shape, target
        self._bytes = Inlet(gpu, queues, shape, "uint8", staged=False)
        self._program = gpu.program(kernel_file("pixels"))
        self._scaling: object = None
        self._launches: list[Launch] = []
        self.memory(np.ones(1, np.float32), np.zeros(1, np.float32))
        self.send()  # some drivers finish building a kernel at its first launch

    def memory(self, scale: Array, offset: Array) -> Array | None:
        """None for a scaling that differs between the queues' parts."""
        scaling = [(array.shape, array.tobytes()) for array in map(np.asarray, (scale, offset))]
        if scaling != self._scaling:
            spanned = np.broadcast_shapes(np.shape(scale), np.shape(offset))
            while spanned[:1] == (1,):
                spanned = spanned[1:]
            if len(spanned) == len(self._shape) and len(self._queues) > 1:
                return None
            period = self._shape[len(self._shape) - len(spanned) :]
            pairs = np.stack(
                [array.ravel() for array in np.broadcast_arrays(scale, offset, np.empty(period))[:2]], 1
            )
            self._bind(pairs.astype(np.float32))
            self._scaling = scaling
        return self._bytes.memory()

    def _bind(self, pairs: Array) -> None:
        # A thread reads four pairs in a row, so the first three come again at the end.
        table = self._gpu.buffer_of(pairs.take(np.arange(len(pairs) + 3), axis=0, mode="wrap"))
        size, threads = math.prod(self._shape) // len(self._queues), min(self._gpu.hardware.threads, 128)
        numbers = np.uint32(len(pairs)), np.uint32(size)
        self._launches = [
            Launch(
                queue,
                self._program,
                (source, result, table, *numbers),
                math.ceil(size / 4 / threads),
                threads,
            )
            for queue, source, result in zip(
                self._queues, self._bytes.buffers, self._target.buffers, strict=True
            )
        ]

    def send(self) -> None:
        self._target.hand_over()
        self._bytes.send()
        for queue, launch in zip(self._queues, self._launches, strict=True):
            enqueue(queue, [launch])
