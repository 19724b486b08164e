"""HTTP/1.1 posts over connections that are kept open, one call at a time on each."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.serving.wire import CLOSED, CallError, Send

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_CLOSING = re.compile(rb"\r\nconnection: *close", re.IGNORECASE)

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def post(path: str, body: bytes, *headers: str) -> bytes:
    """The whole message, which is what `connect`'s sender takes."""
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: image/*", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Send]:
    host, port = address.split(":")
    idle: list[_Connection] = []

    async def send(request: bytes, timeout: float) -> bytes:
        async with asyncio.timeout(timeout):
            while idle and (idle[-1][0].at_eof() or idle[-1][1].is_closing()):
                idle.pop()[1].close()
            reader, writer = idle.pop() if idle else await asyncio.open_connection(host, int(port))
            try:
                writer.write(request)
                head, body = await _response(reader)
            except BaseException:
                writer.transport.abort()  # HTTP/1.1 has no other way to cancel a call
                raise
        if _CLOSING.search(head):
            writer.close()
        else:
            idle.append((reader, writer))
        if (status := int(head.split(maxsplit=2)[1])) != 200:
            raise CallError(f"HTTP {status}")
        return body

    try:
        yield send
    finally:
        for _, writer in idle:
            writer.close()
        await asyncio.sleep(0)  # in which they close


async def _response(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    try:
        head = await reader.readuntil(b"\r\n\r\n")
        if not (length := _LENGTH.search(head)):
            raise CallError("no Content-Length")
        return head, await reader.readexactly(int(length[1]))
    except asyncio.IncompleteReadError as error:
        raise CallError(CLOSED) from error
