"""HTTP connections: how many there are, how long they may idle, and how much a stranger may send."""

import asyncio
import mmap
import socket
import ssl
from asyncio import sslproto
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aiohttp import web

from edged.api.accepting import arrivals
from edged.api.gate import HANDSHAKE_SECONDS
from edged.logs import repeated
from edged.settings.daemon import Settings

_ALLOWANCE = 16 << 10  # bytes that are parsed for a caller who has not been let in
# Shared, as it is emptied before the next read. It is mapped, and so takes memory only as far as it is used.
_BUFFER = memoryview(mmap.mmap(-1, 256 << 10, mmap.MAP_PRIVATE))
_UNASKED = 64 << 10  # of it, for a request whose body nobody is reading yet
_OPTIONS: dict[str, Any] = {"access_log": None, "auto_decompress": False}

# asyncio gives every TLS connection a buffer of this size before its handshake; the default is 256 KiB.
sslproto.SSLProtocol.max_size = 32 << 10


class Connection(web.RequestHandler, asyncio.BufferedProtocol):
    """aiohttp alone would wait for ever for a request, and take in any number of headers."""

    def __init__(self, server: web.Server, peer: str, idle_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, **_OPTIONS)
        self.peer, self.is_admitted, self.ended = peer, False, loop.create_future()
        self._idle_seconds, self._allowance, self._is_refused = idle_seconds, _ALLOWANCE, False
        self._is_uploading = False
        self._wire: Any = None
        self._idle_timer: asyncio.TimerHandle | None = None

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """While a request is served whose caller has the right to it."""
        self.close_after(None)
        self.is_admitted = True
        self._renew()
        try:
            yield
        finally:
            self.is_admitted = False
            self.close_after(self._idle_seconds)

    @contextmanager
    def uploading(self) -> Iterator[None]:
        """While a body is read as fast as it comes, which takes fewer turns of the loop in large pieces."""
        self._is_uploading = True
        try:
            yield
        finally:
            self._is_uploading = False

    def refuse(self) -> None:
        """Throw away whatever else comes, so that a caller who is still sending gets to read why."""
        self._is_refused = True
        self._renew()

    def abort(self) -> None:
        # Debian 12's Python fails on a TLS connection that was closed twice, which ends anyway.
        with suppress(AttributeError):
            self._wire.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire = transport
        self.close_after(min(HANDSHAKE_SECONDS, self._idle_seconds))

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if not self.ended.done():
            self.ended.set_result(None)
        self.close_after(None)

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._is_uploading:
            return _BUFFER
        return _BUFFER[: _UNASKED if self.is_admitted or self._is_refused else max(self._allowance, 1)]

    def buffer_updated(self, nbytes: int) -> None:
        if self._is_refused:
            return
        if not self.is_admitted:
            self._allowance -= nbytes
            if self._allowance <= 0:
                self._wire.pause_reading()
        self.data_received(bytes(_BUFFER[:nbytes]))

    def _renew(self) -> None:
        if self._allowance <= 0 and not self.ended.done():
            self._wire.resume_reading()
        self._allowance = _ALLOWANCE

    def close_after(self, seconds: float | None) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if seconds and not self.ended.done():
            self._idle_timer = asyncio.get_running_loop().call_later(seconds, self.abort)


async def accept(
    listener: socket.socket, server: web.Server, tls: ssl.SSLContext | None, settings: Settings
) -> None:
    """Serves this listener until cancelled."""
    loop = asyncio.get_running_loop()
    handshake = min(HANDSHAKE_SECONDS, settings.idle_seconds) if tls else None
    connections: dict[Connection, asyncio.Task[None]] = {}

    async def serve(connection: Connection, accepted: socket.socket) -> None:
        try:
            with suppress(OSError):  # a failed handshake
                await loop.connect_accepted_socket(
                    lambda: connection, accepted, ssl=tls, ssl_handshake_timeout=handshake
                )
                try:
                    await connection.ended
                finally:
                    connection.abort()
        finally:
            connections.pop(connection, None)

    async for accepted, address in arrivals(listener, "an HTTP connection"):
        connection = Connection(server, address[0], settings.idle_seconds)
        connections[connection] = asyncio.create_task(serve(connection, accepted))
        await asyncio.sleep(0)  # the task owns the socket from here on, and a flood does not hold the loop
        if len(connections) > settings.max_connections:
            repeated.warning("closing an HTTP connection, as max_connections is %d", settings.max_connections)
            connections.pop(_least_needed(list(connections))).cancel()


def _least_needed(connections: list[Connection]) -> Connection:
    """The oldest idle one of the address that has most. The newcomer is idle, so there always is one."""
    counts = Counter(connection.peer for connection in connections)
    return max(connections, key=lambda connection: (not connection.is_admitted, counts[connection.peer]))
