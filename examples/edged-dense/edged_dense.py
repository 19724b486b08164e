"""The engine `dense`: an example plug-in that runs fully connected float32 networks in NumPy."""

from collections.abc import Callable

import numpy as np

from edged.engines.contract import CPU, Device, Engine, Program, Runner
from edged.errors import ModelError
from edged.graph.form import Array, Graph, Op, Tensor

_BOUNDS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def _fully_connected(op: Op, x: Array, weights: Array, bias: Array | None = None) -> Array:
    y = x.reshape(-1, weights.shape[1]) @ weights.T
    return np.clip(y if bias is None else y + bias, *_BOUNDS[op.options["fused_activation_function"]])


def _softmax(op: Op, x: Array) -> Array:
    powers: Array = np.exp(op.options["beta"] * (x - x.max(-1, keepdims=True)))
    powers /= powers.sum(-1, keepdims=True)
    return powers


_KERNELS: dict[str, Callable[..., Array]] = {
    "FULLY_CONNECTED": _fully_connected,
    "SOFTMAX": _softmax,
    "RESHAPE": lambda op, x, shape=None: x,  # every result is given its tensor's shape
}


def _takes(op: Op) -> bool:
    operands = op.inputs[:1] if op.kind == "RESHAPE" else op.inputs
    return (
        op.kind in _KERNELS
        and not op.opaque
        and op.options.get("fused_activation_function", "NONE") in _BOUNDS
        and all(tensor.dtype == "float32" for tensor in (*operands, *op.outputs) if tensor)
    )


class DenseEngine(Engine):
    def devices(self) -> list[Device]:
        return [Device(CPU, f"edged-dense 1.0, NumPy {np.__version__}")]

    def load(self, program: Program, device: str = CPU, threads: int = 1) -> Runner:
        if lacking := sorted({op.kind for op in program.graph.ops if not _takes(op)}):
            raise ModelError(
                f"dense cannot run this model's {', '.join(lacking)}; it takes only plain float32 layers"
            )
        return DenseRunner(program.graph)


class DenseRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._inputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in graph.inputs]

    def input(self, index: int) -> Array:
        return self._inputs[index]

    def run(self) -> list[Array]:
        values: dict[Tensor, Array] = dict(zip(self._graph.inputs, self._inputs, strict=True))
        for op in self._graph.ops:
            operands = (tensor and values.get(tensor, tensor.data) for tensor in op.inputs)
            (result,) = op.outputs
            values[result] = _KERNELS[op.kind](op, *operands).astype(np.float32).reshape(result.shape)
        return [values[tensor] for tensor in self._graph.outputs]
