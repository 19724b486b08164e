"""The GPU benchmark's peer: a graph in PyTorch on cuDNN, replayed as one CUDA graph from pinned memory."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from edged.graph.form import Array, Graph, Op, Tensor
from edged.graph.passes.fuse import edges, fold_padding, window

# By name, so that type checking needs no PyTorch.
torch, functional = import_module("torch"), import_module("torch.nn.functional")

_ACTIVATIONS = {"NONE": lambda x: x, "RELU": torch.relu_, "RELU6": lambda x: x.clamp_(0, 6)}
_LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def describe() -> str:
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"


def load(graph: Graph, image: Array, precision: str, layout: str) -> Callable[[], Array]:
    """A function that runs the graph on `image`. In host memory, input and output are always float32."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
    dtype = torch.float16 if precision == "float16" else torch.float32
    forward = network(graph, _LAYOUTS[layout], dtype)
    source = (
        torch.from_numpy(image).permute(0, 3, 1, 2).contiguous(memory_format=_LAYOUTS[layout]).pin_memory()
    )
    result = torch.empty(graph.outputs[0].shape).pin_memory()

    def enqueue() -> None:
        result.copy_(forward(source.to("cuda", non_blocking=True).to(dtype)).float(), non_blocking=True)

    enqueue()  # cuDNN tries its algorithms, which it cannot do while being captured
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        enqueue()

    def run(_keep: object = enqueue) -> Array:
        captured.replay()
        torch.cuda.synchronize()
        return np.asarray(result.numpy())

    return run


def network(graph: Graph, layout: Any, dtype: Any) -> Callable[[Any], Any]:
    graph = fold_padding(graph)
    weights: dict[Tensor | None, Any] = {}
    for op in graph.ops:
        for tensor in op.inputs:
            if tensor and tensor.data is not None and tensor.dtype == "float32":
                values = torch.tensor(tensor.data, dtype=dtype, device="cuda")
                if values.ndim == 4:
                    order = (0, 3, 1, 2) if op.kind == "CONV_2D" else (3, 0, 1, 2)
                    values = values.permute(order).contiguous(memory_format=layout)
                weights[tensor] = values

    def forward(image: Any) -> Any:
        values: dict[Tensor | None, Any] = {**weights, graph.inputs[0]: image}
        pads: dict[Tensor | None, Any] = {op.outputs[0]: op for op in graph.ops if op.kind == "PAD"}
        for op in graph.ops:
            if op.kind == "AVERAGE_POOL_2D" and (pad := pads.get(op.inputs[0])):  # one operator in PyTorch
                side = int(pad.inputs[1].data[1, 0])
                result = functional.avg_pool2d(
                    values[pad.inputs[0]], window(op), op.options["stride_h"], side
                )
            elif op.kind == "PAD":
                continue
            else:
                result = _apply(op, *(values[tensor] for tensor in op.inputs if tensor in values))
            values[op.outputs[0]] = _ACTIVATIONS[op.options.get("fused_activation_function", "NONE")](result)
        return values[graph.outputs[0]]

    return forward


def _apply(op: Op, x: Any, *others: Any) -> Any:
    match op.kind:
        case "ADD":
            return reduce(torch.add, others, x)
        case "CONCATENATION":
            return torch.cat((x, *others), 1)
        case "MEAN":
            return x.mean((2, 3))
        case "FULLY_CONNECTED":
            return functional.linear(x, *others)
    (top, bottom), (left, right) = edges(op)
    stride = op.options["stride_h"], op.options["stride_w"]
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    if op.kind == "MAX_POOL_2D":
        return functional.max_pool2d(x, window(op), stride, (top, left))
    groups = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": x.shape[1]}[op.kind]
    return functional.conv2d(x, *others, stride, (top, left), groups=groups)
