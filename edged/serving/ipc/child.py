"""The front's end of a child process: starting it, calling it with a time limit, and noticing its death."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from edged.board.resources import allocation_limit
from edged.errors import CrashError, EdgedError, FaultError
from edged.logs import log, repeated
from edged.serving.ipc import wire
from edged.serving.ipc.messages import Busy

# Time limits are counted in ticks, and not read off a clock: while the whole daemon is paused, none pass.
_TICK_SECONDS = 0.2
_ENVIRONMENT = {
    # Lanes are the parallelism; BLAS threads would only cost memory and fight them for cores.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONNODEBUGRANGES": "1",
    # Cached blocks keep freed pages from going back. The user's own tunables come later, and so win.
    "GLIBC_TUNABLES": f"glibc.malloc.tcache_count=0:{os.environ.get('GLIBC_TUNABLES', '')}".rstrip(":"),
}
_FAULTS = (signal.SIGILL, signal.SIGSEGV, signal.SIGFPE)  # the others can come of a shortage
_SIGNALS: dict[int, str] = {
    signal.SIGILL: "an illegal instruction (SIGILL): it was built for a newer CPU than this one",
    signal.SIGKILL: "SIGKILL, which is often the kernel running out of memory",
}


class Channel:
    """One socket to one thread of the child, with one call under way at a time.

    It drives the socket itself, as an asyncio transport would copy what cannot be written at once.
    """

    def __init__(self, child: "Child", end: socket.socket) -> None:
        self._child, self._socket = child, end
        self._loop = asyncio.get_running_loop()
        self._unsent: wire.Parts = []
        self._replies = iter(wire.Receiver(end))
        self.on_reply: Callable[[Any], None] | None = None
        self.limit = self.seconds_left = 0.0
        end.setblocking(False)
        self._loop.add_reader(end.fileno(), self._read)

    def send(self, message: object, seconds: float, on_reply: Callable[[Any], None]) -> None:
        """`on_reply` gets the reply, unless the child is lost. If none comes in time, the child is killed."""
        if self._child.lost.done():
            return
        self.on_reply, self.limit, self.seconds_left = on_reply, seconds, seconds
        self._unsent = wire.pack(message)
        self._child.start_ticking()
        self._write()
        if self._unsent:
            self._loop.add_writer(self._socket.fileno(), self._write_more)

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._unsent, self._replies, self.on_reply = [], iter(()), None

    def _write(self) -> None:
        try:
            self._unsent = wire.send_some(self._socket, self._unsent)
        except BlockingIOError:
            pass
        except OSError:
            self._child.kill()

    def _write_more(self) -> None:
        self._write()
        if not self._unsent and not self._child.lost.done():
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        self._child.silent_seconds = 0.0
        while (reply := self._next_reply()) is not wire.WAIT:
            if isinstance(reply, Busy):
                self.seconds_left = max(self.seconds_left, self.limit + reply.seconds)
            elif on_reply := self.on_reply:
                self.on_reply = None
                on_reply(reply)

    def _next_reply(self) -> object:
        try:
            return next(self._replies)
        except Exception:  # it has gone, or says what cannot be understood
            self._child.kill()
            return wire.WAIT


class Child:
    """Spawned, never forked: a fork of a process that runs gRPC deadlocks."""

    def __init__(self, engine_options: Mapping[str, object], lanes: int = 0, niceness: int = 0) -> None:
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[None] = self._loop.create_future()
        self.silent_seconds = 0.0
        self.hung: Channel | None = None  # whose call ran out of time
        self._times_lanes = True
        self._ticker: asyncio.TimerHandle | None = None
        self._last_words, self._unfinished = "", b""
        try:
            self._process, ends = _spawn(engine_options, lanes + 1)
        except OSError as error:
            raise CrashError(f"could not be started: {error.strerror}") from error
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, os.nice(0) + niceness)
        self._control, *self.lanes = self._channels = [Channel(self, end) for end in ends]
        assert self._process.stdout is not None
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._loop.add_reader(self._output, self._relay)

    @property
    def culprit(self) -> Channel | None:
        """The one that hung while others answered. In a silent process, it was only the first to be late."""
        return self.hung if self.hung and self.silent_seconds < self.hung.limit / 2 else None

    @property
    def was_killed(self) -> bool:
        """Whether it ended through no fault of what it was running."""
        return not self.hung and -(self._process.returncode or 0) in (signal.SIGKILL, signal.SIGTERM)

    async def ask(self, message: object, seconds: float, holds_gil: bool = False) -> Any:
        """The reply, or its error raised. Lanes are not timed during a call that may hold the GIL."""
        reply = self._loop.create_future()
        self._times_lanes = not holds_gil
        self._control.send(message, seconds, reply.set_result)
        await asyncio.wait((reply, self.lost), return_when=asyncio.FIRST_COMPLETED)
        self._times_lanes = True
        if not reply.done():
            raise await self.end()
        if isinstance(answer := reply.result(), EdgedError):
            raise answer
        return answer

    def kill(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)
            with suppress(ProcessLookupError):  # its whole group, as an engine may start compilers
                os.killpg(self._process.pid, signal.SIGKILL)
            for channel in self._channels:
                channel.close()

    async def end(self) -> CrashError:
        """Kill it, wait for it, and say what became of it."""
        self.kill()
        try:
            # A process stuck in a driver outlives SIGKILL, and must not hold up its successor.
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, 5)
        finally:
            if not self._output.closed:
                self._relay()
                self._loop.remove_reader(self._output)
                self._output.close()
        code = self._process.returncode
        if self.hung or code is None:
            return CrashError(f"hung for {self.hung.limit if self.hung else 5:.3g} s")
        if code >= 0:
            return CrashError(f"stopped on an error: {self._last_words}")
        death = f"died of {_SIGNALS.get(-code) or signal.strsignal(-code)}"
        if -code == signal.SIGSEGV and (limit := allocation_limit()):  # few engines check every allocation
            return CrashError(f"{death}, perhaps for lack of memory under {limit}")
        return FaultError(death) if -code in _FAULTS else CrashError(death)

    def start_ticking(self) -> None:
        self._ticker = self._ticker or self._loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        self.silent_seconds += _TICK_SECONDS
        for channel in self._channels if self._times_lanes else [self._control]:
            if channel.on_reply and channel.seconds_left <= 0:
                self.hung = channel
                self.kill()
            channel.seconds_left -= _TICK_SECONDS
        if any(channel.on_reply for channel in self._channels):
            self.start_ticking()

    def _relay(self) -> None:
        """What native libraries print goes through the log, where it is limited in rate."""
        output = self._output.read()
        if output == b"":
            self._loop.remove_reader(self._output)
        lines, _, self._unfinished = (self._unfinished[-4096:] + (output or b"")).rpartition(b"\n")
        for line in lines.decode(errors="replace").splitlines():
            if line.startswith("INFO:"):
                log.debug("worker: %s", line)
            elif line:
                self._last_words = line
                repeated.warning("worker: %s", line)


def _spawn(first_message: object, sockets: int) -> tuple[subprocess.Popen[bytes], list[socket.socket]]:
    with ExitStack() as close_ours, ExitStack() as close_theirs:
        ends, descriptors = [], []
        for _ in range(sockets):
            ours, theirs = socket.socketpair()
            ends.append(close_ours.enter_context(ours))
            descriptors.append(close_theirs.enter_context(theirs).fileno())
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)  # a camera frame in one write
        ends[0].sendall(wire.pack(first_message)[0])
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "edged.serving.worker", *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | _ENVIRONMENT,
            process_group=0,  # Ctrl-C is for the front, which needs its workers to drain
        )
        close_ours.pop_all()
    return process, ends
