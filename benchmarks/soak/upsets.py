"""What is done to the daemon while it serves: its workers are killed, and its models changed."""

import asyncio
import shutil
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from random import Random

import grpc
import psutil

from benchmarks.pool import Daemon
from benchmarks.soak.callers import Line
from benchmarks.soak.ledger import ABSENCE, RESTART, Ledger
from benchmarks.soak.routes import OIP
from benchmarks.soak.subjects import SPARE, SWAPPED, Subject
from edged.protos import oip

Upset = Callable[[], Awaitable[None]]


class Upsets:
    """Each returns once the daemon has got over it."""

    def __init__(self, daemon: Daemon, line: Line, ledger: Ledger, swapped: Subject, token: str) -> None:
        self._daemon, self._line, self._ledger, self._token = daemon, line, ledger, token
        self._files, self._version = swapped.files, 1

    def reloads(self, rng: Random) -> list[Upset]:
        upsets: list[Upset] = [self.hang_up, self.swap, self.swap_after_a_bad_file, self.unload, self.delete]
        return rng.sample(upsets, len(upsets))

    async def kill(self) -> None:
        """The worker, and with it any trial that is under way."""
        with self._ledger.during(RESTART):
            children = self._daemon.process.children()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            while any(child.is_running() for child in children):
                await asyncio.sleep(0.02)
            while not oip.ServerReadyResponse.FromString(await self._call("ServerReady", b"")).ready:
                await asyncio.sleep(0.02)
        await asyncio.sleep(0.5)  # for the retries: a request that two workers die under is rightly given up

    async def hang_up(self) -> None:
        self._daemon.process.send_signal(signal.SIGHUP)

    async def swap(self) -> None:
        self._write_next(self._files[self._version % len(self._files)])
        self._version += 1
        while (await self._index())[SWAPPED].version != str(self._version):
            await self.hang_up()  # again and again, as a kill may have cost it its trial
            await asyncio.sleep(0.1)
        shutil.rmtree(self._daemon.folder / SWAPPED / str(self._version - 1))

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

    def _write_next(self, content: bytes) -> None:
        (place := self._daemon.folder / SWAPPED / str(self._version + 1)).mkdir(exist_ok=True)
        (place / "model.tflite").write_bytes(content)

    async def _index(self) -> dict[str, oip.RepositoryIndexResponse.ModelIndex]:
        index = oip.RepositoryIndexResponse.FromString(await self._call("RepositoryIndex", b""))
        return {model.name: model for model in index.models}

    async def _call(self, method: str, message: bytes) -> bytes:
        call = self._line.unary(f"{OIP}/{method}")
        return await call(message, metadata=(("authorization", f"Bearer {self._token}"),))


def _named(model: str) -> bytes:
    """A request to unload a model has the same fields."""
    return oip.RepositoryModelLoadRequest(model_name=model).SerializeToString()
