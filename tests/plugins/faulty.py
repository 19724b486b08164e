"""The engine `faulty`: `tflite`, but going wrong on demand. `steady` is a second one, with its own options.

A request asks for a fault with a row made by `marked`. The engine's options ask for one throughout:

    on_load, on_run  a fault's name in lower case, or a table of them by the name of a model's first input
                     or first output
    seconds          added to every run, whatever its rows, so that stacking pays
    row_seconds      added for every row, and shared among the threads
    devices          in place of the CPU, a table of simulated devices by name: each may have its own
                     `row_seconds`, `lanes` and `on_request`
    folder           the file `journal` there gets a line of JSON as each load or run begins; while a file
                     `healed` is there, `on_load` and `on_run` are ignored; a file `driver` there is
                     part of the devices' identity
"""

import ctypes
import enum
import json
import os
import resource
import signal
import threading
import time
from pathlib import Path

import numpy as np

from edged.engines.contract import CPU, Device, Runner
from edged.engines.tflite import TfliteEngine
from edged.errors import InvalidArgumentError, ModelError


class Fault(enum.IntEnum):
    SLEEP = -7001  # for as many seconds as the row's tag
    BLOCK = -7002  # until the file `gate(folder, tag)` appears
    SEGFAULT = -7003
    ILLEGAL = -7004  # instruction
    HANG = -7005  # this thread
    FREEZE = -7006  # every thread, by hanging with the GIL held
    RAISE = -7007  # an exception that nothing expects
    REJECT = -7008  # the input
    REFUSE = -7009  # the model
    CHATTER = -7010  # on stderr, as native libraries do
    WRONG = -7011
    NAN = -7012
    SLOW = -7013
    STALL = -7014  # with more than one thread, as a pool that spins does on a busy machine
    NO_MEMORY = -7015
    MUTE_REFUSAL = -7016  # as TFLite's, when it cannot allocate its tensors


def marked(fault=None, tag=0, width=4):
    """One row, which the journal knows by its tag."""
    return np.array([[fault or 0, tag, *range(2, width)]], np.float32)


def gate(folder, tag):
    return Path(folder, f"gate-{tag:g}")


def journal(folder):
    text = path.read_text() if (path := Path(folder, "journal")).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class FaultyEngine(TfliteEngine):
    held = 0  # runners that are not closed

    def devices(self):
        driver = Path(self.options.get("folder", ""), "driver")
        identity = driver.read_text() if driver.exists() else ""
        return [
            Device(name, identity, own.get("lanes", int(name != CPU)), own.get("on_request", False))
            for name, own in self.options.get("devices", {CPU: {}}).items()
        ]

    def load(self, program, device=CPU, threads=1):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self.record(event="load", threads=threads, held=self.held)
        if self.is_ill:
            self.commit(self._configured("on_load", program))
        runner = super().load(program)
        own = dict(self.options) | self.options.get("devices", {}).get(device, {})
        self.held += 1
        return FaultyRunner(self, runner, self._configured("on_run", program), own, device, threads)

    @property
    def is_ill(self):
        return not ("folder" in self.options and Path(self.options["folder"], "healed").exists())

    def record(self, **entry):
        if "folder" in self.options:
            with Path(self.options["folder"], "journal").open("a") as file:
                file.write(json.dumps(entry | {"pid": os.getpid()}) + "\n")

    def commit(self, fault, tag=0):
        match fault:
            case Fault.SLEEP:
                time.sleep(tag)
            case Fault.SLOW:
                time.sleep(0.1)
            case Fault.BLOCK:
                while not gate(self.options["folder"], tag).exists():
                    time.sleep(0.005)
            case Fault.SEGFAULT:
                signal.raise_signal(signal.SIGSEGV)
            case Fault.ILLEGAL:
                signal.raise_signal(signal.SIGILL)
            case Fault.HANG:
                threading.Event().wait()
            case Fault.FREEZE:
                ctypes.PyDLL(None).pause()
            case Fault.RAISE:
                raise RuntimeError("the engine is confused")
            case Fault.REJECT:
                raise InvalidArgumentError("the engine rejects this input")
            case Fault.REFUSE:
                raise ModelError("the engine refuses")
            case Fault.NO_MEMORY:
                raise MemoryError
            case Fault.MUTE_REFUSAL:
                raise ModelError("TFLite cannot load the model: ") from RuntimeError("")
            case Fault.CHATTER:
                os.write(2, f"chatter {tag:g}\n".encode())

    def _configured(self, option, program):
        name = self.options.get(option)
        if isinstance(name, dict):
            name = name.get(program.graph.inputs[0].name) or name.get(program.graph.outputs[0].name)
        return Fault[name.upper()] if name else None


class FaultyRunner(Runner):
    def __init__(self, engine, runner, fault, options, device, threads):
        self._engine, self._runner, self._options = engine, runner, options
        self._device, self._threads = device, threads
        self._fault = (Fault.SLOW if threads > 1 else None) if fault == Fault.STALL else fault

    def input(self, index):
        return self._runner.input(index)

    def write(self, index, values):
        self._runner.write(index, values)

    def resize(self, shapes):
        self._runner.resize(shapes)

    def close(self):
        self._engine.held -= 1

    def run(self):
        marks = self._rows()[:, :2].tolist()
        self._engine.record(
            event="run", tags=[tag for _, tag in marks], device=self._device, threads=self._threads
        )
        if self._fault and self._engine.is_ill:
            marks.append((self._fault, 0))
        try:
            for fault, tag in marks:
                self._engine.commit(fault, tag)
            shared = self._options.get("row_seconds", 0) * len(self.input(0)) / self._threads
            time.sleep(self._options.get("seconds", 0) + shared)
            outputs, faults = self._runner.run(), {fault for fault, _ in marks}
        finally:
            self._rows()[...] = 0  # or a stack that is only part filled would repeat old marks
        if Fault.NAN in faults:
            return [np.full_like(output, np.nan) for output in outputs]
        return [output + 1 for output in outputs] if Fault.WRONG in faults else outputs

    def _rows(self):
        """The first input, if it is of the kind that `marked` makes."""
        rows = self.input(0)
        can_be_marked = rows.dtype == np.float32 and rows.ndim == 2 and rows.shape[1] > 1
        return rows if can_be_marked else np.empty((0, 2))
