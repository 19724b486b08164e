"""The OpenCL C of one layer: its shapes and its tile as build constants, then the kernel's files."""

from collections.abc import Mapping
from functools import cache
from importlib import resources

from edged.engines.opencl.elementwise import literal
from edged.engines.opencl.layers import Layer
from edged.engines.opencl.tiles import Tile
from edged.graph.form import Tensor

_C_TYPES = {"float32": "float", "float16": "half", "uint8": "uchar", "int8": "char"}


@cache
def kernel_file(name: str) -> str:
    return (resources.files("edged.engines.opencl") / "kernels" / f"{name}.cl").read_text("utf-8")


def source_of(layer: Layer, tile: Tile, types: Mapping[Tensor, str], half: bool) -> str:
    """`types` says how each tensor is stored, and `half` whether products are taken in float16."""
    window, operand = layer.window, layer.operand
    constants: dict[str, object] = {
        "HALF": int(half),
        "BATCH": layer.source_shape[0],
        "Y_PITCH": layer.pitch or layer.result_shape[3],
        "Y_OFFSET": layer.offset,
        "Y_QUANTISED": int(layer.result.dtype != "float32"),
        "R_PIXELS": operand.pixels if operand else 0,
        "R_EVERY": operand.every if operand else 1,
        "WINDOW": window.gathers,
        "SKIPS_PADDING": int(window.skips_padding),
        "MULTIPLIER": window.multiplier,
        "FINISH": "; ".join(layer.finish),
        "PLANES": layer.planes,
        "HIDDEN": layer.hidden,
        **layer.constants,
        **{name.upper(): value for name, value in tile._asdict().items()},
    }
    for names, pair in (
        ("IH IW", layer.source_shape[1:3]),
        ("OH OW", layer.result_shape[1:3]),
        ("KH KW", window.size),
        ("SH SW", window.stride),
        ("DH DW", window.dilation),
        ("TOP LEFT", window.start),
    ):
        constants.update(zip(names.split(), pair, strict=True))
    for letter, tensor, channels in (
        ("X", layer.source, layer.source_shape[3]),
        ("R", layer.reads[-1], operand.channels if operand else 1),
        ("Y", layer.result, layer.result_shape[3]),
    ):
        encoding = tensor.quantization
        constants[f"{letter}_TYPE"] = _C_TYPES[types[tensor]]
        constants[f"{letter}_CHANNELS"] = channels
        constants[f"{letter}_SCALE"] = literal(encoding.scale if encoding else 1)
        constants[f"{letter}_ZERO"] = literal(encoding.zero_point if encoding else 0)
    lines = [f"#define {name} {value}\n" for name, value in constants.items()]
    return "".join((*lines, kernel_file("common"), kernel_file(layer.kernel)))
