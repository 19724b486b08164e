"""One daemon with a tiny model of every kind, for the tests of the protocols, the client and the commands."""

import socket
import sys

import numpy as np
import pytest

from edged.board.cpu import this_cpu
from edged.client import RequestError
from edged.graph.form import Graph, Model, Signature, Tensor, constant
from edged.graph.schema import make_op
from tests.daemon import Daemon
from tests.models import COLOURS, colour_graph, colour_model, doubling_graph, save

ODD_LABELS = ("[bold red]stop[/] :smile:", "\x1b[2Jwiped\x07", "猫 {0} %s")
TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32")
LARGE = (1, 640, 640, 3)
# Only TFLite runs int16 and strings, and on 32 bits it exists only for Python 3.11.
HAS_TFLITE = not this_cpu().arm32 or sys.version_info < (3, 12)
needs_tflite = pytest.mark.skipif(not HAS_TFLITE, reason="there is no TFLite for this system")
READY = ["bare", "colours", "double", "free", "large", "odd", "scalar", "several"]
READY += ["types", "words"] if HAS_TFLITE else []
_UNSTACKED = "max_batch = 1"  # a shorter trial


def _one_op(kind, shape, *constants, dtype="float32", signature=None):
    x, y = (Tensor(name, shape, dtype, signature=signature) for name in "xy")
    return Graph((make_op(kind, (x, *constants), (y,)),), (x,), (y,))


def _several():
    """By default the sum and the difference of a and b; two more signatures negate or square x."""
    a, b, total, difference = (Tensor(f"inner/{name}:0", (1, 2), "float32") for name in "abst")
    ops = (make_op("ADD", (a, b), (total,)), make_op("SUB", (a, b), (difference,)))
    both = Graph(ops, (a, b), (total, difference))
    signatures = (
        Signature("serving_default", both, ("a", "b"), ("sum", "difference")),
        Signature("negate", _one_op("NEG", (1, 2)), ("x",), ("y",)),
        Signature("square", _one_op("SQUARE", (1, 2)), ("x",), ("y",)),
    )
    return Model(both, signatures)


def _types():
    """Gives back one input of each type."""
    inputs, outputs = ([Tensor(dtype + end, (2,), dtype) for dtype in TYPES] for end in ("", "_out"))
    shape = constant("shape", [2], "int32")
    ops = (make_op("RESHAPE", (x, shape), (y,)) for x, y in zip(inputs, outputs, strict=True))
    return Graph(tuple(ops), tuple(inputs), tuple(outputs))


def _write_models(folder):
    colour_model(folder / "colours.tflite")
    save(folder / "bare.tflite", colour_graph(), _UNSTACKED, COLOURS)
    save(folder / "odd.tflite", colour_graph(), f'normalize = "unit"\n{_UNSTACKED}', ODD_LABELS)
    save(folder / "double/3/model.tflite", doubling_graph(), 'scores = "logits"')
    save(folder / "several.tflite", _several(), _UNSTACKED)
    save(folder / "free.tflite", _one_op("NEG", (1, 1, 2), signature=(1, -1, 2)))
    save(folder / "scalar.tflite", _one_op("NEG", ()))
    save(folder / "large.tflite", _one_op("NEG", LARGE), f'normalize = "raw"\n{_UNSTACKED}')
    if HAS_TFLITE:
        save(folder / "types.tflite", _types())
        back = constant("back", [1, 0], "int32")
        save(folder / "words.tflite", _one_op("GATHER", (2,), back, dtype="string"))
    (folder / "broken.tflite").write_text("<!DOCTYPE html><html>Not Found</html>")


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """Each folder of tests that imports this gets a daemon of its own; the trials are shared."""
    home = tmp_path_factory.getbasetemp() / "served"
    if not home.exists():
        _write_models(home / "repository")
    with Daemon(home / "repository", "--cores", 2, home=home) as daemon:
        yield daemon


def refusal(call, *arguments, **options):
    """The status and the message of a call that must fail."""
    with pytest.raises(RequestError) as caught:
        call(*arguments, **options)
    return f"{caught.value.code}: {caught.value}"


def floats(values):
    return np.array(values, np.float32)


def closed_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"
