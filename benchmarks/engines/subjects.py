"""Any model file with inputs to run it on, and whether an engine gives LiteRT's answer to them."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import IMAGES
from edged.engines.contract import CPU, Engine, Program, Runner, run
from edged.engines.opening import open_model
from edged.engines.reference.results import dequantize
from edged.engines.tflite import TfliteEngine, TfliteRunner
from edged.graph.agreement import FLOAT_TOLERANCE, ROUNDED_TOLERANCE, relative_error
from edged.graph.form import Array, Graph, Shape, Tensor
from edged.graph.formats import ONNX, TFLITE
from edged.graph.passes.trunk import trunk

PHOTO = IMAGES / "scenes/pets.jpg"
# For free sizes that are declared as 1: a picture's side, and a sound's length.
_SIDE, _LENGTH = 128, 1280


@dataclass(frozen=True)
class Subject:
    program: Program
    inputs: list[Array]

    @property
    def takes_pictures(self) -> bool:
        return is_picture(self.inputs[0].shape)

    def load(self, engine: Engine, device: str = CPU, threads: int = 1) -> Runner:
        runner = engine.load(self.program, device, threads)
        shapes = [values.shape for values in self.inputs]
        if shapes != [tensor.shape for tensor in self.program.graph.inputs]:
            runner.resize(shapes)
        return runner


def find_models(places: Sequence[Path], suffixes: Sequence[str] = (TFLITE,)) -> list[Path]:
    inside = (sorted(path for path in place.rglob("*") if path.suffix in suffixes) for place in places)
    return [path for place, paths in zip(places, inside, strict=True) for path in paths or [place]]


def subject(path: Path) -> Subject:
    program = Program(partial(_graph, path), None if path.suffix == ONNX else path)
    return Subject(program, list(map(_input, program.graph.inputs)))


def _graph(path: Path) -> Graph:
    return open_model(path).graph


def is_picture(shape: Shape) -> bool:
    return len(shape) == 4 and 3 in shape[1::2] and shape[0] == 1 and shape[2] > 8


def _input(tensor: Tensor) -> Array:
    """A photo if it takes one, as a detector's time depends on what it sees; else seeded noise."""
    rng, free = np.random.default_rng(0), _SIDE if len(tensor.shape) == 4 else _LENGTH
    axes = enumerate(zip(tensor.shape, tensor.signature or tensor.shape, strict=True))
    shape = tuple(free if axis and (size, stated) == (1, -1) else size for axis, (size, stated) in axes)
    if tensor.dtype == "string":
        return np.full(shape, b"text", object)
    if tensor.dtype not in ("float32", "uint8", "int8"):
        return rng.integers(0, 2, shape).astype(tensor.dtype)
    pixels = rng.integers(0, 256, shape)
    if is_picture(shape) and PHOTO.exists():
        height, width = shape[1:3] if shape[3] == 3 else shape[2:]
        with Image.open(PHOTO) as photo:
            pixels = np.asarray(photo.convert("RGB").resize((width, height)), int)[None]
        pixels = pixels if shape[3] == 3 else pixels.transpose(0, 3, 1, 2)
    stored = {"float32": pixels / 255, "uint8": pixels, "int8": pixels - 128}[tensor.dtype]
    return np.array(stored, tensor.dtype, order="C")


def onnx_runtime(path: Path, inputs: Sequence[Array], threads: int = 1) -> Callable[[], object]:
    """One run on ONNX Runtime, with its default optimisations, which are all of them."""
    import onnxruntime  # boards lack it

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    return partial(
        session.run, None, dict(zip((port.name for port in session.get_inputs()), inputs, strict=True))
    )


def numpy_share(engine: Engine, model: Subject, device: str, runs: int = 5) -> float | None:
    """Of the engine's time, by its own profile. The first run, which pays for page faults, is left out."""
    shares = [
        sum(layer.seconds for layer in layers if layer.in_numpy) / sum(layer.seconds for layer in layers)
        for layers in islice(engine.profile(model.program, model.inputs, device), 1, 1 + runs)
        if layers
    ]
    return statistics.median(shares) if shares else None


class _PlainRunner(TfliteRunner):
    def _open(self, source: dict[str, Any], threads: int, resolver: str) -> None:
        super()._open(source, threads, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


class _PlainKernels(TfliteEngine):
    """LiteRT's other set of kernels."""

    def load(self, program: Program, device: str = CPU, threads: int = 1) -> Runner:
        return _PlainRunner(program, threads)


def difference(model: Subject, engine: Engine, device: str, found: list[Array], expected: list[Array]) -> str:
    """How the engine's answer differs from LiteRT's, or nothing if it is the same.

    A float model must agree to 1e-4, and one with 8-bit tensors to 0.2, or within twice the distance between
    LiteRT's own two sets of kernels. A model that chooses among its results is compared before it does.
    """
    if [(each.dtype, each.shape) for each in found] != [(each.dtype, each.shape) for each in expected]:
        return "its outputs have other types or shapes than LiteRT's"
    graph = model.program.graph
    limit = ROUNDED_TOLERANCE if any(t.quantization for t in graph.tensors()) else FLOAT_TOLERANCE

    def answer(engine: Engine, device: str = CPU) -> list[Array]:
        with closing(model.load(engine, device)) as runner:
            return run(runner, model.inputs)

    def distance(outputs: list[Array]) -> float:
        return relative_error(*(list(map(dequantize, each, graph.outputs)) for each in (outputs, expected)))

    if distance(found) > limit and (cut := trunk(graph)):
        graph, model = cut, Subject(Program(lambda: graph), model.inputs)
        found, expected = answer(engine, device), answer(TfliteEngine())
    error = distance(found)
    if error <= limit or error <= 2 * distance(answer(_PlainKernels())) < np.inf:
        return ""
    return f"its answer differs from LiteRT's by {error:.2g} of its norm"
