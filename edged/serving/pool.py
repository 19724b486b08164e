"""Keeps one worker process alive for each device, holding the runners that the plan wants."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from edged.engines.contract import CPU
from edged.errors import CrashError, EdgedError
from edged.logs import log, repeated
from edged.serving.budget import Budget
from edged.serving.child import Channel, Child
from edged.serving.messages import Limits, Load, Placement, Unload
from edged.serving.model import Endpoint
from edged.serving.plan import Seat, plan
from edged.settings.daemon import Settings

_FREE_TRIES = 3  # failed loads in a row before a slot is rested
_LONGEST_REST = 60.0
_PING_SECONDS = 2.0


@dataclass(eq=False)
class Slot:
    """A seat, and the state of its runners in a worker."""

    seat: Seat
    worker: "Worker"
    placement: Placement
    number: int = field(default_factory=itertools.count().__next__)
    loaded: bool = False
    busy: bool = False
    row_seconds: float = 0.0  # when it was warmed
    load_seconds: float = 0.0
    failures: int = 0
    failure: str = ""
    rest_until: float = 0.0

    @property
    def is_down(self) -> bool:
        return self.failures >= _FREE_TRIES


class Worker:
    """One device's process. `width` is its cores, or for another device than the CPU its lanes."""

    def __init__(self, device: str, width: int, settings: Settings, changed: Callable[[], None]) -> None:
        self.device, self.width, self.free = device, width, width
        self.idle: list[Channel] = []
        self.tasks_running = 0
        self.tasks_lost = 0  # how many were running when it last died
        self.was_hung = False
        self.culprit: Channel | None = None  # where the cause of that is known, the others are innocent
        self.restarts = 0
        self.started_at = self.start_seconds = 0.0
        self.limits = Limits(settings.max_pixels, 0, 1)
        self.wanted: list[Slot] = []
        self._loaded: list[Slot] = []
        self._settings, self._changed = settings, changed
        self._loading = False
        self._wake = asyncio.Event()
        self._child: Child | None = None
        self._supervisor = asyncio.create_task(self._supervise())

    @property
    def missing(self) -> list[Slot]:
        """The slots that it is loading, or is about to."""
        return [slot for slot in self.wanted if not slot.loaded and slot.rest_until <= time.monotonic()]

    def wake(self) -> None:
        self._wake.set()

    async def stop(self) -> None:
        self._supervisor.cancel()
        with suppress(asyncio.CancelledError):
            await self._supervisor
        if self._child:
            await self._child.end()

    async def _supervise(self) -> None:
        stillborn = 0
        while True:
            self.started_at, stillborn = time.monotonic(), stillborn + 1
            try:
                self._child = child = Child(self.width, excused=lambda: self._loading)
                child.lost.add_done_callback(self._lost)
                await child.connect()
                await self._control(child, self.limits, self.start_seconds, stillborn - 1)
                self.start_seconds, stillborn = time.monotonic() - self.started_at, 0
                self.idle = list(child.lanes)
                await self._converge(child)
            except EdgedError as error:
                ending = await self._child.end() if self._child else str(error)
                self._child = None
            repeated.warning("the %s worker %s; starting another", self.device, ending)
            self.restarts += 1
            for slot in self.wanted if stillborn else ():
                self._failed(slot, f"its worker {ending}")
            await asyncio.sleep(_rest(stillborn))

    def _lost(self, _: object) -> None:
        self.tasks_lost, self.idle, self.started_at = self.tasks_running, [], time.monotonic()
        self.was_hung = bool(self._child and self._child.hung_for)
        self.culprit = self._child.culprit if self._child else None
        for slot in self._loaded:
            slot.loaded = False
        self._loaded = []
        self._changed()
        self.wake()

    async def _converge(self, child: Child) -> None:
        """Bring the loaded slots in line with the wanted ones, one step at a time, until the process dies."""
        while not child.lost.done():
            self._wake.clear()
            unwanted = [slot for slot in self._loaded if slot not in self.wanted]
            if spent := [slot for slot in unwanted if not slot.busy]:
                self._loaded.remove(spent[0])
                await self._control(child, Unload(spent[0].number))
            elif unwanted:  # their memory is needed first
                await asyncio.sleep(0.005)
            elif missing := self.missing:
                await self._load(child, missing[0])
            else:
                # Lanes have their own time limits; this finds a process that hangs with nothing to do.
                patience = (
                    self._settings.trial_seconds if self.tasks_running else 5 * self._settings.hang_seconds
                )
                await child.control.call(self.limits, patience)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PING_SECONDS):
                        await self._wake.wait()
        raise CrashError

    async def _load(self, child: Child, slot: Slot) -> None:
        endpoint, start = slot.seat.endpoint, time.monotonic()
        scoring = endpoint.classifier.scoring if endpoint.classifier else None
        try:
            await self._control(child, self.limits, slot.load_seconds, slot.failures)
            load = Load(slot.number, endpoint.source, slot.placement, slot.seat.stacks, scoring)
            slot.row_seconds = await self._control(child, load, slot.load_seconds, slot.failures)
        except CrashError:
            self._failed(slot, f"while loading it, its worker {await child.end()}")
            raise
        except EdgedError as error:
            self._failed(slot, str(error))
            return
        if not child.lost.done():
            slot.loaded, slot.failures, slot.load_seconds = True, 0, time.monotonic() - start
            self._loaded.append(slot)
            self._changed()

    async def _control(
        self, child: Child, message: object, took_before: float = 0.0, failures: int = 0
    ) -> float:
        """Engines may hold the GIL while they load and unload, so lanes are not timed meanwhile."""
        limit = self._settings.trial_seconds
        if took_before:  # longer after each failure, in case it was only slow
            limit = min(limit, (5 * self._settings.hang_seconds + 10 * took_before) * (1 + failures))
        self._loading = True
        try:
            seconds: float = await child.control.call(message, limit)
        finally:
            self._loading = False
        return seconds

    def _failed(self, slot: Slot, reason: str) -> None:
        slot.failures, slot.failure = slot.failures + 1, reason
        slot.rest_until = time.monotonic() + _rest(slot.failures)
        if slot.failures == _FREE_TRIES:
            log.error("%s cannot be loaded on %s: %s", slot.seat.endpoint.name, slot.placement.engine, reason)
        self._changed()


