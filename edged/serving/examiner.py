"""Finds out, in throwaway processes, what a model is and whether an engine runs it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from edged.engines.contract import CPU, Device
from edged.errors import CrashError, EdgedError, ModelError
from edged.graph.facts import Facts
from edged.serving.cache import recall, remember
from edged.serving.child import Child
from edged.serving.messages import Describe, Passed, Placement, Source, Stack, Survey, Trial
from edged.serving.snapshot import Snapshot
from edged.settings.daemon import Settings

_STACK_SIZES = (4, 16, 32)
_WORTHWHILE = 0.85  # of the time for each row at the size before
_NEVER_PAYS = 0.05  # seconds: on a CPU, a row that takes this long already keeps the core busy


@dataclass(frozen=True)
class Verdict:
    engine: str
    device: Device | None = None
    threads: int = 1
    passed: Passed | None = None
    stacks: tuple[Stack, ...] = ()  # one row, then each larger size that pays
    failure: str = ""


class Examiner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._surveys: dict[str, asyncio.Task[list[Device] | str]] = {}

    def devices(self, engine: str) -> asyncio.Task[list[Device] | str]:
        """The engine's devices, or why it has none."""
        if engine not in self._surveys:
            self._surveys[engine] = asyncio.create_task(self._survey(engine))
        return self._surveys[engine]

    def placement(self, engine: str, device: str, threads: int) -> Placement:
        return Placement(engine, device, threads, self._settings.engine_options.get(engine, {}))

    async def facts(self, snapshot: Snapshot) -> Facts:
        facts = recall(Facts, snapshot.digest)
        if facts is None:
            try:
                async with _throwaway() as child:
                    facts = await self._ask(child, Describe(snapshot.path))
            except CrashError as error:
                raise ModelError(f"the process that read it {error}") from error
            remember(facts, snapshot.digest)
        return facts

    async def verdict(
        self, snapshot: Snapshot, source: Source, engine: str, device: Device, threads: int, max_rows: int
    ) -> Verdict:
        placement = self.placement(engine, device.name, threads)
        key = (snapshot.digest, source.entry, source.recipe, placement, device, max_rows)
        if known := recall(Verdict, key):
            return known
        verdict = Verdict(engine, device, threads)
        try:
            async with _throwaway() as child:
                passed: Passed = await self._ask(child, Trial(source, placement, 1))
                stacks = await self._stacks(child, Trial(source, placement, 1), passed.stack, max_rows)
            verdict, is_lasting = replace(verdict, passed=passed, stacks=stacks), True
        except CrashError as error:
            verdict, is_lasting = replace(verdict, failure=f"its trial {error}"), child.crashed
        except EdgedError as error:  # a device may be short of memory only for now
            verdict, is_lasting = replace(verdict, failure=str(error)), device.name == CPU
        if is_lasting:
            remember(verdict, key)
        return verdict

    async def _stacks(self, child: Child, trial: Trial, single: Stack, max_rows: int) -> tuple[Stack, ...]:
        stacks = [single]
        if trial.placement.device == CPU and single.seconds > _NEVER_PAYS:
            return (single,)
        with suppress(EdgedError):  # a model that cannot be stacked is still served
            for rows in sorted({min(size, max_rows) for size in (*_STACK_SIZES, max_rows)} - {1}):
                stack: Stack = (await self._ask(child, replace(trial, rows=rows))).stack
                if stack.seconds / rows > _WORTHWHILE * stacks[-1].seconds / stacks[-1].rows:
                    break
                stacks.append(stack)
        return tuple(stacks)

    async def _survey(self, engine: str) -> list[Device] | str:
        try:
            async with _throwaway() as child:
                devices: list[Device] = await self._ask(
                    child, Survey(engine, self.placement(engine, CPU, 1).options)
                )
        except CrashError as error:
            return f"the process that opened it {error}"
        except EdgedError as error:
            return str(error)
        return devices

    async def _ask(self, child: Child, message: object) -> Any:
        try:
            return await child.control.call(message, self._settings.trial_seconds)
        except CrashError as error:
            raise CrashError(await child.end()) from error


@asynccontextmanager
async def _throwaway() -> AsyncIterator[Child]:
    child = Child()
    try:
        yield await child.connect()
    finally:
        await child.end()
