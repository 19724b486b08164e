"""A few turns for many callers, shared among their connections so that a flood on one holds up no other."""

import asyncio
from collections import deque
from collections.abc import Callable

from edged.errors import ResourceExhaustedError

_CROWD = 16  # waiting


class Turns:
    """In a crowd, a connection has one turn at a time.

    Its other calls then wait here, where connections take turns, and not in gRPC, where they do not.
    """

    def __init__(self, count: int, max_waiting: int, is_overloaded: Callable[[], bool] = bool) -> None:
        self.waiting = 0
        self._is_overloaded = is_overloaded
        self._count, self._max_waiting = count, max_waiting
        self._holders: list[str] = []
        self._narrowed: asyncio.TimerHandle | None = None
        self._lines: dict[str, deque[asyncio.Future[bool]]] = {}  # by peer, the next to be served first

    async def take(self, name: str) -> None:
        """For the connection of this name; empty for one that is not known by name."""
        if self._is_free and self._may_go(name):
            self._holders.append(name)
            return
        turn = asyncio.get_running_loop().create_future()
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
                self.give_back(name)
            raise

    def give_back(self, name: str) -> None:
        self._holders.remove(name)
        self._hand_out()

    def holds_up(self, name: str) -> bool:
        """Whether this connection's other calls wait for the turn that it has."""
        return name in self._lines and not self._may_go(name)

    def narrow(self, seconds: float) -> None:
        """One at a time, for so long."""
        if self._narrowed:
            self._narrowed.cancel()
        self._narrowed = asyncio.get_running_loop().call_later(seconds, self._widen)

    @property
    def _is_free(self) -> bool:
        return len(self._holders) < (1 if self._narrowed else self._count)

    def _may_go(self, name: str) -> bool:
        return not (name and name in self._holders and (self.waiting >= _CROWD or self._is_overloaded()))

    def _widen(self) -> None:
        self._narrowed = None
        self._hand_out()

    def _hand_out(self) -> None:
        while self._is_free and (name := next(filter(self._may_go, self._lines), None)) is not None:
            self._lines[name] = line = self._lines.pop(name)  # to the back
            if not (turn := self._leave(name, line[0])).done():
                turn.set_result(True)
                self._holders.append(name)

    def _leave(self, name: str, turn: asyncio.Future[bool]) -> asyncio.Future[bool]:
        self._lines[name].remove(turn)
        self.waiting -= 1
        if not self._lines[name]:
            del self._lines[name]
        return turn
