"""Mends the clock of Debian 13's grpcio on armhf, which otherwise aborts on its first call.

That build has a 64-bit time_t, yet still reads the time with the 32-bit system call. PyPI's wheels are
no way out, as they crash on Cortex-A9. So this process, and no file, gets the other call's number.
"""

import mmap
import os
import sys
from functools import cache
from pathlib import Path

# Thumb code in gpr_now: add r2, sp, #8; movw r0, #NUMBER; add r3, pc
_CLOCK_GETTIME = bytes.fromhex("02aa 40f20710 7b44")  # 263
_CLOCK_GETTIME64 = bytes.fromhex("02aa 40f29310 7b44")  # 403, since Linux 5.1
_MAP_FIXED = 0x10


@cache
def mend_grpc_clock() -> None:
    """Call before making a channel or a server. It leaves every other build of grpcio alone."""
    if sys.maxsize > 2**32:
        return
    import ctypes

    from grpc._cython import cygrpc  # type: ignore[import-not-found, unused-ignore]

    library = Path(cygrpc.__file__).read_bytes()
    if b"__localtime64" not in library or library.count(_CLOCK_GETTIME) != 1:
        return
    start = library.index(_CLOCK_GETTIME) // mmap.PAGESIZE * mmap.PAGESIZE
    pages = library[start : start + 2 * mmap.PAGESIZE]
    # A handle from dlopen points at the library's load address.
    address = ctypes.c_size_t.from_address(ctypes.CDLL(cygrpc.__file__)._handle).value + start
    if ctypes.string_at(address, len(pages)) != pages:
        return

    # Mapped from a file, so that no page is ever both writable and executable.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_size_t
    with os.fdopen(os.memfd_create("grpc-clock"), "wb", buffering=0) as file:
        file.write(pages.replace(_CLOCK_GETTIME, _CLOCK_GETTIME64))
        protection, flags = mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE | _MAP_FIXED
        if libc.mmap(ctypes.c_size_t(address), len(pages), protection, flags, file.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), "cannot mend the clock of this system's grpcio")
