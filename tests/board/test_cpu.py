import platform
import struct
import subprocess
import sys

from edged.board.cpu import from_hwcap, this_cpu

# half thumb fastmult vfp edsp neon vfpv3 tls vfpd32; Cortex-A15 adds vfpv4 idiva idivt lpae
CORTEX_A9 = sum(1 << bit for bit in (1, 2, 4, 6, 7, 12, 13, 15, 19))
CORTEX_A15 = CORTEX_A9 | sum(1 << bit for bit in (16, 17, 18, 20))


def test_neon_is_told_from_vfpv4():
    old, new = from_hwcap("arm", CORTEX_A9), from_hwcap("arm", CORTEX_A15)
    assert (old.arm32, old.neon, old.vfpv4) == (True, True, False)
    assert (new.arm32, new.neon, new.vfpv4) == (True, True, True)
    assert str(old) == "arm neon vfpv3"


def test_the_bits_mean_other_things_on_other_architectures():
    assert str(from_hwcap("aarch64", 0b11 | 1 << 16 | 1 << 20)) == "aarch64 asimddp neon"
    assert not from_hwcap("aarch64", 0b11).arm32
    assert str(from_hwcap("riscv64", CORTEX_A15)) == "riscv64"


def test_this_cpu_describes_the_userland():
    cpu = this_cpu()
    assert cpu.arm32 == (platform.machine().startswith(("arm", "aarch")) and struct.calcsize("P") == 4)
    assert cpu.features & {"neon", "ssse3"}


def test_the_front_process_can_ask_without_numpy():
    code = "import sys, edged.board.cpu as cpu; cpu.this_cpu(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
