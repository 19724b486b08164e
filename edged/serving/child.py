"""The front's end of a child process: starting it, calling it with a time limit, and noticing its death."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, cast

from edged.errors import CrashError, EdgedError
from edged.logs import log, repeated
from edged.serving.messages import HEADER, Busy, frame

# Lanes are the parallelism; BLAS threads would only cost memory and fight them for cores.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONNODEBUGRANGES": "1"}
_SIGNALS: dict[int, str] = {
    signal.SIGILL: "an illegal instruction (SIGILL): it was built for a newer CPU than this one",
    signal.SIGKILL: "SIGKILL, which is often the kernel running out of memory",
}


class Channel(asyncio.BufferedProtocol):
    """One socket to one thread of the child, with one call under way at a time."""

    def __init__(self, child: "Child") -> None:
        self._child = child
        self._loop = asyncio.get_running_loop()
        self._buffer = self._small = bytearray(1 << 16)
        self._filled = 0
        self._reply: asyncio.Future[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._limit = 0.0

    @property
    def is_open(self) -> bool:
        return not self._child.lost.done()

    def call(self, message: object, seconds: float) -> asyncio.Future[Any]:
        """The reply. If none comes in time, the child is killed."""
        self._reply = reply = self._loop.create_future()
        if not self.is_open:
            self.fail(CrashError("the process is gone"))
            return reply
        self._limit = seconds
        self._watch(self._loop.time() + seconds)
        for part in frame(message):
            self._transport.write(part)
        return reply

    def fail(self, error: EdgedError) -> None:
        self._settle(error)
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._child.kill()

    def get_buffer(self, sizehint: int) -> memoryview:
        return memoryview(self._buffer)[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        self._child.heard_at = self._loop.time()
        while self._filled >= HEADER.size:
            end = HEADER.size + HEADER.unpack_from(self._buffer)[0]
            received = memoryview(self._buffer)[: self._filled]
            if end > self._filled:
                if end > len(self._buffer):
                    self._buffer = bytearray(end)
                    self._buffer[: self._filled] = received
                return
            message = pickle.loads(received[HEADER.size : end])
            self._buffer, self._filled = self._small, self._filled - end
            self._buffer[: self._filled] = bytes(received[end:])
            if not isinstance(message, Busy):
                self._settle(message)
            elif self._timer:
                self._watch(max(self._timer.when(), self._loop.time() + self._limit + message.seconds))

    def _settle(self, outcome: object) -> None:
        if self._timer:
            self._timer.cancel()
        reply, self._reply, self._timer = self._reply, None, None
        if reply and not reply.done():
            reply.set_exception(outcome) if isinstance(outcome, EdgedError) else reply.set_result(outcome)

    def _watch(self, until: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(until, self._expire)

    def _expire(self) -> None:
        if self is not self._child.control and self._child.excused():
            self._watch(self._loop.time() + self._limit)
            return
        self._child.hung_for = self._limit
        # If all of the process fell silent, this call may merely be the first to run out of time.
        if self._loop.time() - self._child.heard_at < self._limit / 2:
            self._child.culprit = self
        self._child.kill()


class Child:
    """Spawned, never forked: a fork of a process that runs gRPC deadlocks."""

    def __init__(
        self,
        engine_options: Mapping[str, object],
        lanes: int = 0,
        excused: Callable[[], bool] = bool,
        is_idle_work: bool = False,
    ) -> None:
        """While `excused` holds, a late lane is not taken for a hung one."""
        self.excused = excused
        self.hung_for = self.heard_at = 0.0
        self.culprit: Channel | None = None  # the one that hung while others still answered
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.control, *self.lanes = self._channels = [Channel(self) for _ in range(lanes + 1)]
        self._sockets, theirs = zip(*(socket.socketpair() for _ in self._channels), strict=True)
        descriptors = [end.fileno() for end in theirs]
        self._sockets[0].sendall(frame(engine_options)[0])
        self._last_words, self._unfinished = "", b""
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "edged.serving.worker", *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | _ENVIRONMENT,
                process_group=0,  # Ctrl-C is for the front, which needs its workers to drain
            )
        except OSError as error:
            raise CrashError(f"cannot start a process: {error.strerror}") from error
        finally:
            for end in theirs:
                end.close()
        if is_idle_work:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)
        assert self._process.stdout is not None
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)

    async def connect(self) -> "Child":
        loop = asyncio.get_running_loop()
        loop.add_reader(self._output, self._relay)
        for channel, end in zip(self._channels, self._sockets, strict=True):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)  # a camera frame in one write
            await loop.create_unix_connection(lambda channel=channel: channel, sock=end)  # type: ignore[misc]
        return self

    def kill(self) -> None:
        """End it, if it has not ended, and fail every call under way."""
        if not self.lost.done():
            self.lost.set_result(None)
            with suppress(ProcessLookupError):  # its whole group, as an engine may start compilers
                os.killpg(self._process.pid, signal.SIGKILL)
            for channel in self._channels:
                if hasattr(channel, "_transport"):
                    channel.fail(CrashError("the process is gone"))

    async def end(self) -> str:
        """Kill it, wait for it, and say what became of it."""
        self.kill()
        # A process stuck in a driver outlives SIGKILL, and must not hold up its successor.
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, 5)
        if not self._output.closed:
            self._relay()
            asyncio.get_running_loop().remove_reader(self._output)
            self._output.close()
        code = self._process.returncode
        if self.hung_for or code is None:
            return f"hung for {self.hung_for:.3g} s"
        if code >= 0:
            return f"stopped on an error: {self._last_words}"
        return f"died of {_SIGNALS.get(-code) or signal.strsignal(-code)}"

    @property
    def was_killed(self) -> bool:
        """Whether it ended through no fault of what it was running."""
        return not self.hung_for and -(self._process.returncode or 0) in (signal.SIGKILL, signal.SIGTERM)

    @property
    def crashed(self) -> bool:
        """Whether it ended by its own fault, as it would again, rather than being killed."""
        return -(self._process.returncode or 0) in (
            signal.SIGILL,
            signal.SIGSEGV,
            signal.SIGBUS,
            signal.SIGFPE,
        )

    def _relay(self) -> None:
        """What native libraries print goes through the log, where it is limited in rate."""
        output = self._output.read()
        if output == b"":
            asyncio.get_running_loop().remove_reader(self._output)
        lines, _, self._unfinished = (self._unfinished[-4096:] + (output or b"")).rpartition(b"\n")
        for line in lines.decode(errors="replace").splitlines():
            if line.startswith("INFO:"):
                log.debug("worker: %s", line)
            elif line:
                self._last_words = line
                repeated.warning("worker: %s", line)
