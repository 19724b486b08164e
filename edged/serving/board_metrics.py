"""The board's sensors, and what all of the daemon's processes take, as `edged_board_*` metrics."""

import math
import os
import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edged.board.sensors import Usage, available_memory, read_sensors, usage
from edged.serving.budget import Budget

# PSS makes the kernel walk each process's pages, so a burst of scrapes shares one reading.
_USAGE_SECONDS = 1.0


class BoardCollector(Collector):
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._usage: Usage | None = None
        self._read_at = -math.inf
        self._cpu_seconds = 0.0

    def collect(self) -> Iterator[Metric]:
        return (family for family in (*_sensors(), *self._resources()) if family.samples)

    def _resources(self) -> Iterator[Metric]:
        if (now := time.monotonic()) - self._read_at >= _USAGE_SECONDS:
            self._usage, self._read_at = usage(os.getpid()), now
        yield _gauge("memory_budget_bytes", "The memory that the daemon may take.", self._budget.memory)
        yield _gauge("memory_available_bytes", "What the machine has left.", available_memory())
        if self._usage:
            yield _gauge("memory_used_bytes", "PSS of all of the daemon's processes.", self._usage.memory)
            # A worker that is reaped during a reading is missed by it, and a dip would look like a restart.
            self._cpu_seconds = max(self._cpu_seconds, self._usage.cpu_seconds)
            yield CounterMetricFamily(
                "edged_board_cpu_used_seconds",
                "CPU time of all of the daemon's processes.",
                self._cpu_seconds,
            )


def _sensors() -> Iterator[Metric]:
    sensors = read_sensors()
    current = {policy: clock.current for policy, clock in sensors.clocks.items()}
    maximum = {policy: clock.maximum for policy, clock in sensors.clocks.items()}
    yield _gauges("temperature_celsius", "The temperature of each zone.", "zone", sensors.temperatures)
    yield _gauges("cpu_frequency_hertz", "The clock of each group of cores.", "policy", current)
    yield _gauges("cpu_frequency_max_hertz", "The highest clock of each group of cores.", "policy", maximum)
    yield _gauges("throttled", "1 while this cause holds a clock down.", "cause", sensors.throttling)
    yield _gauge("undervoltage", "1 while the supply voltage is too low.", sensors.undervoltage)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"edged_board_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"edged_board_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
