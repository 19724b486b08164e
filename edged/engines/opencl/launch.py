"""A kernel with its arguments set once, and the cheapest way to enqueue it."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import pyopencl as cl

_FLUSH_EVERY = 24  # Mali starts nothing before a flush


class LaunchError(Exception):
    """The device would not start a kernel."""

    def __init__(self, code: int) -> None:
        names: Any = cl.status_code
        super().__init__(f"clEnqueueNDRangeKernel failed: {names.to_string(code, 'error %d')}")


@cache
def _enqueue() -> Any:
    """The function that pyopencl is linked to, looked up in the linker's order.

    pyopencl asks for an event with every launch, which on an H100 costs 1.5 µs on the host and 2 µs
    between kernels: a fifth of a small network's time.
    """
    everything, extension = ctypes.PyDLL(None), ctypes.PyDLL(cl._cl.__file__)
    return getattr(everything, "clEnqueueNDRangeKernel", None) or extension.clEnqueueNDRangeKernel


class Launch:
    def __init__(
        self, queue: cl.CommandQueue, program: cl.Program, arguments: Sequence[Any], groups: int, threads: int
    ) -> None:
        self._kernel = cl.Kernel(program, "run")
        self._kept = queue, program, arguments  # a kernel does not keep its buffers alive
        for index, argument in enumerate(arguments):
            self._kernel.set_arg(index, argument)
        if (
            self._kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, queue.device)
            < threads
        ):
            raise LaunchError(cl.status_code.INVALID_WORK_GROUP_SIZE)
        self.threads = threads
        self._sizes = (groups * threads,), (threads,)
        handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(self._kernel.int_ptr)
        sizes = ((ctypes.c_size_t * 1)(*size) for size in self._sizes)
        self.call = (*handles, 1, None, *sizes, 0, None, None)

    def with_event(self) -> cl.Event:
        return cl.enqueue_nd_range_kernel(self._kept[0], self._kernel, *self._sizes)


def enqueue(queue: cl.CommandQueue, launches: Sequence[Launch]) -> None:
    function = _enqueue()
    for start in range(0, len(launches), _FLUSH_EVERY):
        if start:
            queue.flush()
        for launch in launches[start : start + _FLUSH_EVERY]:
            if code := function(*launch.call):
                raise LaunchError(code)
