"""What the tests here run on a board. They only observe; the tests judge."""

import ctypes
import mmap
import struct
import time

from edged.board.cpu import this_cpu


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
