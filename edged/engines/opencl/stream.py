"""A plan bound to buffers and kernels, on a command queue of its own."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyopencl as cl

from edged.engines.opencl.choices import Choices
from edged.engines.opencl.gpu import Constant, Gpu
from edged.engines.opencl.launch import Launch, LaunchError, enqueue
from edged.engines.opencl.layers import Layer, Plan, Table
from edged.engines.opencl.memory import Layout
from edged.engines.opencl.sources import source_of
from edged.engines.opencl.tiles import Tile, work_groups
from edged.engines.reference import evaluate
from edged.errors import InvalidArgumentError, ModelError
from edged.graph.form import Array, Op, Tensor


class Binder:
    """Makes launches for layers, given the buffers of their tensors."""

    def __init__(
        self, gpu: Gpu, queue: cl.CommandQueue, buffers: Mapping[Tensor, cl.Buffer], half: bool
    ) -> None:
        self._gpu, self._queue, self._buffers, self._half = gpu, queue, buffers, half
        self._constants: dict[Table | Tensor, Constant] = {}

    def bind(self, layer: Layer, tile: Tile, program: cl.Program) -> Launch:
        tensors = layer.source, layer.reads[-1], layer.result
        # Not every driver takes a null buffer, so the source stands in for what a kernel never reads.
        arguments = [self._buffer(content or layer.source) for content in (*tensors, *layer.tables)]
        return Launch(self._queue, program, arguments, work_groups(layer, tile), tile.threads)

    def _buffer(self, content: Table | Tensor) -> cl.Buffer:
        if isinstance(content, Tensor) and content.data is None:
            return self._buffers[content]
        if content not in self._constants:
            self._constants[content] = self._gpu.constant(content, self._half)
        return self._constants[content].buffer


class Stream:
    def __init__(
        self,
        gpu: Gpu,
        queue: cl.CommandQueue,
        plan: Plan,
        layout: Layout,
        choices: Choices,
        inputs: Mapping[Tensor, cl.Buffer],
        host: Mapping[Tensor, Array],
    ) -> None:
        """`host` has memory for what is downloaded, and the inputs that the host itself reads."""
        self.queue = queue
        self._gpu, self._plan, self._layout, self._choices = gpu, plan, layout, choices
        pool = [gpu.buffer(size) for size in layout.sizes]
        self._buffers = {tensor: pool[slot] for tensor, slot in layout.slots.items()} | dict(inputs)
        self._binder = Binder(gpu, queue, self._buffers, choices.half)
        self._host = dict(host)
        self._copies: list[cl.Event] = []  # pyopencl waits for a copy whose event is dropped
        self._actions: list[Callable[[], None]] = []
        self.launches: dict[Layer, Launch] = {}
        self._schedule()

    def start(self) -> None:
        """Enqueue everything. Only an operator on the host makes this wait."""
        for action in self._actions:
            action()
        self.queue.flush()

    def finish(self) -> None:
        self.queue.finish()
        self._copies.clear()

    def value(self, tensor: Tensor) -> Array:
        root = self._plan.root(tensor)
        values = self._host[root] if root.data is None else root.data
        return values if root is tensor else values.reshape(tensor.shape)

    def _schedule(self) -> None:
        plan = self._plan
        tiles = {layer: self._choices.tiles(layer) for layer in plan.layers()}
        programs = self._gpu.prepare(self._source(layer, ranked[0]) for layer, ranked in tiles.items())
        to_download = {layer.result for layer in tiles}
        to_upload = {tensor for op in plan.host_ops() for tensor in op.outputs}
        run: list[Launch] = []

        def transfer(copy: Callable[[Tensor], None], pending: set[Tensor], wanted: list[Tensor]) -> None:
            for tensor in filter(pending.__contains__, wanted):
                pending.remove(tensor)
                add(partial(copy, tensor))

        def add(action: Callable[[], None]) -> None:
            if run:
                self._actions.append(partial(enqueue, self.queue, tuple(run)))
                run.clear()
            self._actions.append(action)

        for step in plan.steps:
            if isinstance(step, Layer):
                transfer(self._upload, to_upload, list(step.reads))
                self.launches[step] = self._launchable(step, tiles[step])
                run.append(self.launches[step])
            else:
                transfer(self._download, to_download, [plan.root(tensor) for tensor in step.inputs if tensor])
                add(partial(self._evaluate, step))
        transfer(self._download, to_download, list(map(plan.root, plan.outputs)))
        del programs

    def _source(self, layer: Layer, tile: Tile) -> str:
        return source_of(layer, tile, self._layout.types, self._choices.half)

    def _launchable(self, layer: Layer, tiles: list[Tile]) -> Launch:
        """The first tile that really runs: Mali tells that a work group is too large only by failing it."""
        failures = []
        for tile in tiles:
            try:
                launch = self._binder.bind(layer, tile, self._gpu.program(self._source(layer, tile)))
                launch.with_event().wait()
                return launch
            except (cl.Error, LaunchError) as error:
                if isinstance(error, cl.MemoryError):
                    raise
                failures.append(error)
        raise ModelError(
            f"the OpenCL driver cannot build or launch the {layer.kernel} kernel for {layer.result.name!r}, at any "
            f"work group size; update the driver or use another engine. It said: {' '.join(str(failures[0]).split())[:600]}"
        )

    def _upload(self, tensor: Tensor) -> None:
        values = np.ascontiguousarray(self._host[tensor], tensor.dtype)
        if values.size != tensor.size:
            raise ModelError(
                f"{tensor.name!r} came out as {list(values.shape)} where the model declares {list(tensor.shape)}; "
                "the opencl engine needs fixed shapes, so use the tflite engine"
            )
        self._copies.append(cl.enqueue_copy(self.queue, self._buffers[tensor], values, is_blocking=False))

    def _download(self, tensor: Tensor) -> None:
        self._copies.append(
            cl.enqueue_copy(self.queue, self._host[tensor], self._buffers[tensor], is_blocking=False)
        )

    def _evaluate(self, op: Op) -> None:
        if self._copies:
            self.finish()
        try:
            results = evaluate(op, [tensor and self.value(tensor) for tensor in op.inputs])
        except (ValueError, IndexError) as error:
            raise InvalidArgumentError(f"the inputs do not suit the model's {op.kind}: {error}") from error
        self._host.update(zip(op.outputs, results, strict=True))
