"""Bounds the memory and the time that messages take while they arrive.

gRPC does not say how large a message is until all of it is here. So only a few are read at once, while the
others wait in their senders. Slow ones give up their turn, and are held to the memory that they really take.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from edged.board.process import release_memory, resident_memory
from edged.errors import DeadlineExceededError, EdgedError, ResourceExhaustedError

T = TypeVar("T")

_TURNS = 4
_TICK_SECONDS = 0.1


@dataclass(eq=False)
class _Read:
    timeout: asyncio.Timeout
    has_turn: bool
    is_patient: bool
    ticks: int = 0
    error: EdgedError | None = None


class Intake:
    def __init__(self, max_bytes: int, max_waiting: int, seconds: float, held: Callable[[], int]) -> None:
        """`held` gives the bytes of the requests that have been accepted, which are counted elsewhere."""
        self._max_bytes, self._max_waiting, self._seconds, self._held = max_bytes, max_waiting, seconds, held
        self._reads: dict[_Read, None] = {}  # oldest first
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._free = _TURNS
        self._has_moved = False
        self._baseline: int | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def read(self, receive: Callable[[], Awaitable[T]], is_patient: bool = False) -> T:
        """What `receive` gives. Be patient for a stream's next message, which may not come for hours."""
        if not is_patient:
            if self._free:
                self._free -= 1
            else:
                await self._wait()
        read = _Read(asyncio.timeout(None), not is_patient, is_patient)
        self._reads[read] = None
        self._timer = self._timer or asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        try:
            async with read.timeout:
                return await receive()
        except TimeoutError:
            if read.error:
                raise read.error from None
            raise
        finally:
            del self._reads[read]
            self._has_moved |= read.has_turn
            self._give_way(read)

    async def _wait(self) -> None:
        if len(self._waiting) >= self._max_waiting:
            raise ResourceExhaustedError(f"{self._max_waiting:,} requests are already waiting to be read")
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._pass_turn()
            elif turn in self._waiting:
                self._waiting.remove(turn)
            raise

    def _give_way(self, read: _Read) -> None:
        if read.has_turn:
            read.has_turn = False
            self._pass_turn()

    def _pass_turn(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                return
        self._free += 1

    def _tick(self) -> None:
        reads = [read for read in self._reads if not read.error]
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick) if reads else None
        slow = [read for read in reads if read.ticks]
        for read in reads:
            read.ticks += 1
        growth = self._growth(len(slow))
        is_stuck, self._has_moved = not self._has_moved, False
        for place, read in enumerate(slow):
            if not read.is_patient and read.ticks * _TICK_SECONDS > self._seconds:
                _end(read, DeadlineExceededError(f"the message did not arrive in {self._seconds:g} seconds"))
            elif growth > self._max_bytes and place >= len(slow) / 2:
                _end(read, ResourceExhaustedError("too many large messages are arriving at once; try again"))
            elif is_stuck and growth < self._max_bytes / 2 and len(reads) < self._max_waiting:
                self._give_way(read)

    def _growth(self, slow: int) -> int:
        """Of this process, since slow reads began to overlap. One alone is bounded by max_message."""
        if slow < 2:
            self._baseline = None
            return 0
        self._baseline = self._baseline or resident_memory()
        if resident_memory() - self._baseline - self._held() > self._max_bytes / 2:
            release_memory()  # what is free must not count
        return resident_memory() - self._baseline - self._held()


def _end(read: _Read, error: EdgedError) -> None:
    read.error = error
    read.timeout.reschedule(0)
