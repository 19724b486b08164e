"""Bounds the memory and the time that messages take while they arrive.

gRPC does not say how large a message is until all of it is here. So only a few are read at once, while the
others wait in their senders. Slow ones give up their turn, and are held to the memory that they really take.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import grpc

from edged.api.growth import Growth
from edged.api.turns import Turns
from edged.errors import DeadlineExceededError, EdgedError, ResourceExhaustedError

T = TypeVar("T")

_TURNS = 4
_NARROW_SECONDS = 1.0  # after a large message, more of its kind are expected, and are read one at a time
_TICK_SECONDS = 0.1
# Loopback carries a whole budget in one tick, so memory is looked at more often in a read's first ticks.
_LOOK_SECONDS, _WATCHED_TICKS = 0.01, 10
_LOOKS_OF_GRACE = 5  # a small message is read in fewer turns of the event loop, however long those take
_STALE_SECONDS = 5.0
_MODEST_ALLOWANCE = 3  # times max_bytes, before modest messages are refused as well
_QUIET_BYTES = 256 << 10  # between two looks, if the streams that have turns are sending nothing large


class _Call(Protocol):
    async def read(self) -> object: ...

    def peer(self) -> str: ...


@dataclass(eq=False)
class _Read:
    timeout: asyncio.Timeout
    turn: Turns | None  # where it has one from
    peer: str
    is_patient: bool
    is_modest: bool
    looks_before: int
    ticks: int = 0
    error: EdgedError | None = None


class Intake:
    def __init__(
        self,
        max_bytes: int,
        max_waiting: int,
        seconds: float,
        held: Callable[[], int],
        is_overloaded: Callable[[], bool] = bool,
    ) -> None:
        """`held` gives the bytes of the requests that have been accepted, which are counted elsewhere."""
        self._max_bytes, self._max_waiting, self._seconds, self._held = max_bytes, max_waiting, seconds, held
        self._reads: dict[_Read, None] = {}  # oldest first
        # Streams have turns of their own, since one that has a turn may be sending nothing at all.
        self._turns = Turns(_TURNS, max_waiting, is_overloaded)
        self._stream_turns = Turns(_TURNS, max_waiting)
        self._has_moved = False
        self._grown = Growth(max_bytes / 2)
        self._looks = 0
        self._ticker: asyncio.TimerHandle | None = None
        self._looker: asyncio.TimerHandle | None = None

    def read_grpc(
        self, call: _Call, is_patient: bool = False, may_be_large: bool = False
    ) -> Awaitable[object]:
        peer = call.peer()
        peer = "" if peer.startswith("unix:") else peer  # gRPC cannot tell those connections apart
        return self.read(partial(_shielded, call, is_patient), is_patient, peer, may_be_large)

    async def read(
        self,
        receive: Callable[[], Awaitable[T]],
        is_patient: bool = False,
        peer: str = "",
        may_be_large: bool = False,
    ) -> T:
        """What `receive` gives. Be patient for a stream's next message, which may not come for hours.

        Each `peer` has its share of the turns. A patient read is modest unless it `may_be_large`: it needs no
        turn, and is the last to be refused.
        """
        is_modest = is_patient and not may_be_large
        if turn := None if is_modest else self._stream_turns if is_patient else self._turns:
            await turn.take(peer)
        read = _Read(asyncio.timeout(None), turn, peer, is_patient, is_modest, self._looks)
        self._reads[read] = None
        if time.monotonic() - self._grown.measured_at > _STALE_SECONDS:
            self._growth()  # for a baseline from before anything arrives
        if not self._ticker:
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        if not (self._looker or is_modest):
            self._looker = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)
        try:
            async with read.timeout:
                message = await receive()
            if turn and isinstance(message, bytes) and len(message) > self._max_bytes / _TURNS:
                turn.narrow(_NARROW_SECONDS)
            return message
        except TimeoutError:
            if read.error:
                raise read.error from None
            raise
        finally:
            read.error = None  # its traceback leads back here, and that loop would hold what had arrived
            del self._reads[read]
            self._has_moved |= read.turn is self._turns
            _give_way(read)

    def _tick(self) -> None:
        self._looks += 1
        has_room = self._shed() < self._max_bytes / 2 and len(self._reads) < self._max_waiting
        reads = [read for read in self._reads if not read.error]
        self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick) if reads else None
        is_stuck, self._has_moved = not self._has_moved, False
        for read in reads:
            read.ticks += 1
            if not read.is_patient and read.ticks * _TICK_SECONDS > self._seconds:
                _end(read, DeadlineExceededError(f"the message did not arrive in {self._seconds:g} seconds"))
            elif (
                read.ticks > 1
                and has_room
                and (is_stuck or read.is_patient or self._turns.holds_up(read.peer))
            ):
                _give_way(read)

    def _look(self) -> None:
        self._looker = None
        if new := [read for read in self._reads if not read.is_modest and read.ticks < _WATCHED_TICKS]:
            self._looker = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)
            self._looks += 1
            is_worth_it = new[0].is_patient or self._looks - new[0].looks_before > 1  # most are gone by then
            limit = min(self._grown.bytes + _QUIET_BYTES, self._max_bytes / 2)
            if is_worth_it and self._shed() < limit:
                for read in (read for read in new if read.is_patient):
                    _give_way(read)

    def _shed(self) -> float:
        """Past the limit, one slow message goes on, which max_message bounds. Gives the growth."""
        if (growth := self._growth()) > self._max_bytes:
            slow = [
                read
                for read in self._reads
                if self._looks - read.looks_before >= _LOOKS_OF_GRACE
                and (not read.is_modest or growth > _MODEST_ALLOWANCE * self._max_bytes)
                and not read.error
            ]
            slow.sort(key=lambda read: read.is_patient)  # an older stream may be sending nothing at all
            for read in slow[1:]:
                if read.turn:
                    read.turn.narrow(_NARROW_SECONDS)
                _end(read, ResourceExhaustedError("too many large messages are arriving at once; try again"))
        return growth

    def _growth(self) -> float:
        """Of this process lately, beyond accepted requests and the first bytes of those that wait."""
        waiting = self._turns.waiting + self._stream_turns.waiting
        return self._grown.measure(self._held() + self._max_bytes * waiting / self._max_waiting)


async def _shielded(call: _Call, is_patient: bool) -> object:
    """gRPC never frees a message that arrives for a read that was cancelled."""
    reading = asyncio.create_task(_next_message(call))
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        if is_patient or not reading.done() or isinstance(reading.result(), bytes):
            raise
        return None  # gRPC has refused the message and ended the call, which is not the caller giving up
    finally:
        del reading  # a traceback leads back here, and would hold a message that still arrives


async def _next_message(call: _Call) -> object:
    with suppress(grpc.aio.BaseError):  # the call has ended, and nobody waits for this any more
        return await call.read()
    return None


def _give_way(read: _Read) -> None:
    turn, read.turn = read.turn, None
    if turn:
        turn.give_back(read.peer)


def _end(read: _Read, error: EdgedError) -> None:
    read.error = error
    read.timeout.reschedule(0)
