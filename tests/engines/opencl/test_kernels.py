"""Every kernel with tiles and forms that this device would not choose, on each driver that can check them."""

import importlib.util
import sys
from pathlib import Path

import pytest

from edged.engines.opencl import OpenclEngine
from tests.engines.opencl import every_kernel
from tests.engines.opencl.support import EXHAUSTIVE, Net, assert_right, forcing, python
from tests.support import missing_package, program

SEEDS = 10 if EXHAUSTIVE else 1
EVERY_KERNEL = ("-m", "tests.engines.opencl.every_kernel")


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("check", every_kernel.CHECKS)
def test_any_tile_gives_the_same_answer(engine, check, seed):
    engine.open()
    check(engine, seed)


@pytest.mark.timeout(1800)
def test_no_race_or_stray_access_on_a_small_opencl_1_2_device(engine):
    limits = ("--max-wgsize", "64", "--local-mem-size", "32768", "--data-races")
    done = python(
        *EVERY_KERNEL, str(SEEDS), command=(program("oclgrind", "oclgrind"), *limits, sys.executable)
    )
    assert done.stderr == ""  # Oclgrind reports here, and exits with 0 all the same
    assert "OpenCL 1.2 (Oclgrind" in done.stdout and " 64 32768\nall right" in done.stdout


def test_debians_own_pyopencl(engine, tmp_path):
    if python("-c", "import pyopencl", command=("/usr/bin/python3",)).returncode:
        missing_package("python3-pyopencl")
    for name in ("flatbuffers", "platformdirs", "tflite"):
        (tmp_path / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    # A system user's home is often no place to write, which that version does not expect.
    done = python(
        *EVERY_KERNEL, "1", command=("/usr/bin/python3",), PYTHONPATH=tmp_path, XDG_CACHE_HOME="/proc/none"
    )
    assert "all right" in done.stdout, done.stderr


@pytest.mark.parametrize("form", [0, 1, 2])
def test_fp16_stays_close(gpu, form, monkeypatch):
    if not gpu.has_half and "NVIDIA" not in gpu.device.vendor:  # which has it, but does not say so
        pytest.skip("needs a device with cl_khr_fp16, such as Mali")
    monkeypatch.setattr(gpu, "has_half", True)
    net = Net(2, 9, 9, 3)
    x = net.block(net.max_pool(net.convolve(net.x, 8, 3, activation="HARD_SWISH"), 2, 2), 24, 8)
    program, engine = net.program(x, net.mean(x)), OpenclEngine({"fp16": True})
    assert engine.load(program).note == "computes in fp16"
    with forcing(form, form):
        assert_right(engine, program, tolerance=5e-3)
        with pytest.raises(AssertionError, match="off by"):
            assert_right(engine, program, tolerance=1e-5)
