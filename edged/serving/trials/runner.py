"""Finds out, in throwaway processes, what a model is and whether an engine runs it."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from edged.engines.contract import CPU, Device
from edged.engines.registry import LAST_RESORT, engine_names
from edged.errors import CrashError, EdgedError, FaultError, ModelError, is_transient
from edged.graph.facts import Facts
from edged.serving.cache import recall, remember
from edged.serving.ipc.child import Child
from edged.serving.ipc.messages import Batch, Done, Load, ModelSource, Placement, Stack, Unload
from edged.serving.ipc.trials import Describe, Expect, Measurement, Standard, Survey, Trial, VariantTrial
from edged.serving.trials import spot_check
from edged.serving.trials.result import TrialResult, VariantResult
from edged.settings.daemon import Settings

if TYPE_CHECKING:
    from edged.serving.store.snapshot import Snapshot

Ask = Callable[[object], Awaitable[Any]]  # gives the reply, or raises an EdgedError

_STACK_SIZES = (4, 16, 32)
_WORTHWHILE, _WORTHWHILE_ON_DEVICES = 0.85, 0.98  # of the time for each row at the size before
_NEVER_STACKS = 0.05  # seconds: on a CPU, a row that takes this long already keeps the core busy
_NEVER_SPLITS = 0.0003  # and one that takes less than this is over before other threads wake


class TrialRunner:
    def __init__(self, settings: Settings, cores: int) -> None:
        self.settings, self.cores = settings, cores
        self.engines = engine_names()
        self.niceness = 0  # of the processes that it starts
        self._surveys: dict[str, list[Device] | str] = {}

    @asynccontextmanager
    async def throwaway(self, seconds: float | None = None) -> AsyncIterator[Ask]:
        """A process for questions that might crash it."""
        child = Child(self.settings.engine_options, niceness=self.niceness)
        try:
            yield partial(child.ask, seconds=seconds or self.settings.trial_seconds)
        finally:
            await child.end()

    async def devices(self, engine: str) -> list[Device] | TrialResult:
        """The engine's devices, or why it has none."""
        nowhere = Placement(engine, "")
        if engine not in self._surveys:
            try:
                async with self.throwaway() as ask:
                    self._surveys[engine] = await ask(Survey(engine))
            except EdgedError as error:
                if is_transient(error):
                    return TrialResult(nowhere, failure=_cause(error, "opened it"), is_lasting=False)
                self._surveys[engine] = _cause(error, "opened it")
        found = self._surveys[engine]
        return TrialResult(nowhere, failure=found) if isinstance(found, str) else found

    async def facts(self, snapshot: "Snapshot") -> Facts:
        facts = recall(Facts, snapshot.digest)
        if facts is None:
            try:
                async with self.throwaway() as ask:
                    facts = await ask(Describe(snapshot.path))
            except CrashError as error:
                raise ModelError(_cause(error, "read it")) from error
            remember(facts, snapshot.digest)
        return facts

    async def standard(self, source: ModelSource) -> tuple[Standard | None, bool]:
        """The reference's answer, or where it has none in time, TFLite's; and whether that is lasting."""
        is_lasting = True
        for engine in (LAST_RESORT, "tflite"):
            start = time.monotonic()
            try:
                async with self.throwaway(self.settings.reference_seconds) as ask:
                    return await ask(Expect(source, Placement(engine))), is_lasting
            except EdgedError as error:
                was_too_slow = time.monotonic() - start > self.settings.reference_seconds
                is_lasting &= was_too_slow or not is_transient(error)
        return None, is_lasting

    async def run(self, trial: Trial, device: Device, max_rows: int, wide: int) -> TrialResult:
        result, start = TrialResult(trial.placement, device), time.monotonic()
        try:
            async with self.throwaway() as ask:
                measured: Measurement = await ask(trial)
                if measured.fault:
                    return replace(result, failure=measured.fault)
                result = replace(result, stacks=(measured.stack,))
                # The reference is too slow to ask again, and has no driver that could go wrong.
                if trial.placement.engine != LAST_RESORT and (
                    done := await _answer(ask, trial.source, result)
                ):
                    result = replace(result, fingerprint=spot_check.fingerprint(trial.source, done))
                result = await _widen(ask, trial, replace(result, passed=measured), max_rows, wide)
                return replace(result, trial_seconds=time.monotonic() - start)
        except EdgedError as error:
            failure = f"its trial {error}" if isinstance(error, CrashError) else str(error)
            is_lasting = isinstance(error, ModelError | FaultError) and not is_transient(error)
            return TrialResult(trial.placement, device, failure=failure, is_lasting=is_lasting)

    async def with_variants(self, source: ModelSource, result: TrialResult) -> TrialResult:
        """A row's memory becomes that of the largest, so that any of them can take the model's place.

        Raises the cause of a failure that may pass.
        """
        tried, start = [], time.monotonic()
        async with self.throwaway() as ask:
            for variant in source.variants:
                try:
                    memory = await ask(VariantTrial(source, result.placement, variant))
                    tried.append(VariantResult(variant.name, memory))
                except EdgedError as error:
                    if is_transient(error):
                        raise
                    tried.append(VariantResult(variant.name, failure=_cause(error, "tried it")))

        def with_room(row: Stack) -> Stack:
            return replace(row, memory=max([row.memory, *(each.memory for each in tried)]))

        return replace(
            result,
            stacks=(with_room(result.stacks[0]), *result.stacks[1:]),
            wide=result.wide and with_room(result.wide),
            variants=tuple(tried),
            trial_seconds=result.trial_seconds + time.monotonic() - start,
        )

    async def recheck(self, source: ModelSource, result: TrialResult) -> str:
        """Why an engine that passed its trial would fail now; empty if it would not."""
        try:
            async with self.throwaway(load_limit(self.settings, result.trial_seconds)) as ask:
                done = await _answer(ask, source, result)
        except EdgedError as error:
            return _cause(error, "checked it")
        return spot_check.fault(source, done, result.fingerprint) if done and result.fingerprint else ""


