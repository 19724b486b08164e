"""Single-thread workers for the peers that are built on asyncio. Pillow and LiteRT let go of the GIL."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.user.classifier import Classifier


class Threads:
    def __init__(
        self, model: Path, workers: int, tuned: bool, max_requests: int, refusal: Callable[[], Exception]
    ) -> None:
        self._thread = threading.local()
        self._pool = ThreadPoolExecutor(workers, initializer=self._load, initargs=(model, tuned))
        self._max_requests = max_requests
        self._refusal = refusal
        self._held = 0

    def _load(self, model: Path, tuned: bool) -> None:
        self._thread.classifier = Classifier(model, tuned)

    def _classify(self, picture: bytes) -> bytes:
        answer: bytes = self._thread.classifier.classify(picture)
        return answer

    async def classify(self, picture: bytes) -> bytes:
        if 0 < self._max_requests <= self._held:
            raise self._refusal()
        self._held += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, self._classify, picture)
        finally:
            self._held -= 1
