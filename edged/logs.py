"""The daemon's log: one line for each event, nothing for a good request, and a limit on repeats."""

import logging
import os
import time
from collections import Counter

from edged.text import printable

log = logging.getLogger("edged")
repeated = logging.getLogger("edged.repeated")  # for what can happen as often as a request does

_WINDOW_SECONDS = 60
_LINES_PER_WINDOW = 30
_JOURNAL_LEVELS = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


class _RateLimit(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[object] = Counter()
        self._window = time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() - self._window > _WINDOW_SECONDS:
            if dropped := sum(max(count - _LINES_PER_WINDOW, 0) for count in self._counts.values()):
                log.warning("%d repeated lines were left out", dropped)
            self._counts.clear()
            self._window = time.monotonic()
        origin = record.pathname, record.lineno  # not the text, which asyncio makes anew each time
        self._counts[origin] += 1
        return self._counts[origin] <= _LINES_PER_WINDOW


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = printable(super().format(record))
        if "JOURNAL_STREAM" in os.environ:  # which keeps the time itself, and reads the level from this
            return f"<{_JOURNAL_LEVELS.get(record.levelno, 3)}>{text}"
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return f"{self.formatTime(record, '%H:%M:%S')} {level}{text}"


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    log.setLevel(logging.INFO)
    limit = _RateLimit()
    for logger in (repeated, logging.getLogger("aiohttp.server"), logging.getLogger("asyncio")):
        logger.addFilter(limit)
