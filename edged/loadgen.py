"""Puts load on anything that can be called, and says how it fared. Every run is bounded in time and count."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from time import perf_counter

Call = Callable[[], Awaitable[object]]  # one request: it returns if answered and raises if not

MAX_CALLS = 1_000_000
GRACE = 10.0  # seconds that calls still in flight at the end are waited for
UNANSWERED = "unanswered"  # the failure of a call that outlasts that


@dataclass(frozen=True)
class Report:
    seconds: float  # from the first call's start to the last one's end
    latencies: tuple[float, ...]  # of the answered calls, in seconds, shortest first
    failures: Mapping[str, int]

    @property
    def answers(self) -> int:
        return len(self.latencies)

    @property
    def calls(self) -> int:
        return self.answers + sum(self.failures.values())

    @property
    def answers_per_second(self) -> float:
        return self.answers / self.seconds

    def in_time(self, deadline: float) -> int:
        """How many answers came within `deadline` seconds."""
        return sum(latency <= deadline for latency in self.latencies)

    def percentile(self, percent: float) -> float:
        """The latency that this share of the answers kept to; NaN if there were none."""
        if not self.latencies:
            return math.nan
        return self.latencies[max(math.ceil(percent * self.answers / 100), 1) - 1]

    @property
    def p50(self) -> float:
        return self.percentile(50)

    @property
    def p99(self) -> float:
        return self.percentile(99)


def _type_name(error: Exception) -> str:
    return type(error).__name__


async def closed_loop(
    call: Call,
    *,
    in_flight: int,
    seconds: float,
    max_calls: int = MAX_CALLS,
    grace: float = GRACE,
    name_failure: Callable[[Exception], str] = _type_name,
) -> Report:
    """Keep `in_flight` calls going, each started as another ends. This finds a server's capacity."""
    _require_positive(in_flight=in_flight, seconds=seconds, max_calls=max_calls)
    run = _Run(call, name_failure)

    async def caller() -> None:
        while run.calls < max_calls and (now := perf_counter()) < run.start + seconds:
            await run.send(now)

    callers = [asyncio.create_task(caller()) for _ in range(min(in_flight, max_calls))]
    try:
        await asyncio.wait(callers, timeout=seconds + grace)
    finally:
        await _cancel(callers)
    return run.report()


async def open_loop(
    call: Call,
    *,
    rate: float,
    seconds: float,
    max_calls: int = MAX_CALLS,
    grace: float = GRACE,
    name_failure: Callable[[Exception], str] = _type_name,
) -> Report:
    """Start `rate` calls a second, whatever becomes of them. This shows a server under overload.

    Latency counts from when a call was due, so that a stall cannot hide by holding back later calls.
    """
    _require_positive(rate=rate, seconds=seconds, max_calls=max_calls)
    run = _Run(call, name_failure)
    planned = min(math.ceil(rate * seconds), max_calls)
    pending: set[asyncio.Task[None]] = set()
    give_up = run.start + seconds + grace
    try:
        for number in range(planned):
            due = run.start + number / rate
            await asyncio.sleep(due - perf_counter())
            if perf_counter() > give_up:
                break
            task = asyncio.create_task(run.send(due))
            pending.add(task)
            task.add_done_callback(pending.discard)
        # The last call has its interval too, or the rate would come out above the one offered.
        await asyncio.sleep(min(run.start + planned / rate, run.start + seconds) - perf_counter())
        if pending:
            await asyncio.wait(pending, timeout=give_up - perf_counter())
    finally:
        await _cancel(pending)
    run.calls = planned  # a call that this machine was too slow to send went unanswered too
    return run.report()


class _Run:
    """The tally of one run."""

    def __init__(self, call: Call, name_failure: Callable[[Exception], str]) -> None:
        self._call = call
        self._name_failure = name_failure
        self._latencies: list[float] = []
        self._failures: Counter[str] = Counter()
        self.calls = 0
        self.start = perf_counter()

    async def send(self, due: float) -> None:
        self.calls += 1
        try:
            await self._call()
        except Exception as error:
            self._failures[self._name_failure(error)] += 1
        else:
            self._latencies.append(perf_counter() - due)

    def report(self) -> Report:
        seconds = perf_counter() - self.start
        unanswered = self.calls - len(self._latencies) - self._failures.total()
        failures = self._failures + Counter({UNANSWERED: unanswered})
        return Report(seconds, tuple(sorted(self._latencies)), dict(failures))


async def _cancel(tasks: Collection[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} is {value}; it must be a finite number above 0")
