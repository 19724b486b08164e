"""The `tflite` engine: Google's interpreter, from LiteRT or, on armv7l, from tflite-runtime."""

import importlib
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from edged.board.cpu import this_cpu
from edged.engines.contract import CPU, Device, Engine, Program, Runner
from edged.engines.delegates import EDGE_TPU_OPERATOR, INSTALL_EDGE_TPU, Delegate, delegates
from edged.errors import EngineUnavailableError, InvalidArgumentError, ModelError
from edged.graph.form import Array, Model, Shape

_PACKAGE = "tflite_runtime" if this_cpu().arm32 else "ai_edge_litert"


@cache
def _library() -> Any:
    try:
        importlib.import_module(_PACKAGE)
        if _PACKAGE == "tflite_runtime" and not np.__version__.startswith("1."):  # it fails only at a load
            raise EngineUnavailableError(
                f"tflite-runtime was built for NumPy 1, and this is NumPy {np.__version__}; "
                "run `pip uninstall numpy` to return to Debian 12's, or `pip install 'numpy<2'`"
            )
        return importlib.import_module(f"{_PACKAGE}.interpreter")
    except ImportError as error:
        remedy = f"install it with `pip install {_PACKAGE.replace('_', '-')}`"
        if _PACKAGE == "tflite_runtime" and sys.version_info[:2] > (3, 11):
            remedy = "on 32-bit ARM it exists only for Python 3.11, so use the cpu engine"
        raise EngineUnavailableError(f"TFLite cannot be imported ({error}); {remedy}") from error


class TfliteEngine(Engine):
    def __init__(self, options: Mapping[str, object] | None = None) -> None:
        super().__init__(options)
        # A subclass has a table of its own, whose keys mean other things.
        own = self.options if type(self) is TfliteEngine else {}
        self._delegates = {delegate.name: delegate for delegate in delegates(own)}

    def devices(self) -> list[Device]:
        _library()
        identity = f"{_PACKAGE} {importlib.import_module(_PACKAGE).__version__} on {this_cpu()}"
        delegated = (delegate.device(identity) for delegate in self._delegates.values())
        return [Device(CPU, identity), *filter(None, delegated)]

    def load(self, program: Program, device: str = CPU, threads: int = 1) -> Runner:
        delegate = None if device == CPU else self._delegates[device]
        if delegate:
            delegate.check(program)
        source: dict[str, Any]
        if program.path is None:
            from edged.graph.writer import write_model  # the schema bindings are slow to import

            source = {"model_content": write_model(Model(program.graph))}
        else:
            source = {"model_path": str(program.path)}
        try:
            return DelegatedRunner(source, delegate) if delegate else TfliteRunner(source, threads)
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

    def _open(self, source: dict[str, Any], threads: int, resolver: str) -> None:
        self._interpreter = _library().Interpreter(
            **source, num_threads=threads, experimental_op_resolver_type=_library().OpResolverType[resolver]
        )
        self._interpreter.allocate_tensors()
        self._inputs = [details["index"] for details in self._interpreter.get_input_details()]
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]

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


class DelegatedRunner(TfliteRunner):
    is_exact = False  # a delegate does not say in what precision it computes

    def __init__(self, source: dict[str, Any], delegate: Delegate) -> None:
        source = source | {"experimental_delegates": [delegate.open(_library().load_delegate)]}
        self._open(source, 1, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
        self._kinds = [op["op_name"] for op in self._interpreter._get_ops_details()]
        if "DELEGATE" not in self._kinds:  # it would be one more CPU lane, in disguise
            raise ModelError(f"{delegate.library} takes none of the model's operators")

    def run(self) -> list[Array]:
        try:
            return super().run()
        except InvalidArgumentError as error:
            node = re.search(r"Node number (\d+)", str(error))
            if node and self._kinds[int(node[1]) :][:1] != ["DELEGATE"]:
                raise
            # No fault of the input. This ends the worker, and the next one opens the device afresh.
            raise RuntimeError(f"the delegate failed: {error.__cause__}") from None

    def close(self) -> None:
        self._interpreter = None  # which lets go of the device


def _explain(message: str) -> str:
    """The interpreter's complaint about a model, as what the model needs."""
    if EDGE_TPU_OPERATOR in message:
        return (
            f"the model is compiled for an Edge TPU (operator {EDGE_TPU_OPERATOR}) and needs that device and "
            f"libedgetpu ({INSTALL_EDGE_TPU}); for a CPU, use the file from before edgetpu_compiler"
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
