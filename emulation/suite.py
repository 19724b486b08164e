"""Says which of the project's tests run on which emulated board, and runs them."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from emulation import roots, user
from emulation.host import CHECKOUT

_PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout=1800")

# qemu-user reports the host's memory modulo 4 GiB.
_NOT_UNDER_QEMU = "--deselect=tests/board/test_resources.py::test_this_machine"
_SHORT_ON_BOARD = ("tests/board", "tests/engines/test_cpu.py")
# Only what can differ on ARM. A daemon takes a minute to start there, so few tests that need one are here.
_ALL_ON_BOARD = (
    *_SHORT_ON_BOARD,
    # Sizes and offsets in 32 bits
    "tests/graph/test_reader.py",
    "tests/graph/test_sparse.py",
    "tests/graph/test_writer.py",
    "tests/serving/test_wire.py",
    # Debian's NumPy, whose default integer has 32 bits there
    "tests/engines/test_reference.py",
    "tests/graph/test_suppression.py",
    "tests/vision/test_families.py",
    "tests/vision/test_motion.py",
    # Debian's Pillow
    "tests/vision/test_arrival.py",
    "tests/vision/test_decode.py",
    "tests/vision/test_formats.py",
    "tests/vision/test_raw.py",
    "tests/vision/test_resize.py",
    # Debian's protobuf, grpcio and aiohttp, and memory that is shared through system calls
    "tests/api/test_edged_v1.py",
    "tests/api/test_http_v1.py",
    "tests/api/test_local.py",
    "tests/api/test_parsing.py",
)
_SHORT_FROM_HOST = ("tests/emulated/test_roots.py", "-k", "not armel")
_ALL_FROM_HOST = ("tests/emulated",)


def run_tests(debians: Sequence[int], short: bool) -> bool:
    """Whether all passed. Every stage runs, even after one has failed."""
    summary, passed, start = [], True, time.monotonic()
    for stage, status in _stages(debians, short):
        summary.append(f"{stage}: {'FAILED' if status else 'passed'} in {time.monotonic() - start:.0f} s")
        passed, start = passed and not status, time.monotonic()
    print(*summary, sep="\n")
    return passed


def _stages(debians: Sequence[int], short: bool) -> Iterator[tuple[str, int]]:
    for debian in debians:
        tests = _SHORT_ON_BOARD if short else _ALL_ON_BOARD
        command = ["python3", *_PYTEST, "-p", "emulation.selection", _NOT_UNDER_QEMU, *tests]
        yield f"on Debian {debian} armhf", user.run(roots.root(debian), command).returncode
    if not short and 12 in debians:
        command = ["python3", *_PYTEST, "-p", "emulation.selection", *_SHORT_ON_BOARD]
        yield "on Debian 12 arm64", user.run(roots.root(12, architecture="arm64"), command).returncode
    command = [sys.executable, *_PYTEST, *(_SHORT_FROM_HOST if short else _ALL_FROM_HOST)]
    variables = os.environ | {"TEST_ARMV7": ",".join(map(str, debians))}
    yield "from the host", subprocess.run(command, cwd=CHECKOUT, env=variables).returncode
