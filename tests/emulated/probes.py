"""What the tests here run on a board. They only observe; the tests judge."""

import ctypes
import importlib
import importlib.metadata
import mmap
import pkgutil
import struct
import sys
import tempfile
import time
import tomllib
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import edged
from benchmarks.harness.processes import Command, running
from edged.board.cpu import this_cpu
from edged.client import Client, RequestError
from edged.engines.registry import open_engine
from edged.protos import v1
from tests.support import ROOT

_PATIENCE = 1500  # seconds
# The optional libraries, which the roots lack, and the only modules that may need them.
_EXTRAS = {
    "ai_edge_litert": "edged.engines.tflite_sharing",
    "pyopencl": "edged.engines.opencl.",
    "tensorflow": "edged.convert.",
}


def warnings_after_opening_tflite():
    import numpy as np

    with warnings.catch_warnings(record=True) as caught:
        open_engine("tflite").devices()
        np.finfo(np.float32)
    return [str(each.message) for each in caught]


def cpu():
    return this_cpu()


def count_down(start):
    """The CPU time, in nanoseconds, of a loop of two instructions."""
    code = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(struct.pack("<3I", 0xE2500001, 0x1AFFFFFD, 0xE12FFF1E))  # subs r0, #1; bne back; bx lr
    loop = ctypes.CFUNCTYPE(None, ctypes.c_uint)(ctypes.addressof(ctypes.c_char.from_buffer(code)))
    before = time.process_time_ns()
    loop(start)
    return time.process_time_ns() - before


def import_failures():
    """Why each module of edged that cannot be imported fails."""
    failures = {}
    for module in pkgutil.walk_packages(edged.__path__, "edged.", onerror=lambda _: None):
        try:
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
        except Exception as error:
            if not module.name.startswith(_EXTRAS.get(getattr(error, "name", None), ())):
                failures[module.name] = repr(error)
    return failures


def unmet_requirements():
    """The dependencies that pip would try to build or replace, given what the system has."""
    from packaging.requirements import Requirement

    installed = {
        each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()
    }
    wanted = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    return [
        str(each)
        for each in wanted
        if (each.marker is None or each.marker.evaluate())
        and (each.name not in installed or installed[each.name] not in each.specifier)
    ]


@dataclass(frozen=True)
class Visit:
    """What a daemon did, by model."""

    classes: dict  # for those that were ready
    engines: dict  # the engines in use
    reasons: dict  # why one was not ready
    log: str
    exit_status: int


def visit(picture, *arguments, server=None):
    """Start `edged serve` with these arguments, have each model classify the picture, and stop it."""
    with tempfile.TemporaryDirectory() as scratch, Client(server) as client:
        log = Path(scratch, "log")
        command = Command([sys.executable, "-m", "edged", "serve", *arguments], {"EDGED_CACHE_DIR": scratch})
        try:
            with running(command, log) as daemon:
                models = _loaded(daemon, client)
                ready = [model for model in models if model.state == v1.ModelStatus.READY]
                classes = {model.name: _classes(client, model, picture) for model in ready}
        finally:
            print(log.read_text())  # for pytest to show if the test fails
        engines = {model.name: {each.engine for each in model.engines if each.lanes} for model in ready}
        reasons = {model.name: model.reason for model in models if model not in ready}
        return Visit(classes, engines, reasons, log.read_text(), daemon.returncode)


def _classes(client, model, picture):
    """A detector's boxes have a class and a score too."""
    ask = client.detect if "detect" in map(str.lower, model.tasks) else client.classify
    return ask(picture, model=model.name, timeout=_PATIENCE)


def _loaded(daemon, client):
    """The models once none is loading; none if the daemon has stopped."""
    give_up = time.monotonic() + _PATIENCE
    while daemon.poll() is None:
        assert time.monotonic() < give_up, "the models are still loading"
        with suppress(RequestError):
            models = client.models(timeout=_PATIENCE)
            if models and all(model.state != v1.ModelStatus.LOADING for model in models):
                return models
        time.sleep(0.5)
    return []
