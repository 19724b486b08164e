"""Behind the serving, tries each model on its other engines, and keeps the pool on the best of them."""

import asyncio
import time

from edged.logs import log
from edged.serving.examiner import IDLE_WORK, Verdict
from edged.serving.model import Endpoint, ServedModel
from edged.serving.pool import Pool
from edged.serving.repository import Repository

_REVIEW_SECONDS = 1.0
_IDLE_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 10.0


class Improver:
    def __init__(self, pool: Pool, repository: Repository) -> None:
        self._pool, self._repository = pool, repository
        self._tasks: dict[Endpoint, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()  # one trial at a time, for the models in turn
        self._started = asyncio.Event()
        self._reviewer = asyncio.create_task(self._review())
        self._announced: dict[Endpoint, str] = {}

    def add(self, model: ServedModel) -> None:
        self._announce(model.default)
        for verdict in model.default.verdicts:
            _report(model.default, verdict)
        self._tasks[model.default] = asyncio.create_task(self._try_others(model))

    async def drop(self, model: ServedModel) -> None:
        await _cancel([self._tasks.pop(model.default)])
        del self._announced[model.default]

    async def start(self, seconds: float) -> None:
        """Begin the trials, and wait for them this long at most."""
        self._started.set()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    async def stop(self) -> None:
        await _cancel([self._reviewer, *self._tasks.values()])

    async def _try_others(self, model: ServedModel) -> None:
        await self._started.wait()
        for endpoint in model.runnable:
            while verdict := await self._next_verdict(endpoint):
                endpoint.verdicts.append(verdict)
                _report(endpoint, verdict)
                self._pool.replan()
                self._announce(model.default)

    async def _next_verdict(self, endpoint: Endpoint) -> Verdict | None:
        async with self._turn:
            IDLE_WORK.set(self._repository.has_started)
            # A camera never leaves the daemon idle, so in the end a trial makes do with spare CPU time.
            limit = time.monotonic() + _LONGEST_WAIT_SECONDS
            while IDLE_WORK.get() and self._pool.in_use and time.monotonic() < limit:
                await asyncio.sleep(_IDLE_SECONDS)
            return await anext(endpoint.untried, None)

    async def _review(self) -> None:
        """Live timings move, and benched engines come due."""
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            self._pool.replan()
            for endpoint in self._tasks:
                self._announce(endpoint)

    def _announce(self, endpoint: Endpoint) -> None:
        engines = " and ".join(verdict.title for verdict in endpoint.choices())
        if self._announced.get(endpoint) != engines:
            self._announced[endpoint] = engines
            log.info("%s: version %s runs on %s", endpoint.name, endpoint.files.version, engines)


def _report(endpoint: Endpoint, verdict: Verdict) -> None:
    if verdict.failure:
        # An engine that this machine simply lacks is no cause for alarm.
        has_failed = verdict.device and not verdict.device.on_request
        (log.warning if has_failed else log.info)(
            "%s: not on %s: %s", endpoint.name, verdict.title, verdict.failure
        )


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
