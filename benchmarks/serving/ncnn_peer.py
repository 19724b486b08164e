"""A graph's convolutional part as an ncnn network of the same layers."""

import importlib
from collections import Counter
from collections.abc import Callable

import numpy as np

from edged.engines.prepared import simplify
from edged.engines.reference import evaluate
from edged.graph.edit import operands, producers, prune
from edged.graph.form import Graph, Op, Tensor
from edged.graph.passes.constants import as_float
from edged.graph.passes.fuse import edges, fold_padding, fuse_activations

Layer = tuple[str, list[Tensor], dict[int, object]]  # its type, inputs and numbered parameters

_ACTIVATIONS: dict[str, dict[int, object]] = {
    "NONE": {},
    "RELU": {9: 1},
    "RELU6": {9: 3, -23310: "2,0.0,6.0"},
}


def load(graph: Graph, threads: int = 1) -> Callable[[], None]:
    """One float32 run, with ncnn's default options. Timing it needs no weights."""
    ncnn = importlib.import_module("ncnn")
    text, outputs, _ = convert(graph)
    network = ncnn.Net()
    network.opt.num_threads, network.opt.use_vulkan_compute = threads, False
    if network.load_param_mem(text) or network.load_model(ncnn.DataReaderFromEmpty()):
        raise ValueError("ncnn refuses the network")
    _, height, width, channels = graph.inputs[0].shape
    pixels = np.zeros((channels, height, width), np.float32)

    def run() -> None:
        with network.create_extractor() as extractor:
            extractor.input("in", ncnn.Mat(pixels))
            if any(extractor.extract(name)[0] for name in outputs):
                raise ValueError("ncnn fails to run the network")

    return run


def convert(graph: Graph, as_int8: bool = False) -> tuple[str, list[str], bytes]:
    """A .param file, the names of its outputs, and its .bin file. It ends where a head reshapes its maps."""
    graph = fold_padding(fuse_activations(simplify(graph)))
    made_by, reached, layers = producers(graph), set(graph.inputs), {}
    for op in graph.ops:
        if (layer := _layer(op, made_by)) and reached.issuperset(layer[1]):
            layers[op] = layer
            reached.update(op.outputs)
    ends = [
        t
        for t in (*graph.outputs, *(t for op in graph.ops if op not in layers for t in op.inputs))
        if t in reached
    ]
    kept = prune(
        Graph(tuple(Op("", tuple(layer[1]), op.outputs) for op, layer in layers.items()), (), tuple(ends))
    )
    chosen = [(op.outputs[0], layers[made_by[op.outputs[0]]]) for op in kept.ops]
    uses = Counter((*ends, *(t for _, layer in chosen for t in layer[1])))
    lines: list[str] = []
    blobs: dict[Tensor, list[str]] = {}

    def write(kind: str, inputs: list[str], outputs: list[str], parameters: dict[int, object]) -> None:
        settings = (f"{key}={value}" for key, value in parameters.items())
        lines.append(
            " ".join((f"{kind} layer{len(lines)} {len(inputs)} {len(outputs)}", *inputs, *outputs, *settings))
        )

    count, weights = 0, bytearray()
    for result, (kind, inputs, parameters) in [(graph.inputs[0], ("Input", [], {})), *chosen]:
        name = f"blob{len(lines)}" if lines else "in"
        if kind.startswith(("Convolution", "InnerProduct")):
            is_int8 = as_int8 and kind == "Convolution"
            parameters = parameters | {8: 2} if is_int8 else parameters
            weights += _weights(made_by[result], is_int8)
        write(kind, [blobs[t].pop() for t in inputs], [name], parameters)
        blobs[result], count = [name], count + 1
        if uses[result] > 1:  # a blob has one reader
            blobs[result], count = [f"{name}_{use}" for use in range(uses[result])], count + uses[result]
            write("Split", [name], blobs[result], {})
    text = "\n".join(("7767517", f"{len(lines)} {count}", *lines, ""))
    return text, [blobs[t].pop() for t in ends], bytes(weights)


def _weights(op: Op, as_int8: bool) -> bytes:
    """A flag for float32, the weights and the bias. Given scales after them, ncnn quantises as it loads."""
    source, *constants = operands(op)
    weights, *bias = (np.asarray((as_float(t, evaluate) if t.quantization else t).data) for t in constants)
    order = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2)}.get(op.kind)
    parts = [
        np.zeros(1),
        weights.transpose(order) if order else weights,
        *(bias or [np.zeros(op.outputs[0].shape[-1])]),
    ]
    if as_int8 and (encoding := source.quantization):
        largest = encoding.scale * max(127 - encoding.zero_point, encoding.zero_point + 128)
        parts += [127 / np.abs(weights).max((1, 2, 3)).clip(1e-9), np.array([127 / largest])]
    return b"".join(part.astype("<f4").tobytes() for part in parts)


def _layer(op: Op, made_by: dict[Tensor, Op]) -> Layer | None:
    inputs, result = operands(op), op.outputs[0]
    source, activation = inputs[0], op.options.get("fused_activation_function", "NONE")
    if op.kind == "FULLY_CONNECTED":
        return "InnerProduct", [source], {0: result.shape[-1], 1: 1, 2: inputs[1].size}
    if op.kind == "MEAN" or (op.kind == "AVERAGE_POOL_2D" and result.shape[1:3] == (1, 1)):
        return "Pooling", [source], {0: 1, 4: 1}
    if op.kind == "RESHAPE" and result.size == source.shape[-1]:
        return "Flatten", [source], {}
    if len(result.shape) != 4:
        return None
    if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"):
        (top, bottom), (left, right) = edges(op)
        down, across = op.options["stride_h"], op.options["stride_w"]
        if op.kind == "MAX_POOL_2D":
            window = {1: op.options["filter_width"], 11: op.options["filter_height"], 2: across, 12: down}
            return "Pooling", [source], {0: 0, **window, 3: left, 13: top, 14: right, 15: bottom, 5: 1}
        weights, filters = inputs[1], result.shape[3]
        window = {
            1: weights.shape[2],
            11: weights.shape[1],
            3: across,
            13: down,
            4: left,
            14: top,
            15: right,
            16: bottom,
        }
        given = {0: filters, 5: 1, 6: weights.size, **window, **_ACTIVATIONS[activation]}
        if op.kind == "CONV_2D":
            return "Convolution", [source], given
        return "ConvolutionDepthWise", [source], given | {7: filters}
    if (
        op.kind == "MUL"
        and (gate := made_by.get(inputs[1]))
        and (gate.kind, *gate.inputs) == ("LOGISTIC", source)
    ):
        return "Swish", [source], {}
    if op.kind == "STRIDED_SLICE" and result.shape[:3] == source.shape[:3]:
        start = 0 if op.options["begin_mask"] & 8 else int(np.asarray(inputs[1].data)[3])
        return "Crop", [source], {-23309: f"1,{start}", -23310: f"1,{start + result.shape[3]}", -23311: "1,0"}
    if op.kind == "RESIZE_NEAREST_NEIGHBOR":
        return "Interp", [source], {0: 1, 3: result.shape[1], 4: result.shape[2]}
    # The RELU after a ResNet's sums is left out, in ncnn's favour.
    plain: dict[str, Layer] = {
        "ADD": ("BinaryOp", inputs, {0: 0}),
        "CONCATENATION": ("Concat", inputs, {0: 0}),
        "LOGISTIC": ("Sigmoid", inputs, {}),
        "QUANTIZE": ("Noop", inputs, {}),
    }
    return plain.get(op.kind)
