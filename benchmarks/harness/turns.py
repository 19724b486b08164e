"""Times contenders in alternating turns, so that heat and other load fall on all alike."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from statistics import median
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")

Timer = Callable[[], float]  # does the work once, and gives its seconds

_SHORT_TURN = 0.05  # seconds: long enough that an engine runs with its own weights in the cache


def in_turns(contenders: Iterable[T], rounds: int) -> Iterator[tuple[int, T]]:
    """Each round's number with each contender. Every other round runs backwards, so drift favours nobody."""
    order = list(contenders)
    return ((number, each) for number in range(rounds) for each in order[:: -1 if number % 2 else 1])


def alternate(turns: Mapping[K, Callable[[], T]], rounds: int) -> dict[K, list[T]]:
    """What each contender's turns gave."""
    results: dict[K, list[T]] = {name: [] for name in turns}
    for _, name in in_turns(turns, rounds):
        results[name].append(turns[name]())
    return results


def timer(work: Callable[[], object]) -> Timer:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return once


def repeat(once: Timer, seconds: float) -> list[float]:
    """The time of each run, for about so long, and at least once."""
    end, times = time.perf_counter() + seconds, [once()]
    while time.perf_counter() < end:
        times.append(once())
    return times


def milliseconds(timers: Mapping[K, Timer], seconds: float) -> dict[K, float]:
    """The median of each, from short turns that last about so long together."""

    def turn(once: Timer) -> list[float]:
        once()  # wakes its threads, and outlasts the spinning of the last contender's
        return repeat(once, _SHORT_TURN)

    times: dict[K, list[float]] = {name: [] for name in timers}
    end = time.perf_counter() + seconds
    while not all(times.values()) or time.perf_counter() < end:
        for name, turns in alternate({name: partial(turn, each) for name, each in timers.items()}, 2).items():
            times[name] += (each for taken in turns for each in taken)
    return {name: 1000 * median(taken) for name, taken in times.items()}
