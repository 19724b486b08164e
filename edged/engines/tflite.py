"""The `tflite` engine: Google's interpreter, from LiteRT or, on armv7l, from tflite-runtime."""

import importlib
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from edged.board.cpu import this_cpu
from edged.engines.contract import CPU, Device, Engine, Program, Runner
from edged.errors import EngineUnavailableError, InvalidArgumentError, ModelError
from edged.graph.form import Array, Model, Shape

_PACKAGE = "tflite_runtime" if this_cpu().arm32 else "ai_edge_litert"


@cache
def _library() -> Any:
    try:
        return importlib.import_module(f"{_PACKAGE}.interpreter")
    except ImportError as error:
        raise EngineUnavailableError(
            f"TFLite cannot be imported ({error}); install it with `pip install {_PACKAGE.replace('_', '-')}`"
        ) from error


class TfliteEngine(Engine):
    def devices(self) -> list[Device]:
        _library()
        return [Device(CPU, f"{_PACKAGE} {importlib.import_module(_PACKAGE).__version__} on {this_cpu()}")]

    def load(self, program: Program, device: str = CPU, threads: int = 1) -> Runner:
        source: dict[str, Any]
        if program.path is None:
            from edged.graph.writer import write_model  # the schema bindings are slow to import

            source = {"model_content": write_model(Model(program.graph))}
        else:
            source = {"model_path": str(program.path)}
        try:
            return TfliteRunner(source, threads)
        except (RuntimeError, ValueError) as error:
            raise ModelError(_explain(str(error))) from error


class TfliteRunner(Runner):
    def __init__(self, source: dict[str, Any], threads: int) -> None:
        try:
            self._open(source, threads, "AUTO")
        except RuntimeError as error:
            if "xnnpack" not in str(error).lower():
                raise
            self._open(source, threads, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
            self.note = "runs without XNNPACK, which failed to prepare this model"
        self._inputs = [details["index"] for details in self._interpreter.get_input_details()]
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]

    def _open(self, source: dict[str, Any], threads: int, resolver: str) -> None:
        self._interpreter = _library().Interpreter(
            **source, num_threads=threads, experimental_op_resolver_type=_library().OpResolverType[resolver]
        )
        self._interpreter.allocate_tensors()

    def input(self, index: int) -> Array:
        memory: Array = self._interpreter.tensor(self._inputs[index])()
        return memory

    def write(self, index: int, values: Array) -> None:
        self._interpreter.set_tensor(self._inputs[index], values)

    def run(self) -> list[Array]:
        self._interpreter.reset_all_variables()
        try:
            self._interpreter.invoke()
        except RuntimeError as error:  # such as an index out of range
            raise InvalidArgumentError(f"the model failed on this input: {error}") from error
        return [self._interpreter.get_tensor(index) for index in self._outputs]

    def resize(self, shapes: Sequence[Shape]) -> None:
        try:
            for index, shape in zip(self._inputs, shapes, strict=True):
                self._interpreter.resize_tensor_input(index, shape)
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise InvalidArgumentError(f"the model does not run on the shapes {shapes}: {error}") from error


def _explain(message: str) -> str:
    """The interpreter's complaint about a model, as what the model needs."""
    if "edgetpu-custom-op" in message:
        return (
            "the model is compiled for an Edge TPU (operator edgetpu-custom-op) and needs that device and "
            "libedgetpu; for a CPU, use the file from before edgetpu_compiler"
        )
    if flex := re.search(r"\((Flex\w*)", message):
        return (
            f"the model uses TensorFlow's own operator {flex[1]}, which needs the Flex delegate; "
            "convert it again with only TFLITE_BUILTINS"
        )
    if custom := re.search(r"unresolved custom op: (\S+?)\.\s", message):
        return (
            f"the model uses the custom operator {custom[1]}, which needs its author's own library; "
            "export the model without it"
        )
    return f"TFLite cannot load the model: {' '.join(message.split())}"
