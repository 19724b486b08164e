"""What Linux and its C library let a process do about its own life and memory."""

import ctypes
import mmap
import os
import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = 1, -1, -3, -8
_SMAPS = Path("/proc/self/smaps")
_READ_ONLY = r"(?m)^(\w+-\w+) r-.. \w+ \S+ (\d+) +(/.*)"
_OWN_PAGES = r"(?m)^(\w+-\w+) .*\n(?:\w+:.*\n)*?Anonymous: +(\d+).*\n(?:\w+:.*\n)*?Swap: +(\d+)"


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
    if mapped:
        own = mapped.stat().st_ino, str(mapped.readlink() if mapped.is_symlink() else mapped)
        _release_pages(span for span, file in _read_only_mappings().items() if file == own)


def release_libraries() -> None:
    """Give back the pages of shared libraries. Most were needed only to start, and the rest return on use.

    The loader writes to one part of each before it protects it, and that must stay. qemu and gVisor do not
    show which it is, so a library where none shows is left alone.
    """
    changed, libraries = _changed_mappings(), set()
    for inode, name in {file for span, file in _read_only_mappings().items() if changed.get(span)}:
        # This waits for a thread that is still mapping the library, and keeps any from unmapping it.
        with suppress(OSError):
            ctypes.CDLL(name, os.RTLD_NOLOAD)
            libraries.add((inode, name))
    changed, mappings = _changed_mappings(), _read_only_mappings()
    _release_pages(
        span for span, file in mappings.items() if file in libraries and changed.get(span) is False
    )


def _read_only_mappings() -> dict[str, tuple[int, str]]:
    """The inode and path behind each span of addresses."""
    text = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return {span: (int(inode), name) for span, inode, name in re.findall(_READ_ONLY, text)}


def _changed_mappings() -> dict[str, bool]:
    """Whether each span has pages of its own, in memory or in swap. Some kernels are built without smaps."""
    text = _SMAPS.read_text(errors="surrogateescape") if _SMAPS.exists() else ""
    return {span: any(map(int, sizes)) for span, *sizes in re.findall(_OWN_PAGES, text)}


def _release_pages(spans: Iterable[str]) -> None:
    for span in spans:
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
