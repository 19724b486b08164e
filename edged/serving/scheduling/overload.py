"""Has calls read in groups while the daemon is overloaded.

A refusal costs a tenth of a small model's answer, mostly in waking up with cold caches, and takes that from
the lanes. A group shares the cost, and the short wait loses nothing while a queue is waiting anyway.
"""

import asyncio
import math
import time

_GROUP_SECONDS = 0.005
_OVERLOAD_SECONDS = 0.1  # after a refusal
_LEAST_SECONDS_LEFT = 10 * _GROUP_SECONDS


class Overload:
    def __init__(self) -> None:
        self._until = -math.inf
        self._group: asyncio.Event | None = None

    def is_on(self) -> bool:
        return time.monotonic() < self._until

    def begin(self) -> None:
        """A request was refused while others were waiting."""
        self._until = time.monotonic() + _OVERLOAD_SECONDS

    def end(self) -> None:
        """No job is waiting any more."""
        self._until = -math.inf
        self._release()

    async def join_group(self, seconds_left: float | None) -> None:
        if not self.is_on() or (seconds_left or math.inf) < _LEAST_SECONDS_LEFT:
            return
        if self._group is None:
            self._group = asyncio.Event()
            asyncio.get_running_loop().call_later(_GROUP_SECONDS, self._release)
        await self._group.wait()

    def _release(self) -> None:
        if self._group:
            self._group.set()
            self._group = None
