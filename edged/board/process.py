"""What Linux and its C library let a process do about its own life and memory."""

import ctypes
import mmap
import signal
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = 1, -1, -3, -8


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent goes, which works even if it hangs."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def tame_malloc() -> None:
    """Keep memory flat: one arena for all threads, and large blocks back to the system when freed.

    Blocks up to a few MiB, such as a decoded frame, stay on the heap, where reuse costs no page faults.
    """
    _LIBC.mallopt(_M_ARENA_MAX, 1)
    _LIBC.mallopt(_M_MXFAST, 0)
    _LIBC.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
    _LIBC.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def release_memory(mapped: Path | None = None) -> None:
    """Give back freed memory, and the pages read from a mapped file; those return if they are used again."""
    _LIBC.malloc_trim(0)
    if mapped is None:
        return
    inode, name = str(mapped.stat().st_ino), str(mapped.readlink() if mapped.is_symlink() else mapped)
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, permissions, _, _, *file = line.split(maxsplit=5)
        if file == [inode, name] and "w" not in permissions:
            start, end = (int(address, 16) for address in span.split("-"))
            _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def resident_memory() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def seconds_preempted() -> float:
    """How long this thread has waited for a core; 0 on a kernel that does not count it."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except FileNotFoundError:
        return 0.0
