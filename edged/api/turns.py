"""A few turns for many callers, shared among their connections so that a flood on one holds up no other."""

import asyncio
from collections import deque
from collections.abc import Callable

from edged.errors import ResourceExhaustedError


class Turns:
    def __init__(self, count: int, max_waiting: int) -> None:
        self.waiting = 0
        self._count, self._max_waiting = count, max_waiting
        self._taken = 0
        self._narrowed: asyncio.TimerHandle | None = None
        self._lines: dict[str, deque[asyncio.Future[bool]]] = {}  # by peer, the next to be served first

    async def take(self, peer: Callable[[], str]) -> None:
        if self._is_free:
            self._taken += 1
            return
        name, turn = peer(), asyncio.get_running_loop().create_future()
        self._lines.setdefault(name, deque()).append(turn)
        self.waiting += 1
        if self.waiting > self._max_waiting:
            longest = max(reversed(self._lines), key=lambda each: len(self._lines[each]))
            if not (last := self._leave(longest, self._lines[longest][-1])).done():
                last.set_result(False)
        try:
            if not await turn:
                raise ResourceExhaustedError(f"{self._max_waiting:,} requests are already waiting to be read")
        except asyncio.CancelledError:
            if turn in self._lines.get(name, ()):
                self._leave(name, turn)
            elif not turn.cancelled() and turn.result():
                self.give_back()
            raise

    def give_back(self) -> None:
        self._taken -= 1
        self._hand_out()

    def narrow(self, seconds: float) -> None:
        """One at a time, for so long."""
        if self._narrowed:
            self._narrowed.cancel()
        self._narrowed = asyncio.get_running_loop().call_later(seconds, self._widen)

    @property
    def _is_free(self) -> bool:
        return self._taken < (1 if self._narrowed else self._count)

    def _widen(self) -> None:
        self._narrowed = None
        self._hand_out()

    def _hand_out(self) -> None:
        while self._lines and self._is_free:
            name = next(iter(self._lines))
            self._lines[name] = line = self._lines.pop(name)  # to the back
            if not (turn := self._leave(name, line[0])).done():
                turn.set_result(True)
                self._taken += 1

    def _leave(self, name: str, turn: asyncio.Future[bool]) -> asyncio.Future[bool]:
        self._lines[name].remove(turn)
        self.waiting -= 1
        if not self._lines[name]:
            del self._lines[name]
        return turn
