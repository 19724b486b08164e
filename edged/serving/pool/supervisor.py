"""Keeps one device's worker process alive, with the instances that are wanted, and owns its capacity."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from edged.board.process import release_memory
from edged.errors import CrashError, EdgedError, EngineError, is_transient
from edged.logs import log, repeated
from edged.serving.background import Backoff, cancel, keep_running, wait
from edged.serving.ipc.child import Channel, Child
from edged.serving.ipc.messages import Batch, Done, Item, Limits, Load, Unload
from edged.serving.pool.plan import InstanceSpec
from edged.serving.trials import spot_check
from edged.serving.trials.runner import load_limit
from edged.settings.daemon import Settings

_PATIENT_TRIES = 3  # of a start or a load, before requests stop waiting for it
_PING_SECONDS = 1.0  # after work, to give back the memory that it took
_PING_SECONDS_AFTER_A_LOOK = 5.0  # which takes none, and a ping costs as much as two of them


@dataclass(frozen=True)
class Lost:
    """What became of a batch whose worker died."""

    was_hung: bool
    was_the_cause: bool  # its one item, for certain
    may_be_any: bool  # of the batches that were running


@dataclass(eq=False)
class Dispatch:
    """One batch, while it holds an instance, a lane and some cores."""

    instance: "Instance"
    items: list[Item]
    cores: int
    expected_seconds: float
    finish: Callable[["Dispatch", Done | EdgedError | Lost], None]  # called once it holds nothing
    started: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Instance:
    """A spec, and the state of its runners in a worker. It runs one batch at a time."""

    spec: InstanceSpec
    worker: "Worker"
    number: int = field(default_factory=itertools.count().__next__)
    is_loaded: bool = False
    dispatch: Dispatch | None = None
    load_seconds: float = 0.0
    failure: str = ""  # of its last load
    retry: Backoff = field(default_factory=lambda: Backoff(0.1, 60.0))
    check_at: float = math.inf  # when its next spot check is due, at the latest
    batches_to_check: float = math.inf

    @property
    def outage(self) -> str:
        return self.worker.outage or (self.failure if self.retry.failures >= _PATIENT_TRIES else "")

    def is_due_for_a_check(self) -> bool:
        is_due = self.batches_to_check <= 0 or time.monotonic() >= self.check_at
        return is_due and self.is_loaded and not self.dispatch

    def plan_next_check(self) -> None:
        self.batches_to_check, seconds = spot_check.interval(self.spec.placement, self.spec.trial_seconds)
        self.check_at = time.monotonic() + seconds


class Worker:
    def __init__(
        self,
        device: str,
        width: int,
        settings: Settings,
        changed: Callable[[], None],
        blame: Callable[[InstanceSpec, str, bool], object],
    ) -> None:
        """`width` is its cores, or for another device than the CPU its lanes.

        `blame` is called for each placement that may have caused a failure, and says if it surely did.
        """
        self.device, self.width = device, width
        self.wanted: list[Instance] = []
        self.outage = ""  # why it does not start
        self.restarts = 0
        self.started_at = self.start_seconds = 0.0
        self._settings, self._changed, self._blame = settings, changed, blame
        self._limits = Limits(settings.max_pixels, 0, 1)
        self._held: list[Instance] = []  # loaded, or being loaded or unloaded
        self._loading: Instance | None = None
        self._idle: list[Channel] = []
        self.running: dict[Channel, Dispatch] = {}
        self._restart, self._ping_at = Backoff(0.1, 30.0), 0.0
        self._wake = asyncio.Event()
        self._supervisor = keep_running(f"the supervisor of the {device} worker", self._supervise)

    @property
    def free_cores(self) -> int:
        return self.width - sum(each.cores for each in self.running.values()) if self._idle else 0

    @property
    def missing(self) -> list[Instance]:
        """Those that it is loading, or is about to."""
        now = time.monotonic()
        return [each for each in self.wanted if not each.is_loaded and each.retry.due_at <= now]

    @property
    def has_surplus(self) -> bool:
        return not set(self._held) <= set(self.wanted)

    @property
    def is_settled(self) -> bool:
        """Whether it holds what is wanted and nothing else, as far as that can be loaded."""
        return all(each.is_loaded or each.outage for each in self.wanted) and not self.has_surplus

    def assign(self, wanted: list[Instance], limits: Limits) -> None:
        if limits != self._limits:
            self._limits, self._ping_at = limits, 0.0
        self.wanted = wanted
        self._wake.set()

    def send(self, dispatch: Dispatch, limit: float) -> None:
        """For a loaded instance that is free, and no more cores than are."""
        lane, instance = self._idle.pop(), dispatch.instance
        self.running[lane] = instance.dispatch = dispatch
        instance.batches_to_check -= 1
        lane.send(Batch(instance.number, dispatch.items), limit, partial(self._finish, lane))
        runs_model = any(item.rows for item in dispatch.items)
        ping_at = dispatch.started + (_PING_SECONDS if runs_model else _PING_SECONDS_AFTER_A_LOOK)
        if self._ping_at > ping_at:
            self._ping_at = ping_at
            self._wake.set()

    async def stop(self) -> None:
        await cancel(self._supervisor)

    def _finish(self, lane: Channel, outcome: Done | EdgedError | Lost) -> None:
        dispatch = self.running.pop(lane)
        dispatch.instance.dispatch = None
        if not isinstance(outcome, Lost):
            self._idle.append(lane)
        if not dispatch.instance.is_loaded:  # it waits to be unloaded
            self._wake.set()
        dispatch.finish(dispatch, outcome)

    async def _supervise(self) -> None:
        while True:
            self.started_at = time.monotonic()
            try:
                await self._serve(Child(self._settings.engine_options, self.width))
            except EdgedError as error:
                repeated.warning("the %s worker %s; starting another", self.device, error)
                self.restarts += 1
                seconds = self._restart.fail() - self._restart.first
                self.outage = f"its worker {error}" if self._restart.failures > _PATIENT_TRIES else ""
                self._changed()
                await asyncio.sleep(seconds)

    async def _serve(self, child: Child) -> None:
        """One process's life. Ends by raising what became of it."""
        child.lost.add_done_callback(self._take_no_more_work)
        try:
            limit = load_limit(self._settings, self.start_seconds, self._restart.failures)
            await child.ask(self._limits, limit)
            self._restart.reset()
            self.start_seconds, self.outage = time.monotonic() - self.started_at, ""
            self._idle = list(child.lanes)
            while not child.lost.done():
                await self._step(child)
        finally:
            self._take_no_more_work()
            self._held = []
            ending = await child.end()
            self._after_loss(child, f"its worker {ending}")
        raise ending

    def _take_no_more_work(self, _: object = None) -> None:
        for instance in self._held:
            instance.is_loaded = False
        self._idle, self.started_at = [], time.monotonic()
        self._wake.set()

    def _after_loss(self, child: Child, fault: str) -> None:
        loading, self._loading = self._loading, None
        suspects = [loading] if loading else [dispatch.instance for dispatch in self.running.values()]
        for instance in {each.spec.health: each for each in suspects if not child.was_killed}.values():
            self._blame(instance.spec, fault, not self.running)
        is_alone = sum(len(dispatch.items) for dispatch in self.running.values()) == 1
        for lane, dispatch in list(self.running.items()):
            was_the_cause = lane is child.culprit and len(dispatch.items) == 1 if child.culprit else is_alone
            self._finish(lane, Lost(bool(child.hung), was_the_cause, not child.culprit))

    async def _step(self, child: Child) -> None:
        """One step towards the wanted instances, or a wait for the next thing to do."""
        wanted, hang_seconds = set(self.wanted), self._settings.hang_seconds
        surplus = [each for each in self._held if each not in wanted or not each.is_loaded]
        for instance in surplus:
            instance.is_loaded = False
        if spent := next((each for each in surplus if not each.dispatch), None):
            await child.ask(
                Unload(spent.number), load_limit(self._settings, spent.load_seconds), holds_gil=True
            )
            self._held.remove(spent)
            self._changed()
        elif time.monotonic() >= self._ping_at:
            # Lanes have their own time limits; this also finds a process that hangs with nothing to do.
            self._ping_at = time.monotonic() + (_PING_SECONDS if self.running else 5 * hang_seconds)
            await child.ask(self._limits, self._settings.trial_seconds if self.running else 5 * hang_seconds)
            release_memory()  # as the worker just did
        elif not surplus and (missing := self.missing):  # the surplus's memory is needed first
            await self._load(child, missing[0])
            self._changed()
        else:
            retries = (each.retry.due_at for each in self.wanted if not each.is_loaded and not surplus)
            await wait(self._wake, min([self._ping_at, *retries]))

    async def _load(self, child: Child, instance: Instance) -> None:
        spec, start = instance.spec, time.monotonic()
        source, known = spec.source, spec.result.fingerprint
        limit = load_limit(
            self._settings, instance.load_seconds or spec.result.trial_seconds, instance.retry.failures
        )
        ask = partial(child.ask, seconds=limit, holds_gil=True)
        seconds = load_limit(self._settings, spec.result.trial_seconds)
        self._held.append(instance)  # and is unloaded again, unless it passes
        self._loading = instance
        try:
            await ask(Load(instance.number, source, spec.placement, spec.stacks, spec.variants_held, seconds))
            item = spot_check.question(source) if known else None
            if item and (fault := spot_check.fault(source, await ask(Batch(instance.number, [item])), known)):
                raise EngineError(fault)
        except EdgedError as error:
            is_crash = isinstance(error, CrashError)
            instance.failure = f"while loading it, its worker {error}" if is_crash else str(error)
            instance.retry.fail()
            if instance.retry.failures == _PATIENT_TRIES:
                log.error(
                    "%s cannot be loaded on %s: %s", spec.endpoint.name, spec.result.title, instance.failure
                )
            if is_crash:
                raise
            if instance.outage and not is_transient(error):
                self._blame(spec, instance.failure, True)
        else:
            instance.is_loaded, instance.load_seconds = True, time.monotonic() - start
            instance.plan_next_check()
            instance.retry.reset()
        self._loading = None
