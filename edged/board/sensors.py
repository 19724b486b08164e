"""The board's health as Linux reports it. A sensor that is missing or unreadable is left out."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_PROC = Path("/proc")
_ABSOLUTE_ZERO = -273.15  # the kernel marks an invalid reading with a temperature below it

# The low bits of a Raspberry Pi's get_throttled are the present state.
_UNDERVOLTAGE_BIT = 0
_THROTTLING_BITS = {"firmware_frequency_cap": 1, "firmware_throttle": 2, "firmware_soft_limit": 3}

# Cooling devices that lower a clock, unlike a fan: cpufreq-cpu0, devfreq-ffa30000.gpu, thermal-cpufreq-0.
_LOWERS_A_CLOCK = re.compile("(thermal-)?(cpu|dev)freq-")


@dataclass(frozen=True)
class Clock:
    """In hertz, for one group of cores that change speed together."""

    current: int
    maximum: int


@dataclass(frozen=True)
class Sensors:
    temperatures: dict[str, float]  # degrees Celsius, by zone
    clocks: dict[str, Clock]  # by cpufreq policy
    throttling: dict[str, bool]  # by each thing that can slow this board down
    undervoltage: bool | None  # None where the board cannot tell


@dataclass(frozen=True)
class Usage:
    """What a process and its descendants take."""

    memory: int | None  # bytes of PSS, in which a page that they share counts once
    cpu_seconds: float  # with those of the descendants that have ended


def read_sensors() -> Sensors:
    sysfs = Path(os.environ.get("EDGED_SYSFS") or "/sys")
    throttling, alarms = _by_name(_cooling(sysfs)), list(_voltage_alarms(sysfs))
    for flags in _firmware_flags(sysfs):
        throttling |= {cause: bool(flags >> bit & 1) for cause, bit in _THROTTLING_BITS.items()}
        alarms.append(bool(flags >> _UNDERVOLTAGE_BIT & 1))
    temperatures = _by_name(each for each in _temperatures(sysfs) if each[1] > _ABSOLUTE_ZERO)
    return Sensors(temperatures, dict(_clocks(sysfs)), throttling, any(alarms) if alarms else None)


def available_memory() -> int | None:
    """Bytes that the machine could still give out without swapping."""
    return _kibibyte_lines(_PROC / "meminfo", "MemAvailable")


def usage(pid: int) -> Usage | None:
    children: dict[int, list[int]] = {}
    ticks: dict[int, int] = {}
    # Every process is asked for its parent, since many kernels are built without lists of children.
    for folder in _find(_PROC, "[0-9]*"):
        if fields := _text(folder / "stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(folder.name))
            ticks[int(folder.name)] = sum(map(int, fields[11:15]))  # utime, stime, cutime, cstime
    if pid not in ticks:
        return None
    family = [pid]
    for member in family:
        family += children.pop(member, ())
    own, *others = map(_proportional_memory, family)
    return Usage(
        None if own is None else own + sum(filter(None, others)),
        sum(ticks[member] for member in family) / os.sysconf("SC_CLK_TCK"),
    )


def _proportional_memory(pid: int) -> int | None:
    # smaps_rollup is the cheap sum of smaps. It came with Linux 4.14, and some vendors' kernels are older.
    folder = _PROC / str(pid)
    return _kibibyte_lines(folder / "smaps_rollup", "Pss") or _kibibyte_lines(folder / "smaps", "Pss")


def _temperatures(sysfs: Path) -> Iterator[tuple[str, float]]:
    for zone in _find(sysfs, "class/thermal/thermal_zone*"):
        with suppress(ValueError):
            yield _text(zone / "type") or zone.name, int(_text(zone / "temp")) / 1000
    # A Zynq has no thermal zone: its die's sensor is a channel of the XADC.
    for xadc in _named(sysfs, "bus/iio/devices/iio:device*", "xadc"):
        with suppress(ValueError):
            raw, offset, scale = (float(_text(xadc / f"in_temp0_{x}")) for x in ("raw", "offset", "scale"))
            yield "xadc", round((raw + offset) * scale) / 1000


def _clocks(sysfs: Path) -> Iterator[tuple[str, Clock]]:
    for policy in _find(sysfs, "devices/system/cpu/cpufreq/policy*"):
        # The hardware's own figure is for root alone; anyone may read the one that the kernel asked for.
        measured = _text(policy / "cpuinfo_cur_freq")
        current = measured if measured.isdigit() else _text(policy / "scaling_cur_freq")
        with suppress(ValueError):
            yield policy.name, Clock(1000 * int(current), 1000 * int(_text(policy / "cpuinfo_max_freq")))


def _cooling(sysfs: Path) -> Iterator[tuple[str, bool]]:
    for device in _find(sysfs, "class/thermal/cooling_device*"):
        if _LOWERS_A_CLOCK.match(kind := _text(device / "type")):
            with suppress(ValueError):
                yield kind, int(_text(device / "cur_state")) > 0


def _voltage_alarms(sysfs: Path) -> Iterator[bool]:
    for monitor in _named(sysfs, "class/hwmon/hwmon*", "rpi_volt"):
        with suppress(ValueError):
            yield int(_text(monitor / "in0_lcrit_alarm")) > 0


def _firmware_flags(sysfs: Path) -> Iterator[int]:
    """A Raspberry Pi's firmware throttles behind the kernel's back, and only this file tells of it."""
    for file in _find(sysfs, "bus/platform/devices/*firmware/get_throttled"):
        # The first read after boot raises a kernel warning, since the file is deprecated.
        if _text(_PROC / "sys/kernel/panic_on_warn") in ("", "0"):
            with suppress(ValueError):
                yield int(_text(file), 16)


def _by_name(readings: Iterable[tuple[str, T]]) -> dict[str, T]:
    """The kernel's names need not be unique, so a second `acpitz` becomes `acpitz-2`."""
    named: dict[str, T] = {}
    for name, value in readings:
        unique, count = name, 1
        while unique in named:
            count += 1
            unique = f"{name}-{count}"
        named[unique] = value
    return named


def _kibibyte_lines(path: Path, key: str) -> int | None:
    sizes = re.findall(rf"(?m)^{key}: +(\d+) kB", _text(path))
    return 1024 * sum(map(int, sizes)) if sizes else None


def _named(root: Path, pattern: str, name: str) -> list[Path]:
    return [device for device in _find(root, pattern) if _text(device / "name") == name]


def _find(root: Path, pattern: str) -> list[Path]:
    try:
        return sorted(root.glob(pattern))
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        # A driver that is not ready answers EAGAIN, for which Python returns None and raises nothing.
        return (path.read_bytes() or b"").decode(errors="replace").strip()
    except OSError:
        return ""
