"""Measures and checks one model on every engine, thread count and batch size asked for."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from edged.engines.contract import CPU
from edged.engines.registry import LAST_RESORT, engine_names
from edged.errors import CrashError, EdgedError
from edged.serving.examiner import Examiner
from edged.serving.messages import INT8, Outcome, Placement, Trial
from edged.serving.reading import Reading

PASS, FAIL, UNVERIFIED, SKIPPED = "PASS", "FAIL", "UNVERIFIED", "SKIPPED"


@dataclass(frozen=True)
class Cell:
    placement: Placement
    rows: int
    result: str
    outcome: Outcome | None = None
    note: str = ""


async def sweep(
    reading: Reading,
    examiner: Examiner,
    threads: Sequence[int],
    batches: Sequence[int],
    seconds: float,
    examples: int,
) -> AsyncIterator[Cell]:
    """Each placement gets a process of its own, so that a crash is a result and memory is its alone."""
    named = examiner.settings.engines
    source, _ = reading.source(reading.facts.entries[0])
    standard = await examiner.standard(source)
    rewrites = ("", INT8) if reading.settings.rewrite and source.entry.is_uint8 else ("",)
    for engine in named or engine_names():
        devices = await examiner.devices(engine)
        if isinstance(devices, str):
            yield Cell(Placement(engine, ""), 1, FAIL if named else SKIPPED, note=devices)
            continue
        for device in devices:
            if device.on_request and not named:
                yield Cell(
                    Placement(engine, device.name), 1, SKIPPED, note="used only when named with --engine"
                )
                continue
            for rewrite in rewrites:
                for count in threads if device.name == CPU and engine != LAST_RESORT else (1,):
                    trial = Trial(
                        source, Placement(engine, device.name, count, rewrite), standard, 1, seconds, examples
                    )
                    async for cell in _cells(examiner, trial, batches):
                        yield cell


async def _cells(examiner: Examiner, trial: Trial, batches: Sequence[int]) -> AsyncIterator[Cell]:
    placement, standard = trial.placement, trial.standard
    is_verified = standard is not None and standard.engine == LAST_RESORT
    error = None
    async with examiner.throwaway() as process:
        for rows in sorted({1, *batches}):  # stacks are checked against single rows
            runs = max(trial.runs // rows, 1) if rows in batches else 1
            try:
                outcome: Outcome = await process.ask(replace(trial, rows=rows, runs=runs))
            except EdgedError as failure:
                # An engine may refuse a model that it was not asked for by name; it may never crash.
                has_crashed = isinstance(failure, CrashError)
                is_fault = has_crashed or (
                    rows == 1 and bool(examiner.settings.engines) and not placement.rewrite
                )
                note = f"its process {failure}" if has_crashed else str(failure)
                yield Cell(placement, rows, FAIL if is_fault else SKIPPED, note=note)
                return
            error = error if outcome.error is None else outcome.error
            result = FAIL if outcome.fault else PASS if is_verified else UNVERIFIED
            if rows in batches or outcome.fault:
                yield Cell(
                    placement, rows, result, replace(outcome, error=error), outcome.fault or outcome.note
                )
            if outcome.fault:
                return
