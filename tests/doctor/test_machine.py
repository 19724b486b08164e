"""Boards as their files describe them."""

import os

import pytest

from edged.board.cpu import Cpu
from edged.doctor import machine
from edged.doctor.findings import from_error
from edged.settings.daemon import Settings
from edged.settings.values import Size
from tests.board.test_sensors import RASPBERRY_PI, ROCKCHIP, ZYNQ, write_tree


@pytest.fixture
def examine(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGED_SYSFS", str(tmp_path))
    monkeypatch.setenv("EDGED_CACHE_DIR", str(tmp_path / "cache"))

    def findings(files=None, **settings):
        found = machine.machine(Settings(**settings), write_tree(tmp_path, files or {}))
        return {finding.subject.removeprefix(str(tmp_path)): finding for finding in found}

    return findings


def test_a_weak_power_supply(examine):
    found = examine(RASPBERRY_PI)
    assert "firmware_throttle (cpu-thermal 83 °C, 600 of 1500 MHz)" in found["throttling"].detail
    assert "power supply" in found["throttling"].fix
    assert found["power"].status == found["throttling"].status == "warning"


def test_heat(examine):
    found = examine(ROCKCHIP)
    assert ("heat sink" in found["throttling"].fix, "power" in found) == (True, False)


def test_a_zynq(examine, monkeypatch):
    monkeypatch.setattr(machine, "this_cpu", lambda: Cpu("arm", frozenset({"neon", "vfpv3"})))
    found = examine(ZYNQ)
    assert "python3-grpcio" in found["vfpv4"].fix
    assert (found["throttling"].status, "xadc 53 °C" in found["throttling"].detail) == ("absent", True)


@pytest.mark.parametrize(("memory", "status"), [("512M", "ok"), ("20M", "problem"), ("9000G", "warning")])
def test_the_memory_budget(examine, memory, status):
    assert examine(memory=Size.parse(memory), cores=2)["memory"].status == status


def test_a_cache_that_cannot_be_written(examine):
    assert examine()["cache"].status == "ok"
    assert "EDGED_CACHE_DIR" in examine({"cache": "a file"})["cache"].fix


def test_the_misspelt_vendor_folder_until_it_is_mended(examine):
    assert "sudo cp" in examine({"etc/OpenCL/venders/mali.icd": "libmali.so"})["opencl drivers"].fix
    assert "opencl drivers" not in examine({"etc/OpenCL/vendors/mali.icd": "libmali.so"})


def test_devices_that_this_user_may_not_open(examine, monkeypatch):
    coral = {"idVendor": "1a6e", "idProduct": "089a", "busnum": 2, "devnum": 13}
    files = {f"sys/bus/usb/devices/2-1/{name}": value for name, value in coral.items()}
    files |= dict.fromkeys(("dev/mali0", "dev/apex_0", "dev/bus/usb/002/013"), "")
    assert examine(files)["/dev/mali0"].status == "ok"
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root, as CI is, may open anything
    found = examine()
    for file in ("/dev/mali0", "/dev/apex_0", "/dev/bus/usb/002/013"):
        assert (found[file].status, "sudo usermod -aG" in found[file].fix) == ("warning", True)


def test_the_remedy_is_told_from_the_cause():
    finding = from_error("cpu", "absent", "it cannot be loaded (a.so: no; b.so: no); install it (a; b)")
    assert (finding.detail, finding.fix) == ("it cannot be loaded (a.so: no; b.so: no)", "install it (a; b)")
    assert from_error("cpu", "absent", "it died (a; b)").fix == ""
