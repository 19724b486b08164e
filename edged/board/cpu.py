"""What this CPU can do, as the kernel tells each process. /proc/cpuinfo would describe an emulator's host."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_AT_HWCAP = 16

# The bits of AT_HWCAP that decide which kernels run, from Linux's asm/hwcap.h for each architecture.
_HWCAP_BITS = {
    "arm": {"neon": 12, "vfpv3": 13, "vfpv4": 16, "idiva": 17, "asimdhp": 23, "asimddp": 24, "i8mm": 27},
    "aarch64": {"neon": 1, "asimdhp": 10, "asimddp": 20, "sve": 22},
}
# On x86 AT_HWCAP stops at SSE2, so these come from /proc/cpuinfo.
_X86_FLAGS = frozenset("ssse3 sse4_1 avx f16c fma avx2 avx512f avx512bw avx512_vnni avx_vnni".split())


@dataclass(frozen=True)
class Cpu:
    architecture: str  # of the userland, whatever the kernel's: "arm", "aarch64", "x86_64"
    features: frozenset[str]

    @property
    def arm32(self) -> bool:
        """A 32-bit ARM userland. `uname` cannot tell: Raspberry Pi OS runs one on a 64-bit kernel."""
        return self.architecture == "arm"

    @property
    def neon(self) -> bool:
        return "neon" in self.features

    @property
    def vfpv4(self) -> bool:
        """Fused multiply-add on 32-bit ARM. Cortex-A9 has NEON without it, and PyPI's wheels assume it."""
        return "vfpv4" in self.features

    def __str__(self) -> str:
        return " ".join([self.architecture, *sorted(self.features)])


def from_hwcap(architecture: str, hwcap: int) -> Cpu:
    bits = _HWCAP_BITS.get(architecture, {})
    return Cpu(architecture, frozenset(name for name, bit in bits.items() if hwcap >> bit & 1))


@cache
def this_cpu() -> Cpu:
    architecture = sys.implementation._multiarch.partition("-")[0]  # "arm-linux-gnueabihf"
    if architecture == "x86_64":
        return Cpu(architecture, _X86_FLAGS.intersection(Path("/proc/cpuinfo").read_text().split()))
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return from_hwcap(architecture, getauxval(_AT_HWCAP))
