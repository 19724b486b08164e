"""What befalls the daemon while it serves: killed workers, changed models, and passing shortages."""

import asyncio
import os
import resource
import shutil
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from random import Random

import grpc
import psutil

from benchmarks.harness.daemon import Daemon
from benchmarks.soak.callers import Line
from benchmarks.soak.ledger import ABSENCE, RESTART, SHORTAGE, Ledger
from benchmarks.soak.routes import OIP
from benchmarks.soak.subjects import SPARE, SWAPPED, Subject
from edged.protos import oip

Upset = Callable[[], Awaitable[None]]

_SHORTAGE_SECONDS = 1.5
_LARGEST_FILE = 1 << 20  # while the disk is full: more than the log, and less than a padded model


class Upsets:
    """Each returns once the daemon has got over it."""

    def __init__(self, daemon: Daemon, line: Line, ledger: Ledger, swapped: Subject, token: str) -> None:
        self._daemon, self._line, self._ledger, self._token = daemon, line, ledger, token
        self._files, self._version = swapped.files, 1

    def reloads(self, rng: Random, may_kill: bool) -> list[Upset]:
        upsets: list[Upset] = [self.hang_up, self.swap, self.swap_after_a_bad_file, self.unload, self.delete]
        upsets += [self.no_memory, self.no_disk, *[self.no_descriptors] * may_kill]
        return rng.sample(upsets, len(upsets))

    async def kill(self) -> None:
        """The worker, and with it any trial that is under way."""
        with self._ledger.during(RESTART):
            await self._kill_children()
            await self._ready()
        await asyncio.sleep(0.5)  # for the retries: a request that two workers die under is rightly given up

    async def hang_up(self) -> None:
        self._daemon.process.send_signal(signal.SIGHUP)

    async def swap(self) -> None:
        self._write_next(self._next_file())
        await self.hang_up()
        await self._swapped()

    async def no_descriptors(self) -> None:
        """Meanwhile the worker dies and a new version arrives."""
        with self._ledger.during(SHORTAGE), self._ledger.during(RESTART):
            with _limited(self._daemon.process, resource.RLIMIT_NOFILE, 0):
                self._write_next(self._next_file())
                await self._kill_children()
                await asyncio.sleep(_SHORTAGE_SECONDS)
            await self._ready()
        await self._swapped()

    async def no_memory(self) -> None:
        """For the processes that read and try a file that the cache does not know."""
        self._write_next(self._next_file(os.urandom(8)))
        await self.hang_up()
        for _ in range(round(_SHORTAGE_SECONDS / 0.02)):
            for child in self._daemon.process.children():
                with suppress(psutil.NoSuchProcess):
                    if child.cmdline()[-2:-1] == ["edged.serving.worker"]:  # it has no lanes
                        child.rlimit(
                            resource.RLIMIT_AS, (child.memory_info().vms + (8 << 20), resource.RLIM_INFINITY)
                        )
            await asyncio.sleep(0.02)
        await self._swapped()

    async def no_disk(self) -> None:
        self._write_next(self._next_file())
        with self._ledger.during(SHORTAGE):  # the limit also holds for weights in shared memory
            with _limited(self._daemon.process, resource.RLIMIT_FSIZE, _LARGEST_FILE):
                await self.hang_up()
                await asyncio.sleep(_SHORTAGE_SECONDS)
            await self._ready()
        await self._swapped()

    async def swap_after_a_bad_file(self) -> None:
        self._write_next(self._files[0][: len(self._files[0]) // 2])
        with suppress(grpc.aio.AioRpcError):
            await self._call("RepositoryModelLoad", _named(SWAPPED))
            self._ledger.faults.append("half a model was loaded")
        await self.swap()

    async def unload(self) -> None:
        with self._ledger.during(ABSENCE):
            await self._call("RepositoryModelUnload", _named(SPARE))
            await self._call("RepositoryModelLoad", _named(SPARE))

    async def delete(self) -> None:
        path = self._daemon.folder / f"{SPARE}.tflite"
        with self._ledger.during(ABSENCE):
            hidden = path.rename(path.with_name(".hidden"))
            await self.hang_up()
            while SPARE in await self._index():
                await asyncio.sleep(0.05)
            hidden.rename(path)  # and this it must notice by itself
            while SPARE not in (index := await self._index()) or index[SPARE].state != "READY":
                await asyncio.sleep(0.05)

    async def _kill_children(self) -> None:
        children = self._daemon.process.children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        while any(child.is_running() for child in children):
            await asyncio.sleep(0.02)

    async def _ready(self) -> None:
        while not oip.ServerReadyResponse.FromString(await self._call("ServerReady", b"")).ready:
            await asyncio.sleep(0.02)

    async def _swapped(self) -> None:
        """With no further signal, whatever has befallen the new version's trial."""
        self._version += 1
        while (await self._index())[SWAPPED].version != str(self._version):
            await asyncio.sleep(0.1)
        shutil.rmtree(self._daemon.folder / SWAPPED / str(self._version - 1))

    def _next_file(self, mark: bytes = b"") -> bytes:
        return (self._files[self._version % len(self._files)] + mark).ljust(2 * _LARGEST_FILE, b"\x01")

    def _write_next(self, content: bytes) -> None:
        (place := self._daemon.folder / SWAPPED / str(self._version + 1)).mkdir(exist_ok=True)
        (place / "model.tflite").write_bytes(content)

    async def _index(self) -> dict[str, oip.RepositoryIndexResponse.ModelIndex]:
        index = oip.RepositoryIndexResponse.FromString(await self._call("RepositoryIndex", b""))
        return {model.name: model for model in index.models}

    async def _call(self, method: str, message: bytes) -> bytes:
        call = self._line.unary(f"{OIP}/{method}")
        return await call(message, metadata=(("authorization", f"Bearer {self._token}"),))


@contextmanager
def _limited(process: psutil.Process, what: int, limit: int) -> Iterator[None]:
    before = process.rlimit(what)
    process.rlimit(what, (limit, before[1]))
    try:
        yield
    finally:
        process.rlimit(what, before)
        for child in process.children():  # one that started meanwhile has inherited it
            with suppress(psutil.NoSuchProcess):
                child.rlimit(what, before)


def _named(model: str) -> bytes:
    """A request to unload a model has the same fields."""
    return oip.RepositoryModelLoadRequest(model_name=model).SerializeToString()
