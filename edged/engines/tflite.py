"""The `tflite` engine: Google's interpreter, from LiteRT or from tflite-runtime."""

import importlib
import re
import resource
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from edged.board.cpu import this_cpu
from edged.engines.contract import CPU, Device, Engine, Program, Runner
from edged.engines.delegates import (
    EDGE_TPU_OPERATOR,
    INSTALL_EDGE_TPU,
    Delegate,
    delegates,
    has_edge_tpu_library,
)
from edged.errors import EngineUnavailableError, InvalidArgumentError, ModelError
from edged.graph.form import Array, Graph, Model, Shape
from edged.sockets import HAS_MEMFD


def _package() -> str:
    """libedgetpu needs the TensorFlow version that it was built for, which comes as a tflite_runtime."""
    if this_cpu().arm32 or (find_spec("tflite_runtime") and has_edge_tpu_library()):
        return "tflite_runtime"
    return "ai_edge_litert"


_PACKAGE = _package()
_FIRST_TO_SHARE = (2, 5)  # the version of LiteRT; in older ones, CompiledModel may hold the GIL while it runs
_WORTH_SHARING = 3 << 20  # bytes of a file; CompiledModel itself takes about that much memory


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
        try:
            if delegate:
                return DelegatedRunner(program, delegate)
            if shared := _sharing_weights(program, threads):
                return shared
            runner = TfliteRunner(program, threads)
            return _with_resources_exposed(program, threads) or runner if runner.has_resources() else runner
        except (RuntimeError, ValueError) as error:
            raise ModelError(_explain(str(error)) + _other_engine(program)) from error

    def passes(self, device: str) -> Sequence[Callable[[Graph], Graph]]:
        from edged.graph.passes.winograd import in_bands

        return [in_bands] if device == CPU else []


def _sharing_weights(program: Program, threads: int) -> Runner | None:
    library, path, read = _library(), program.path, program.read
    if _PACKAGE != "ai_edge_litert" or not HAS_MEMFD or not path or path.stat().st_size < _WORTH_SHARING:
        return None
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        return None  # the cache is a file in memory, and XNNPACK aborts if it cannot write all of it
    version = re.findall(r"\d+", importlib.import_module(_PACKAGE).__version__)
    if tuple(map(int, version)) < _FIRST_TO_SHARE:
        return None
    try:
        from edged.engines.tflite_sharing import sharing_runner, suits
    except ImportError:  # a later version may rename its bindings
        return None

    resolver = library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    described = library.Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
    if not suits(described):
        return None
    return sharing_runner(path, threads, described, lambda: TfliteRunner(Program(read, path), threads))


def _other_engine(program: Program) -> str:
    """The 32-bit wheel lacks MediaPipe's operator and newer versions of others, which edged has itself."""
    from edged.engines.prepared import simplify
    from edged.engines.reference import check
    from edged.engines.stateful import as_function

    try:
        graph, _ = as_function(program.graph)
        check(graph)
        simplify(graph)
    except ModelError:
        return ""
    return ". The cpu engine runs it as it is"


def _source(program: Program) -> dict[str, Any]:
    if program.path is not None:
        return {"model_path": str(program.path)}
    from edged.graph.writer import write_model  # the schema bindings are slow to import

    return {"model_content": write_model(Model(program.graph))}


def _with_resources_exposed(program: Program, threads: int) -> Runner | None:
    """The interpreter can neither reset resource variables nor hand them out, so it gets a graph without."""
    from edged.engines.stateful import StatefulRunner
    from edged.graph.passes.state import expose_resources

    graph, first = expose_resources(program.graph)
    if not first or any(op.opaque for op in graph.ops):
        return None
    return StatefulRunner(TfliteRunner(Program(lambda: graph), threads), first, len(program.graph.inputs))


class TfliteRunner(Runner):
    _resumed: Sequence[Array] = ()

    def __init__(self, program: Program, threads: int) -> None:
        self._read, source = program.read, _source(program)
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
        inputs = self._interpreter.get_input_details()
        try:
            self._interpreter.allocate_tensors()
        except RuntimeError as error:
            # Free sizes are declared as 1, which may be too small; `resize` will bring others.
            is_free = any(-1 in details["shape_signature"] for details in inputs)
            if not is_free or re.search("xnnpack|custom op|flex", str(error), re.IGNORECASE):
                raise
        self._inputs = [details["index"] for details in inputs]
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]

    def input(self, index: int) -> Array:
        memory: Array = self._interpreter.tensor(self._inputs[index])()
        return memory

    def write(self, index: int, values: Array) -> None:
        self._interpreter.set_tensor(self._inputs[index], values)

    def run(self) -> list[Array]:
        self._interpreter.reset_all_variables()
        if resumed := self._resumed:
            self._resumed = ()
            for index, values in zip(self._variables, resumed, strict=True):
                self._interpreter.set_tensor(index, values)
        try:
            self._interpreter.invoke()
        except RuntimeError as error:  # such as an index out of range
            raise InvalidArgumentError(f"the model failed on this input: {error}") from error
        return [self._interpreter.get_tensor(index) for index in self._outputs]

    def has_resources(self) -> bool:
        return any(op["op_name"] == "ASSIGN_VARIABLE" for op in self._interpreter._get_ops_details())

    @cached_property
    def _variables(self) -> list[int]:
        """The interpreter's numbers for the variable tensors. It does not say which they are."""
        from edged.graph.passes.state import variable_tensors

        graph = self._read()
        stored = (op for op in self._interpreter._get_ops_details() if op["op_name"] != "DENSIFY")
        numbers = {
            tensor: int(number)
            for op, details in zip(graph.ops, stored, strict=False)
            for tensor, number in zip(op.inputs, details["inputs"], strict=True)
        }
        return [] if self.has_resources() else [numbers[t] for t in variable_tensors(graph) if t in numbers]

    def state(self) -> bytes | None:
        return b"".join(self._interpreter.get_tensor(index).tobytes() for index in self._variables) or None

    def resume(self, state: bytes) -> None:
        from edged.engines.stateful import unpack

        self._resumed = unpack(state, list(map(self._interpreter.get_tensor, self._variables)))

    def resize(self, shapes: Sequence[Shape]) -> None:
        try:
            for index, shape in zip(self._inputs, shapes, strict=True):
                self._interpreter.resize_tensor_input(index, shape)
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise InvalidArgumentError(f"the model does not run on the shapes {shapes}: {error}") from error


class DelegatedRunner(TfliteRunner):
    is_exact = False  # a delegate does not say in what precision it computes

    def __init__(self, program: Program, delegate: Delegate) -> None:
        self._read = program.read
        source = _source(program) | {"experimental_delegates": [delegate.open(_library().load_delegate)]}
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

    def state(self) -> bytes | None:
        return None  # the delegate may hold it in memory of its own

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
    # It repeats itself for every tensor at fault.
    return f"TFLite cannot load the model: {textwrap.shorten(message, 300).rstrip('.')}"