def load_limit(settings: Settings, took_before: float, failures: int = 0) -> float:
    """When a load counts as hung: later after each failure, in case it was only slow."""
    limit = (5 * settings.hang_seconds + 10 * took_before) * (1 + failures) if took_before else math.inf
    return min(limit, settings.trial_seconds)


def _cause(error: EdgedError, doing: str) -> str:
    return f"the process that {doing} {error}" if isinstance(error, CrashError) else str(error)


async def _answer(ask: Ask, source: ModelSource, result: TrialResult) -> Done | None:
    """Load it as a worker would, and put the spot check's question, if it has one."""
    await ask(Load(0, source, result.placement, result.stacks[:1]))
    item = spot_check.question(source)
    done: Done | None = await ask(Batch(0, [item])) if item else None
    await ask(Unload(0))
    return done


async def _widen(ask: Ask, trial: Trial, result: TrialResult, max_rows: int, wide: int) -> TrialResult:
    """Adds more threads and more rows, where they work and pay. What fails here is only left out."""
    errors: list[EdgedError] = []

    async def measure(variant: Trial) -> Stack | None:
        try:
            measured: Measurement = await ask(variant)
        except EdgedError as error:
            errors.append(error)
            return None
        return None if measured.fault else measured.stack

    if wide > 1 and result.seconds > _NEVER_SPLITS:
        on_all_cores = replace(trial, placement=replace(trial.placement, threads=wide))
        result = replace(result, wide=await measure(on_all_cores))
    stacks, is_cpu = list(result.stacks), trial.placement.device == CPU
    # A device has few lanes, and a larger stack also saves them trips that a trial does not see.
    worthwhile = _WORTHWHILE if is_cpu else _WORTHWHILE_ON_DEVICES
    sizes = sorted({min(size, max_rows) for size in (*_STACK_SIZES, max_rows)} - {1})
    for rows in () if is_cpu and result.seconds >= _NEVER_STACKS else sizes:
        stack = await measure(replace(trial, rows=rows))
        if stack is None or stack.seconds / rows > worthwhile * stacks[-1].seconds / stacks[-1].rows:
            break
        stacks.append(stack)
    return replace(result, stacks=tuple(stacks), is_lasting=not any(map(is_transient, errors)))
