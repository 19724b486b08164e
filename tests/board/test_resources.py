import os

import psutil
import pytest

from edged.board import resources

V2 = "0::/system.slice/edged.service"
V1 = "5:memory:/box\n3:cpu,cpuacct:/box\n1:name=systemd:/elsewhere"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out the kernel's files for a process that may run on eight cores."""
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))

    def lay_out(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (V2, {"system.slice/edged.service/cpu.max": "max 100000"}, 8),
        (V2, {"system.slice/edged.service/cpu.max": "150000 100000"}, 2),
        (V2, {"system.slice/edged.service/cpu.max": "1000 100000"}, 1),
        (V2, {"system.slice/edged.service/cpu.max": "6400000 100000"}, 8),
        (V2, {"system.slice/edged.service/cpu.max": "400000 100000", "system.slice/cpu.max": "3000 1000"}, 3),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        (V1, {"cpu/box/cpu.cfs_quota_us": -1, "cpu/box/cpu.cfs_period_us": 100000}, 8),
        (V1, {"cpu/box/cpu.cfs_quota_us": 300000, "cpu/box/cpu.cfs_period_us": 100000}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_cores_follow_the_tightest_quota(cgroups, membership, files, cores):
    cgroups(membership, files)
    assert resources.cores() == cores


@pytest.mark.parametrize(
    ("membership", "files", "memory"),
    [
        (V2, {"system.slice/edged.service/memory.max": "max"}, None),
        (V2, {"system.slice/edged.service/memory.max": 900, "system.slice/memory.max": 700}, 700),
        (V2, {"user.slice/memory.max": 100}, None),
        (V1, {"memory/box/memory.limit_in_bytes": 500, "memory/memory.limit_in_bytes": 2**63 - 4096}, 500),
    ],
)
def test_memory_follows_the_tightest_limit(cgroups, membership, files, memory):
    cgroups(membership, files)
    assert resources.cgroup_memory() == memory


def test_a_kernel_without_cgroups_sets_no_limit(cgroups):
    assert (resources.cores(), resources.cgroup_memory()) == (8, None)


def test_this_machine():
    assert 1 <= resources.cores() <= len(psutil.Process().cpu_affinity())
    assert resources.machine_memory() == psutil.virtual_memory().total
