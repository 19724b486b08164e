"""A bad network on loopback: it passes bytes on slowly, or resets the connection part of the way."""

import asyncio
import math
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

_PAUSE_SECONDS = 0.02
_RESET = struct.pack("ii", 1, 0)  # to linger for no time


@asynccontextmanager
async def relay(address: str, piece: int, cut_after: float = math.inf) -> AsyncIterator[str]:
    """An address that leads to `address`, with a pause after every `piece` bytes in either direction."""
    host, port = address.split(":")
    passing: list[asyncio.Task[None]] = []
    ends: list[asyncio.StreamWriter] = []

    def reset() -> None:
        for end in ends:
            with suppress(OSError):
                end.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            end.transport.abort()

    async def pass_on(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        nonlocal cut_after
        with suppress(ConnectionError):
            while cut_after > 0 and (data := await source.read(int(min(piece, cut_after)))):
                cut_after -= len(data)
                target.write(data)
                await target.drain()
                await asyncio.sleep(_PAUSE_SECONDS if len(data) == piece else 0)
        if cut_after <= 0:
            reset()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends.append(writer)
        answers, daemon = await asyncio.open_connection(host, port)
        ends.append(daemon)
        await asyncio.gather(pass_on(reader, daemon), pass_on(answers, writer))

    server = await asyncio.start_server(
        lambda reader, writer: passing.append(asyncio.create_task(join(reader, writer))), "127.0.0.1", 0
    )
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in passing:
            task.cancel()
        reset()
