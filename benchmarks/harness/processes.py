"""Starts and stops a server, and accounts for the CPU time and memory of all its processes."""

import mmap
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.harness import ROOT

T = TypeVar("T")

_AS_INSTALLED = {"PYTHONDONTWRITEBYTECODE": ""}  # or every start would be timed compiling its modules
_PRESENT_FILE_PAGE = (
    1 << 63 | 1 << 61
)  # bits of an entry in /proc/PID/pagemap; shared memory counts as a file


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    variables: Mapping[str, str] = field(default_factory=dict)


def free_address() -> str:
    """Below the ports that Linux hands out by itself, so that none is taken while its server starts."""
    while True:
        port = random.randrange(20_000, 32_768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"


def spawned(count: int = 1) -> ProcessPoolExecutor:
    """Spawned, never forked: a fork of a process that runs gRPC deadlocks."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def apart(function: Callable[..., T], *arguments: object) -> T:
    """Runs it in a process of its own, which takes its libraries and its crashes with it."""
    with spawned() as process:
        return process.submit(function, *arguments).result()


@contextmanager
def running(command: Command, log: Path, *, abrupt: bool = False) -> Iterator[psutil.Popen]:
    """With `abrupt` it is killed at the end, which saves the seconds that some servers take to stop."""
    with log.open("wb") as output:
        server = psutil.Popen(
            command.arguments,
            env={**os.environ, **_AS_INSTALLED, **command.variables},
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        yield server
    finally:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            if abrupt:
                _unlink_shared_memory(server)
            else:
                server.terminate()
                server.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # nothing may live on into the next server's turn
        server.wait()


def family(server: psutil.Process) -> list[psutil.Process]:
    return [server, *server.children(recursive=True)]


def _unlink_shared_memory(server: psutil.Process) -> None:
    """What it has mapped from /dev/shm, and would have removed itself. A semaphore has changed its name."""
    with suppress(FileNotFoundError, ProcessLookupError):
        maps = "".join(Path("/proc", str(each.pid), "maps").read_text() for each in family(server))
        inodes = {int(line.split()[4]) for line in maps.splitlines() if " /dev/shm/" in line}
        for entry in os.scandir("/dev/shm"):
            if entry.inode() in inodes:
                Path(entry).unlink()


def open_hosts(server: psutil.Process) -> set[str]:
    """The addresses beyond loopback that it listens on or is connected to."""
    sockets = [each for process in family(server) for each in process.net_connections()]
    hosts = {end[0] for each in sockets for end in (each.laddr, each.raddr) if end}
    return {host for host in hosts if not ip_address(host.removeprefix("::ffff:")).is_loopback}


def cpu_clock(front: psutil.Process) -> Callable[[], float]:
    """Linux's clocks of a daemon's processes, as the times in /proc move only every 10 ms."""
    clocks = [~process.pid << 3 | 2 for process in family(front)]
    return lambda: sum(map(time.clock_gettime, clocks))


def cpu_seconds(server: psutil.Process) -> float:
    times = [process.cpu_times() for process in family(server)]
    return sum(each.user + each.system + each.children_user + each.children_system for each in times)


def others_cpu_seconds(server: psutil.Process) -> float:
    """A clock of the CPU time that goes to neither it nor this process, a hypervisor's share included."""
    machine = psutil.cpu_times()
    spare = machine.idle + machine.iowait
    # Idle time is counted exactly, where busy time is only sampled.
    return time.monotonic() * (os.cpu_count() or 1) - spare - cpu_seconds(server) - time.process_time()


def is_idle(server: psutil.Process, seconds: float = 0.3) -> bool:
    """Watches it for a moment. What a server still does after its first answer belongs to its start."""
    with suppress(psutil.NoSuchProcess):
        children, before = server.children(), cpu_seconds(server)
        time.sleep(seconds)
        return server.children() == children and cpu_seconds(server) - before < 0.015
    return False


def pss(server: psutil.Process) -> int:
    """Bytes of proportional set size. Libraries that the client also has loaded count only in part."""
    return sum(process.memory_full_info().pss for process in family(server))


def pss_alone(server: psutil.Process) -> int:
    """What `pss` would be if no other program used the same libraries: each page of a file counts once."""
    anonymous = 0
    pages: set[tuple[str, str, int]] = set()
    for process in family(server):
        folder = Path("/proc", str(process.pid))
        anonymous += int((folder / "smaps_rollup").read_text().partition("Pss_Anon:")[2].split()[0]) * 1024
        pages.update(_file_pages(folder))
    return anonymous + len(pages) * mmap.PAGESIZE


def _file_pages(folder: Path) -> Iterator[tuple[str, str, int]]:
    """The device, inode and page number of every page of a file that a process has in memory."""
    with (folder / "pagemap").open("rb", buffering=0) as pagemap:
        for line in (folder / "maps").read_text().splitlines():
            span, _, offset, device, inode = line.split()[:5]
            if inode == "0":
                continue
            start, end, first = (int(each, 16) // mmap.PAGESIZE for each in (*span.split("-"), offset))
            entries = array("Q", os.pread(pagemap.fileno(), (end - start) * 8, start * 8))
            for number, entry in enumerate(entries, first):
                if entry & _PRESENT_FILE_PAGE == _PRESENT_FILE_PAGE:
                    yield device, inode, number
