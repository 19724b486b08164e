"""Lets LiteRT's runners of one file hold a single copy of its packed weights, in XNNPACK's weight cache.

Only LiteRT's `CompiledModel` offers that cache. It is a file in memory that ends with its last runner, so
it can be neither stale nor left damaged. The bindings are called without their Python classes, whose imports
take as much memory as a small model's weights.
"""

import ctypes
import fcntl
import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import _pywrap_litert_compiled_model_wrapper as models
from ai_edge_litert import _pywrap_litert_environment_wrapper as environments
from ai_edge_litert import _pywrap_litert_tensor_buffer_wrapper as tensor_buffers

from edged.engines.contract import Runner
from edged.errors import InvalidArgumentError
from edged.graph.form import Array, Shape

_TYPES = (np.float32, np.int8, np.uint8)
# CompiledModel needs the outputs' shapes beforehand, and cannot reset state. None of these keeps any, or
# computes integers that could become a shape.
_OPERATORS = frozenset(
    """CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D MAX_POOL_2D MEAN
    SUM REDUCE_MAX ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE SQUARE SQRT RSQRT EXP POW NEG ABS RELU
    RELU6 LEAKY_RELU PRELU GELU HARD_SWISH LOGISTIC TANH SOFTMAX L2_NORMALIZATION RESHAPE SQUEEZE EXPAND_DIMS
    TRANSPOSE CONCATENATION PACK UNPACK SPLIT SPLIT_V SLICE STRIDED_SLICE GATHER PAD PADV2 RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE SPACE_TO_DEPTH QUANTIZE DEQUANTIZE""".split()
)
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 0x02
_ON_CPU, _LOG_ERRORS = 1, 3

_LITERT = ctypes.CDLL(None)  # the package loads libLiteRt.so for all to see
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Cache:
    def __init__(self) -> None:
        self.file = os.memfd_create("edged-weights", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        weakref.finalize(self, os.close, self.file)


_caches: weakref.WeakValueDictionary[object, _Cache] = weakref.WeakValueDictionary()
_lock = threading.Lock()


@cache
def _environment() -> Any:
    return environments.CreateEnvironment(min_logger_severity=_LOG_ERRORS)


class SharingRunner(Runner):
    """For the declared shapes. Other shapes get a runner from `private`, which shares nothing."""

    def __init__(self, model: Any, weights: _Cache, interpreter: Any, private: Callable[[], Runner]) -> None:
        self._model, self._weights, self._private = model, weights, private
        self._resized: Runner | None = None
        self._buffers = model.CreateInputBuffers(0), model.CreateOutputBuffers(0)
        self._inputs = _arrays(self._buffers[0], "inputs", model, interpreter)
        self._outputs = _arrays(self._buffers[1], "outputs", model, interpreter)

    def input(self, index: int) -> Array:
        return self._resized.input(index) if self._resized else self._inputs[index]

    def resize(self, shapes: Sequence[Shape]) -> None:
        if not self._resized:
            self._resized = self._private()
            del self._model, self._weights, self._buffers, self._inputs, self._outputs
        self._resized.resize(shapes)

    def run(self) -> list[Array]:
        if self._resized:
            return self._resized.run()
        try:
            self._model.RunByIndex(0, *self._buffers)
        except RuntimeError as error:
            raise InvalidArgumentError(f"the model failed on this input: {error}") from error
        return [output.copy() for output in self._outputs]


def _arrays(buffers: Sequence[Any], side: str, model: Any, interpreter: Any) -> list[Array]:
    """In the graph's order. Buffers come in that of the signature, which has its own names for tensors."""
    ports = interpreter.get_input_details() if side == "inputs" else interpreter.get_output_details()
    signatures = list(interpreter._get_full_signature_list().values())
    numbers = signatures[0][side] if signatures else {port["name"]: port["index"] for port in ports}
    names = model.GetSignatureByIndex(0)[side]
    by_number = {numbers[name]: buffer for name, buffer in zip(names, buffers, strict=True)}
    return [_memory(by_number[port["index"]], port) for port in ports]


def _memory(buffer: Any, port: Any) -> Array:
    """The Python API only copies into a buffer, so the C API is asked for its address."""
    shape, address = list(port["shape"]), ctypes.c_void_p()
    if list(tensor_buffers.GetTensorDetails(buffer)["shape"]) != shape:
        raise ValueError("the file declares another shape than it computes")
    handle = ctypes.c_void_p(_capsule_pointer(buffer, _capsule_name(buffer)))
    if _LITERT.LiteRtGetTensorBufferHostMemory(handle, ctypes.byref(address)) or not address.value:
        raise ValueError("the buffer is not in the host's memory")
    size = int(math.prod(shape)) * np.dtype(port["dtype"]).itemsize
    memory: Any = (ctypes.c_char * size).from_address(address.value)
    memory.owner = buffer, _environment()  # for as long as any array of it lives
    return np.frombuffer(memory, port["dtype"]).reshape(shape)


def suits(interpreter: Any) -> bool:
    ports = interpreter.get_input_details() + interpreter.get_output_details()
    kinds = {op["op_name"] for op in interpreter._get_ops_details()}
    is_plain = kinds <= _OPERATORS and all(port["dtype"] in _TYPES for port in ports)
    return is_plain and interpreter.num_subgraphs() == 1


def sharing_runner(path: Path, threads: int, interpreter: Any, private: Callable[[], Runner]) -> Runner:
    """`interpreter` only describes the file. It has no delegate, and so packs no weights."""
    status = path.stat()
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    # This API is young. Whatever goes wrong with it, the interpreter runs the model or says why it cannot.
    with _lock, suppress(AttributeError, TypeError, RuntimeError, ValueError, KeyError, InvalidArgumentError):
        interpreter.allocate_tensors()  # which works out the true shapes
        weights = _caches.get(key) or _Cache()
        model = models.CreateCompiledModelFromFile(
            _environment(),
            str(path),
            hardware_accel=_ON_CPU,
            cpu_num_threads=threads,
            xnnpack_weight_cache_path=f"/proc/self/fd/{weights.file}",
        )
        runner = SharingRunner(model, weights, interpreter, private)
        if key not in _caches:
            runner.run()
            # XNNPACK empties a cache that it fails to read, which would take the other runners' weights.
            fcntl.fcntl(weights.file, _F_ADD_SEALS, _F_SEAL_SHRINK)
            _caches[key] = weights
        return runner
    return private()
