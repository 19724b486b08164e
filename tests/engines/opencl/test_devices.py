"""Options, and finding drivers and devices."""

import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from edged.engines.opencl import OpenclEngine, driver
from edged.errors import EngineUnavailableError, SettingsError
from tests.engines.opencl.support import python
from tests.support import missing_package

OCLGRIND = Path("/usr/lib/oclgrind")


@pytest.fixture
def oclgrind():
    return OCLGRIND if OCLGRIND.exists() else missing_package("oclgrind")


def devices_found(options, before="", after="", **environment):
    """The names of the devices, or the reason why there are none."""
    code = f"""
        import sys
        from pathlib import Path
        from edged.engines.opencl import OpenclEngine, driver
        from edged.errors import EngineUnavailableError
        from tests.engines.opencl.support import assert_right, small_convolution
        {before}
        engine = OpenclEngine({options!r})
        try:
            print([device.name for device in engine.devices()])
            {after}
        except EngineUnavailableError as error:
            print(error)
    """
    done = python(
        "-c", textwrap.dedent(code), OCL_ICD_FILENAMES=None, **{"OCL_ICD_VENDORS": None} | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"libary": "x"}, "engine_options.opencl.libary'; did you mean 'library'"),
        ({"fp16": "sometimes"}, "fp16 is 'sometimes'; expected true or false"),
        ({"device": True}, "device is 'True'; expected"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(SettingsError, match=message):
        OpenclEngine(options)


def test_a_device_is_chosen_by_index_or_by_part_of_its_name(engine, gpu):
    first = engine.devices()[0]
    assert gpu.device.driver_version in first.identity and first.lanes > 0
    for wanted in (0, "0", first.name, first.name[1:].swapcase()):
        assert OpenclEngine({"device": wanted}).devices()[0] == first
    for wanted in (99, "no such thing"):
        with pytest.raises(EngineUnavailableError, match="matches none of 0: "):
            OpenclEngine({"device": wanted}).devices()
    assert OpenclEngine({"fp16": True}).devices()[0].identity != first.identity


def test_a_cpu_is_used_only_on_request(engine):
    assert all(device.on_request for device in engine.devices() if "PoCL" in device.identity)


def test_beside_a_gpu_a_cpu_is_used_only_if_the_option_names_it(engine):
    as_gpu = "from edged.engines.opencl import gpu; gpu.is_cpu = lambda device: 'basic' not in device.name"
    devices = {"POCL_DEVICES": "pthread basic"}
    assert "pthread" not in (found := devices_found({}, as_gpu, **devices)) and "basic" in found
    assert "pthread" in devices_found({"device": "pthread"}, as_gpu, **devices)


def test_equal_devices_get_different_names(engine):
    assert "#2'" in devices_found({}, POCL_DEVICES="pthread pthread")


def test_no_driver(engine, tmp_path):
    assert "lists no working OpenCL driver" in devices_found({}, OCL_ICD_VENDORS=tmp_path)


def test_no_pyopencl():
    assert "pip install pyopencl" in devices_found({}, before="sys.modules['pyopencl'] = None")


def test_no_permission(tmp_path, monkeypatch):
    (tmp_path / "mali0").touch()
    monkeypatch.setattr(driver, "DEVICE_FILES", (tmp_path / "mali0",))
    assert driver.refused_access() is None
    monkeypatch.setattr("os.access", lambda path, mode: False)  # root may open anything
    assert "mali0; add the user to the group" in driver.refused_access()


def test_the_misspelt_vendor_folder_is_read_beside_the_right_one(engine, oclgrind, tmp_path):
    (tmp_path / "mali.icd").write_text(f"{oclgrind}/liboclgrind-rt-icd.so\n")
    found = devices_found({}, before=f"driver.MISSPELT_VENDORS = Path({str(tmp_path)!r})")
    assert "Oclgrind" in found and found.count(",") >= 1


@pytest.mark.parametrize("library", ["liboclgrind-rt-icd.so", "liboclgrind-rt.so"])
def test_a_named_library_runs_whether_or_not_it_works_through_the_loader(engine, oclgrind, library):
    found = devices_found(
        {"library": f"{oclgrind}/{library}"}, after="assert_right(engine, small_convolution())"
    )
    assert found == "['Oclgrind Simulator']\n"


@pytest.mark.parametrize(
    ("library", "message"),
    [("/none/libmali.so", "cannot be loaded"), ("libm.so.6", "is not an OpenCL driver")],
)
def test_a_wrong_library(library, message):
    assert message in devices_found({"library": library})


def test_a_second_library_in_one_process_is_refused(engine):
    with pytest.raises(EngineUnavailableError, match="only once"):
        OpenclEngine({"library": "libmali.so"}).devices()


@pytest.mark.parametrize(("given", "seen"), [(None, "panfrost"), ("v3d", "'v3d'")])
def test_rusticl_is_told_its_drivers_unless_the_user_has(given, seen):
    spy = "lambda ask=cl.get_platforms: print(repr(os.environ['RUSTICL_ENABLE'])) or ask()"
    before = f"import os, pyopencl as cl; cl.get_platforms = {spy}"
    assert seen in devices_found({}, before, RUSTICL_ENABLE=given).splitlines()[0]


@pytest.mark.parametrize(
    ("vendor", "kind", "local_memory", "expected"),
    [
        pytest.param(0x10DE, "GPU", "LOCAL", True, id="nvidia"),
        pytest.param(0x1002, "GPU", "GLOBAL", True, id="radeon-under-rusticl"),
        pytest.param(0x5143, "GPU", "LOCAL", False, id="adreno"),
        pytest.param(0x8086, "CPU", "GLOBAL", False, id="intel-cpu"),
    ],
)
def test_which_devices_get_a_desktops_costs(vendor, kind, local_memory, expected, gpu):
    import pyopencl as cl

    from edged.engines.opencl.gpu import is_desktop

    memory = getattr(cl.device_local_mem_type, local_memory)
    device = SimpleNamespace(vendor_id=vendor, type=getattr(cl.device_type, kind), local_mem_type=memory)
    assert is_desktop(device) == expected
