"""The ways that one entry of a model might run, tried in the order that serves it soonest."""

import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from edged.engines.contract import CPU, Device
from edged.engines.registry import LAST_RESORT
from edged.errors import EdgedError, ModelError
from edged.logs import log
from edged.serving.background import Backoff
from edged.serving.cache import recall, remember
from edged.serving.ipc.messages import INT8, ModelSource, Placement
from edged.serving.ipc.trials import Standard, Trial
from edged.serving.store.reading import Reading
from edged.serving.trials.result import TrialResult, choose
from edged.serving.trials.runner import TrialRunner
from edged.text import listed

MakeRoom = Callable[[Device], AbstractAsyncContextManager[None]]  # frees what a trial needs, or refuses it
Candidate = tuple[Placement, Device | None]  # without a device, an engine whose devices are still unknown

_UNVERIFIED = "unverified: the reference engine gave no answer to hold it against"


class Candidates:
    def __init__(
        self,
        reading: Reading,
        source: ModelSource,
        trials: TrialRunner,
        may_rewrite: bool,
        make_room: MakeRoom,
    ) -> None:
        self._source, self._trials, self._make_room = source, trials, make_room
        self._name = reading.files.name
        own, entry, allowed = reading.settings, source.entry, trials.settings.engines
        self._named = [name for name in own.engines or allowed if name in allowed or not allowed]
        if own.engines and not self._named:
            raise ModelError(
                f"it asks for the engines {listed(own.engines)}, but the daemon runs {listed(allowed)}"
            )
        is_fixed = not any(any(port.free) for port in entry.inputs)
        may_stack = may_rewrite and entry.stackable and is_fixed and not source.variants
        self._max_rows = own.max_batch if may_stack else 1
        self._rewrites = ("", INT8) if may_rewrite and entry.is_uint8 else ("",)
        self._threads = own.threads and min(own.threads, trials.cores)
        self._digest = reading.snapshot.digest
        self._standard: tuple[Standard | None, bool] | None = None
        # A restart begins with the last choice, and so keeps it.
        self._choice_key = (self._digest, entry.signature, self._named)
        self._last_choice = recall(Placement, self._choice_key) or Placement("")
        engines = sorted(
            self._named or trials.engines,
            key=lambda name: (name == LAST_RESORT, name != self._last_choice.engine),
        )
        self.untried: list[Candidate] = [(Placement(engine, ""), None) for engine in engines]
        self.results: list[TrialResult] = []
        self.retry = Backoff(1.0, 3600.0)

    @property
    def to_retry(self) -> list[TrialResult]:
        failed = [result for result in self.results if result.failure and not result.is_lasting]
        return failed + self._without_variants

    @property
    def _without_variants(self) -> list[TrialResult]:
        """Variants are tried last, and only on the placements that were chosen."""
        chosen = choose(result for result in self.results if result.passed)
        return [result for result in chosen if self._source.variants and not result.variants]

    @property
    def due_at(self) -> float:
        """When there is something to try."""
        return -math.inf if self.untried else self.retry.due_at if self.to_retry else math.inf

    async def try_next(self) -> TrialResult | None:
        """One trial, a placement's variants, or a look at an engine's devices. Cancelling loses nothing."""
        self.untried = self.untried or [(result.placement, result.device) for result in self.to_retry]
        placement, device = self.untried[0]
        if plain := next((r for r in self.results if r.placement == placement and r.passed), None):
            self.results[self.results.index(plain)] = await self._try_variants(plain)
            found: list[Candidate] | TrialResult = []
        else:
            found = await (self._try(placement, device) if device else self._survey(placement.engine))
            self.results = [result for result in self.results if result.placement != placement]
        if isinstance(found, list):
            self.untried[:1] = found
        else:
            del self.untried[0]
            self.results.append(found)
        if not self.untried and not plain:
            self.untried = [(result.placement, result.device) for result in self._without_variants]
        if not self.untried:
            self._finish()
        return None if isinstance(found, list) else found

    def _finish(self) -> None:
        self._standard = None
        self.retry.fail()
        on_cpu = choose(each for each in self.results if each.passed and each.placement.device == CPU)
        if on_cpu and on_cpu[0].placement != self._last_choice:
            remember(on_cpu[0].placement, self._choice_key)

    async def _survey(self, engine: str) -> list[Candidate] | TrialResult:
        if engine == LAST_RESORT and not self._named and any(result.passed for result in self.results):
            return []
        if isinstance(devices := await self._trials.devices(engine), TrialResult):
            return devices
        found: list[Candidate] = [
            (Placement(engine, device.name, (device.name == CPU and self._threads) or 1, rewrite), device)
            for device in devices
            if not device.only_for or device.only_for in self._source.entry.operators
            for rewrite in (("",) if device.on_request and not self._named else self._rewrites)
        ]
        return sorted(found, key=lambda candidate: candidate[0] != self._last_choice)

    async def _try(self, placement: Placement, device: Device) -> TrialResult:
        if device.on_request and not self._named:
            return TrialResult(
                placement, device, failure="it is the CPU in disguise, and used only when named"
            )
        source, key, wide = self._source, self._key(placement, device), self._wide(placement)
        if known := recall(TrialResult, key):
            return known
        try:
            async with self._make_room(device):
                standard, is_lasting = self._standard or await self._trials.standard(source)
                self._standard = (standard, True) if is_lasting else None
                result = await self._trials.run(
                    Trial(source, placement, standard), device, self._max_rows, wide
                )
        except ModelError as error:
            return TrialResult(placement, device, failure=str(error))
        if standard is None or standard.engine != LAST_RESORT:
            result = _noted(result, _UNVERIFIED)
        result = replace(result, is_lasting=result.is_lasting and is_lasting)
        if result.is_lasting:
            remember(result, key)
        return result

    async def _try_variants(self, plain: TrialResult) -> TrialResult:
        """The result stays as it is if they could not be tried for now."""
        assert plain.device is not None
        try:
            async with self._make_room(plain.device):
                result = await self._trials.with_variants(self._source, plain)
        except EdgedError as error:
            log.info(
                "%s: its variants will be tried again later, as their trial failed: %s", self._name, error
            )
            return plain
        used = ", ".join(each.name for each in result.variants if not each.failure)
        refused = [f"not as {each.name}: {each.failure}" for each in result.variants if each.failure]
        result = _noted(result, used and f"also as {used}", *refused[-1:])
        if result.is_lasting:  # in the plain one's place, so that a restart has them from its first answer
            remember(result, self._key(plain.placement, plain.device))
        return result

    def _wide(self, placement: Placement) -> int:
        """A lone request may get all cores, where the threads are the daemon's to choose."""
        is_ours = placement.device == CPU and not self._threads and placement.engine != LAST_RESORT
        return self._trials.cores if is_ours else 1

    def _key(self, placement: Placement, device: Device) -> object:
        options = self._trials.settings.engine_options.get(placement.engine)
        fed = self._source.entry, self._source.recipe, self._source.variants
        return self._digest, fed, placement, options, device, self._max_rows, self._wide(placement)


def _noted(result: TrialResult, *notes: str) -> TrialResult:
    if not result.passed or not notes:
        return result
    return replace(
        result, passed=replace(result.passed, note="; ".join(filter(None, (*notes, result.passed.note))))
    )
