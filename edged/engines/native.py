"""Tells one build of a native library from another, where it has no call that gives its version."""

import ctypes
import os
from pathlib import Path


def build_of(function: object) -> str:
    """The name, size and date of the file that a ctypes function was loaded from."""
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's path
    ctypes.CDLL(None).dladdr(function, found)
    path = Path(os.fsdecode(found[0] or b"")).resolve()
    status = path.stat()
    return f"{path.name} ({status.st_size} bytes, dated {status.st_mtime:.0f})"
