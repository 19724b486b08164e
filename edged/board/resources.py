"""How many cores and how much memory this process may use."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_CPUS = Path("/sys/devices/system/cpu")
_OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory")


def cores() -> int:
    # cgroup v2 has "QUOTA PERIOD" in one file, and v1 has a file for each.
    pairs = [text.split() for text in _cgroup_files("", "cpu.max")]
    pairs += map(
        list,
        zip(_cgroup_files("cpu", "cpu.cfs_quota_us"), _cgroup_files("cpu", "cpu.cfs_period_us"), strict=True),
    )
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in pairs if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *quotas])


@contextmanager
def on_fastest_cores(count: int) -> Iterator[None]:
    """Keep this thread, and those that it starts, off the little cores while `count` others remain.

    It only narrows the cores that the thread may use, so a user's `taskset` holds.
    """
    allowed = os.sched_getaffinity(0)
    files = {core: _CPUS / f"cpu{core}/cpu_capacity" for core in allowed}
    capacities = {core: int(file.read_text()) if file.exists() else 0 for core, file in files.items()}
    least = sorted(capacities.values())[-count:][0]
    os.sched_setaffinity(0, {core for core in allowed if capacities[core] >= least})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cgroup_memory() -> int | None:
    limits = [*_cgroup_files("", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)


def allocation_limit() -> str:
    """The name of a limit that makes allocations fail, where Linux would otherwise kill a process."""
    for name in ("RLIMIT_AS", "RLIMIT_DATA"):
        if resource.getrlimit(getattr(resource, name))[0] != resource.RLIM_INFINITY:
            return name
    with suppress(OSError):
        if _OVERCOMMIT.read_text().strip() == "2":
            return "vm.overcommit_memory = 2"
    return ""


def _cgroup_files(controller: str, name: str) -> Iterator[str]:
    """That file in this process's cgroup and in each above it, since all their limits apply."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            files = (_CGROUPS / controller / folder / name for folder in (own, *own.parents))
            yield from (file.read_text().strip() for file in files if file.exists())
