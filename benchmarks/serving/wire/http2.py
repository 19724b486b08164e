"""Unary gRPC calls over one HTTP/2 connection (RFC 9113), with deadlines, cancellation and flow control."""

import asyncio
import re
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import grpc

from benchmarks.serving.wire import CLOSED, CallError, Send

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8  # kinds of frame
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4  # their flags
_TABLE_SIZE, _STREAM_WINDOW, _FRAME_SIZE = 1, 4, 5  # settings
_CANCEL = 8
_FIRST_WINDOW, _WIDEST_WINDOW = 65_535, (1 << 31) - 1
_FRAME_HEAD = struct.Struct("!IBI")  # length and kind, flags, stream
_MESSAGE_HEAD = struct.Struct("!xI")

# Told to keep no table of headers, gRPC's core spells the status out in every answer.
_STATUS = re.compile(rb"\x0bgrpc-status(?:\x01(\d)|\x02(\d\d))")
_STATUS_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


@asynccontextmanager
async def connect(address: str, method: str) -> AsyncIterator[Send]:
    host, port = address.split(":")
    loop = asyncio.get_running_loop()
    transport, connection = await loop.create_connection(lambda: _Connection(method), host, int(port))
    try:
        yield connection.call
    finally:
        transport.abort()
        await asyncio.sleep(0)  # in which it closes


def _head(length: int, kind: int, flags: int, stream: int) -> bytes:
    return _FRAME_HEAD.pack(length << 8 | kind, flags, stream)


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _head(len(payload), kind, flags, stream) + payload


@lru_cache
def _headers(method: str, timeout: float) -> bytes:
    """As HPACK literals, whose lengths are one byte each while they stay under 127."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": method,
        ":authority": "localhost",
        "te": "trailers",
        "content-type": "application/grpc",
        "grpc-timeout": f"{round(timeout * 1000)}m",
    }
    return "".join(f"\0{len(key):c}{key}{len(value):c}{value}" for key, value in fields.items()).encode()


@dataclass
class _Stream:
    unsent: memoryview
    outcome: asyncio.Future[str]
    credit: int = 0  # what the server has granted beyond a stream's first window, less what was sent
    reply: bytes = b""


class _Connection(asyncio.Protocol):
    def __init__(self, method: str) -> None:
        self._method = method
        self._settings = {_STREAM_WINDOW: _FIRST_WINDOW, _FRAME_SIZE: 16_384}
        self._window = _FIRST_WINDOW
        self._last_number = -1
        self._streams: dict[int, _Stream] = {}
        self._sending: dict[int, _Stream] = {}
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        settings = struct.pack("!HIHI", _TABLE_SIZE, 0, _STREAM_WINDOW, _WIDEST_WINDOW)
        room = (_WIDEST_WINDOW - _FIRST_WINDOW).to_bytes(4)  # more than all the answers of a run
        self._write([_PREFACE, _frame(_SETTINGS, 0, 0, settings), _frame(_WINDOW_UPDATE, 0, 0, room)])

    def connection_lost(self, error: Exception | None) -> None:
        for number in list(self._streams):
            self._end(number, CLOSED)

    async def call(self, request: bytes, timeout: float) -> bytes:
        if self._transport.is_closing():
            raise CallError(CLOSED)
        number = self._last_number = self._last_number + 2
        message = memoryview(_MESSAGE_HEAD.pack(len(request)) + request)
        stream = self._streams[number] = self._sending[number] = _Stream(message, asyncio.Future())
        self._write([_frame(_HEADERS, _END_HEADERS, number, _headers(self._method, timeout))])
        try:
            async with asyncio.timeout(timeout):
                outcome = await stream.outcome
        finally:
            is_unsent, is_unanswered = self._sending.pop(number, None), self._streams.pop(number, None)
            if is_unsent or is_unanswered:
                self._write([_frame(_RESET, 0, number, _CANCEL.to_bytes(4))])
        if outcome != "OK":
            raise CallError(outcome)
        return stream.reply[_MESSAGE_HEAD.size :]

    def _write(self, pieces: list[bytes | memoryview]) -> None:
        """Send these, and as much of the requests as the windows allow, oldest first."""
        for number, stream in list(self._sending.items()):
            while number in self._streams and (size := self._room(stream)) > 0:
                part, stream.unsent = stream.unsent[:size], stream.unsent[size:]
                pieces += _head(size, _DATA, 0 if stream.unsent else _END_STREAM, number), part
                stream.credit -= size
                self._window -= size
            if not stream.unsent:
                del self._sending[number]
        if pieces and not self._transport.is_closing():
            self._transport.write(b"".join(pieces))

    def _room(self, stream: _Stream) -> int:
        window = self._settings[_STREAM_WINDOW] + stream.credit
        return min(len(stream.unsent), window, self._window, self._settings[_FRAME_SIZE])

    def data_received(self, data: bytes) -> None:
        data, start = self._received + data, 0
        replies: list[bytes | memoryview] = []
        while (body := start + _FRAME_HEAD.size) <= len(data):
            length_and_kind, flags, number = _FRAME_HEAD.unpack_from(data, start)
            length, kind = divmod(length_and_kind, 256)
            if body + length > len(data):
                break
            start = body + length
            if reply := self._take(kind, flags, number, data[body:start]):
                replies.append(reply)
        self._received = data[start:]
        self._write(replies)

    def _take(self, kind: int, flags: int, number: int, payload: bytes) -> bytes | None:
        """Act on a frame, and give the one that answers it, if any."""
        if kind == _SETTINGS and not flags & _ACK:
            self._settings.update(struct.iter_unpack("!HI", payload))
            return _frame(_SETTINGS, _ACK, 0)
        if kind == _PING and not flags & _ACK:
            return _frame(_PING, _ACK, 0, payload)
        if kind == _WINDOW_UPDATE and not number:
            self._window += int.from_bytes(payload)
        elif stream := self._streams.get(number):
            if kind == _WINDOW_UPDATE:
                stream.credit += int.from_bytes(payload)
            elif kind == _DATA:
                stream.reply += payload
            elif kind == _HEADERS and flags & _END_STREAM:
                status = _STATUS.search(payload)
                self._end(number, _STATUS_NAMES[int(status[1] or status[2])] if status else "no status")
            elif kind == _RESET:
                self._end(number, "stream reset")
        return None

    def _end(self, number: int, outcome: str) -> None:
        future = self._streams.pop(number).outcome
        if not future.done():
            future.set_result(outcome)
