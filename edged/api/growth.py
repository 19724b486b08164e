"""How much memory the messages take that are still arriving, which only the process's size shows."""

import time
from contextlib import suppress

from edged.board.process import release_memory, resident_memory

_FORGET_SECONDS = 60.0  # growth that lasts so long is not that of messages on their way


class Growth:
    def __init__(self, notable: float) -> None:
        """Above `notable` bytes, it makes sure that no freed memory is counted."""
        self.bytes, self.measured_at = 0.0, -_FORGET_SECONDS
        self._notable, self._baseline = notable, 0.0

    def measure(self, known: float) -> float:
        """Of this process lately, beyond `known` bytes."""
        with suppress(OSError):  # with no descriptor to spare, the last figure has to do
            now, resident = time.monotonic(), resident_memory()
            forgotten = min((now - self.measured_at) / _FORGET_SECONDS, 1)
            self._baseline += forgotten * max(resident - known - self._baseline, 0)
            if resident - known - self._baseline > self._notable:
                release_memory()
                resident = resident_memory()
            self._baseline, self.measured_at = min(self._baseline, resident), now
            self.bytes = resident - known - self._baseline
        return self.bytes
