"""The engine's options and devices. What needs pyopencl is imported only after `driver` has found it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from edged.engines.contract import CPU, Device, Engine, LayerTime, Program, Runner
from edged.engines.opencl import driver
from edged.errors import EngineUnavailableError
from edged.settings.plain import build

if TYPE_CHECKING:
    from edged.engines.opencl.gpu import Gpu
    from edged.engines.opencl.tuner import Tuning
    from edged.graph.form import Array, Graph

_lock = threading.Lock()
_open_devices: dict[str, Gpu] = {}


@dataclass(frozen=True)
class Options:
    device: str = ""  # an index, or part of a name
    library: str = ""
    fp16: bool = False


class OpenclEngine(Engine):
    def __init__(self, options: Mapping[str, object] | None = None) -> None:
        super().__init__(options)
        self._options = build(Options, self.options, "engine_options.opencl.")

    def devices(self) -> list[Device]:
        found = self._selected()
        from edged.engines.opencl.gpu import identity, is_cpu

        precision = ", fp16" if self._options.fp16 else ""
        # On a GPU, a second runner uploads and launches while the first one computes.
        return [
            Device(
                name,
                identity(device) + precision,
                lanes=1 if is_cpu(device) else 2,
                on_request=is_cpu(device),
            )
            for name, device in found.items()
        ]

    def load(self, program: Program, device: str = CPU, threads: int = 1) -> Runner:
        """Without a `device`, on the first of `devices`."""
        return self._load(program, device, None)

    def profile(
        self, program: Program, inputs: Sequence[Array], device: str = CPU, threads: int = 1
    ) -> Iterator[list[LayerTime]]:
        """Kernels by the device's own clock, without the time to launch them or to copy tensors."""
        from edged.engines.reference.engine import layer_times

        times: list[LayerTime] = []
        runner = self._load(program, device, times)
        if (shapes := [values.shape for values in inputs]) != [t.shape for t in program.graph.inputs]:
            runner.resize(shapes)
        return layer_times(runner, inputs, times)

    def _load(self, program: Program, device: str, times: list[LayerTime] | None) -> Runner:
        gpu = self.open(device)
        from edged.engines.opencl.choices import Choices
        from edged.engines.opencl.planning import plan_job
        from edged.engines.opencl.runner import OpenclRunner
        from edged.engines.prepared import load_prepared

        def build(graph: Graph) -> Runner:
            job = plan_job(graph, gpu, self._options.fp16)
            return OpenclRunner(gpu, job, Choices(gpu.hardware, gpu.store, job.half), times)

        return load_prepared(program, build)

    def tune(
        self, program: Program, device: str, seconds: float, progress: Callable[[int, int], None]
    ) -> Tuning:
        """Search for faster kernels for about `seconds`, and keep them for every later `load`.

        `progress` is told how much is done and how much there is in all. Compiles in spawned processes.
        """
        gpu = self.open(device)
        from edged.engines import reference
        from edged.engines.opencl.planning import plan_job
        from edged.engines.opencl.tuner import tune
        from edged.engines.prepared import simplify
        from edged.engines.stateful import as_function

        graph = as_function(program.graph)[0]
        reference.check(graph)
        job = plan_job(simplify(graph), gpu, self._options.fp16)
        return tune(gpu, job, seconds, progress, partial(OpenclEngine(dict(self.options)).open, device))

    def open(self, name: str = CPU) -> Gpu:
        """The device of this name, opened once in a process so that its runners share their weights."""
        found = self._selected()
        import pyopencl as cl

        from edged.engines.opencl.gpu import Gpu
        from edged.engines.opencl.prebuild import prebuild

        name = next(iter(found)) if name == CPU else name
        if name not in found:
            raise EngineUnavailableError(f"there is no OpenCL device {name!r}; there are {_listing(found)}")
        with _lock:
            if name not in _open_devices:
                try:
                    _open_devices[name] = Gpu(found[name], partial(prebuild, self._options.library, name))
                except cl.Error as error:
                    raise EngineUnavailableError(
                        driver.refused_access()
                        or f"the OpenCL device {name!r} cannot be opened ({error}); "
                        "check that its kernel driver matches the library, "
                        "and that no other program has taken its memory"
                    ) from error
            return _open_devices[name]

    def _selected(self) -> dict[str, Any]:
        found = _named(driver.find_devices(self._options.library))
        wanted = self._options.device
        if not wanted:
            from edged.engines.opencl.gpu import is_cpu

            # Beside a GPU, a device that is the CPU would only take the cores that feed it.
            return {name: device for name, device in found.items() if not is_cpu(device)} or found
        if wanted.isdecimal():
            names = [name for index, name in enumerate(found) if index == int(wanted)]
        else:
            names = (
                [wanted] if wanted in found else [name for name in found if wanted.lower() in name.lower()]
            )
        if not names:
            raise EngineUnavailableError(
                f"the opencl engine's `device` is {wanted!r}, which matches none of {_listing(found)}; "
                "set it to one of those indices or to part of a name"
            )
        return {name: found[name] for name in names}


def _named(devices: list[Any]) -> dict[str, Any]:
    """Real GPUs first, the largest at the front. The second of two alike is "NAME #2"."""
    from edged.engines.opencl.gpu import is_cpu

    named, seen = {}, Counter([CPU])
    for device in sorted(
        devices, key=lambda d: (is_cpu(d), bool(d.host_unified_memory), -d.max_compute_units)
    ):
        name = " ".join(device.name.split())
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = device
    return named


def _listing(devices: Mapping[str, Any]) -> str:
    return ", ".join(f"{index}: {name!r}" for index, name in enumerate(devices))