def _rest(failures: int) -> float:
    return 0.0 if failures < _FREE_TRIES else min(2.0 ** min(failures - _FREE_TRIES, 10), _LONGEST_REST)


class Pool:
    def __init__(self, settings: Settings, budget: Budget) -> None:
        self.settings, self._budget = settings, budget
        self.slots: dict[Endpoint, list[Slot]] = {}
        self.watchers: list[Callable[[], None]] = []  # called whenever a slot comes or goes
        self.workers: dict[str, Worker] = {}
        self._worker(CPU, budget.cores)  # now, so that it imports while the front does

    def assign(self, endpoints: Sequence[Endpoint]) -> None:
        """Serve these from now on. Slots that the new plan still has stay as they are."""
        seats = plan(endpoints, self._budget)
        existing = {slot.seat: slot for slots in self.slots.values() for slot in slots}
        slots = [existing.get(seat) or self._slot(seat) for seat in seats]
        self.slots = {endpoint: [s for s in slots if s.seat.endpoint is endpoint] for endpoint in endpoints}
        in_use = {slot.worker for slot in slots}
        for_pictures = max(self._budget.for_models - sum(seat.memory for seat in seats), 0)
        for worker in self.workers.values():
            worker.wanted = [slot for slot in slots if slot.worker is worker]
            # A CPU lane decodes on the core that it was given; a device's lane has none of its own.
            threads = 1 if worker.device == CPU else self._budget.cores
            worker.limits = Limits(self.settings.max_pixels, for_pictures // max(len(in_use), 1), threads)
            worker.wake()
        self.announce()

    def is_loaded(self, endpoint: Endpoint) -> bool:
        return any(slot.loaded for slot in self.slots.get(endpoint, ()))

    def failure(self, endpoint: Endpoint) -> str:
        """Why nothing can run it for now; empty if something can, or soon will."""
        slots = self.slots.get(endpoint, ())
        if not slots:
            return "it is no longer loaded"
        return slots[0].failure if all(slot.is_down for slot in slots) else ""

    async def settled(self) -> None:
        """Wait until every slot is loaded, or has failed to be."""
        changed = asyncio.Event()
        self.watchers.append(changed.set)
        try:
            while not all(slot.loaded or slot.is_down for slots in self.slots.values() for slot in slots):
                changed.clear()
                await changed.wait()
        finally:
            self.watchers.remove(changed.set)

    async def stop(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self.workers.values()))

    def _slot(self, seat: Seat) -> Slot:
        engine = seat.verdict.engine
        placement = Placement(engine, seat.device, seat.threads, self.settings.engine_options.get(engine, {}))
        return Slot(seat, self._worker(seat.device, seat.width(self._budget)), placement)

    def _worker(self, device: str, width: int) -> Worker:
        if device not in self.workers:
            self.workers[device] = Worker(device, width, self.settings, self.announce)
        return self.workers[device]

    def announce(self) -> None:
        for watcher in list(self.watchers):
            watcher()
