"""Measures the same work at three sizes, and what a flood of one model leaves to another.

It fails if ten times the work costs over eleven times as much, or if beside a flooded model, another fails a
request or takes over half a second for one.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
import click

from benchmarks.daemon import fairness
from benchmarks.daemon.fairness import LARGE, TINY, jpeg
from benchmarks.harness import MIB, MODELS, BenchmarkError
from benchmarks.harness.daemon import PATIENCE, Daemon, add_model, new_home, started
from benchmarks.harness.load import connect, pictures, rows, sender
from benchmarks.harness.processes import cpu_clock, pss_alone
from benchmarks.harness.report import Cells, conclude, figure, show
from benchmarks.harness.turns import alternate

Costs = dict[str, float]  # by what they measure, with its unit
Work = Callable[[], Awaitable[object]]

_PARTS = ("images", "connections", "fairness", "models")
_MOST_GROWTH = 11  # work with no fixed part costs ten times as much, give or take the noise
_CONNECTIONS = (10, 100, 1000)
_IDLE_SECONDS = 2.0
_REQUESTS_EACH = 10


def _add(home: Path, name: str, model: str) -> None:
    add_model(home, name, MODELS / f"{model}.tflite", 'normalize = "raw"' if model == TINY else "")


def models(cache: Path, counts: Sequence[int]) -> dict[int, Costs]:
    """Copies of one tiny model whose trials are cached, as at a restart. The daemons take turns at load."""
    daemons, costs = {}, {}
    with ExitStack() as stack:
        for count in counts:
            home = stack.enter_context(new_home())
            (home / "cache").symlink_to(cache)
            for number in range(count):
                _add(home, f"m{number}", TINY)
            start = time.perf_counter()
            daemons[count] = daemon = stack.enter_context(started(home))
            daemon.wait_until_ready()
            costs[count] = {
                "start, ms": 1000 * (time.perf_counter() - start),
                "start, CPU-ms": _cpu_ms(daemon),
            }
        turns = alternate({n: partial(_run, _serve, daemons[n], n) for n in counts}, 3)
        for count, daemon in daemons.items():
            costs[count] |= {name: median(turn[name] for turn in turns[count]) for name in turns[count][0]}
            costs[count] |= _at_rest(daemon) | _replace_worker(daemon)
    return costs


def _run(measure: Callable[[Daemon, int], Coroutine[Any, Any, Costs]], daemon: Daemon, count: int) -> Costs:
    return asyncio.run(measure(daemon, count))


async def _serve(daemon: Daemon, count: int) -> Costs:
    """Each model has a caller of its own."""
    async with connect(daemon.grpc) as channel:
        calls = [sender(channel, pictures(f"m{number}", jpeg(TINY))) for number in range(count)]
        costs = await _timed(daemon, f"{_REQUESTS_EACH} requests to each", partial(_at_once, calls), 2)
    return costs | await _timed(daemon, "a scrape", partial(asyncio.to_thread, daemon.get, "/metrics"), 2)


def _replace_worker(daemon: Daemon) -> Costs:
    (worker,), start = daemon.process.children(), time.perf_counter()
    worker.kill()
    worker.wait()
    daemon.wait_until_ready()
    return {"replacing a killed worker, ms": 1000 * (time.perf_counter() - start)}


async def connections(daemon: Daemon, count: int) -> Costs:
    """So many to gRPC and as many to HTTP, all asking at once."""
    async with AsyncExitStack() as stack:
        channels = [await stack.enter_async_context(connect(daemon.grpc)) for _ in range(count)]
        session = await stack.enter_async_context(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        )
        by_grpc = [sender(channel, pictures(TINY, jpeg(TINY))) for channel in channels]
        by_http = [partial(_post, session, daemon, TINY, 1)] * count
        costs = await _timed(daemon, "a gRPC request on each", partial(_at_once, by_grpc, 1))
        costs |= await _timed(daemon, "an HTTP request on each", partial(_at_once, by_http, 1))
        return costs | _at_rest(daemon)


async def images(daemon: Daemon, count: int) -> Costs:
    async with connect(daemon.grpc) as channel, aiohttp.ClientSession() as session:
        works: dict[str, Work] = {
            "photos for MobileNet": sender(channel, pictures(LARGE, jpeg(LARGE), count)),
            "thumbnails": sender(channel, pictures(TINY, jpeg(TINY), count)),
            "thumbnails in an HTTP form": partial(_post, session, daemon, TINY, count),
            "tens of tensor rows": sender(channel, rows(TINY, MODELS / f"{TINY}.tflite", 10 * count)),
        }
        costs: Costs = {}
        for what, work in works.items():
            costs |= await _timed(daemon, what, work)
        return costs | {"memory, MiB": pss_alone(daemon.process) / MIB}


async def _at_once(calls: Sequence[Work], times: int = _REQUESTS_EACH) -> None:
    async def caller(call: Work) -> None:
        for _ in range(times):
            await call()

    await asyncio.gather(*map(caller, calls))


async def _post(session: aiohttp.ClientSession, daemon: Daemon, model: str, count: int) -> None:
    form = aiohttp.FormData()
    for _ in range(count):
        form.add_field("image", jpeg(model), filename="image")
    async with session.post(f"http://{daemon.http}/v1/classify?model={model}", data=form) as response:
        if not response.ok:
            raise BenchmarkError(await response.text())
        await response.read()


async def _timed(daemon: Daemon, what: str, work: Work, repeats: int = 5) -> Costs:
    """Medians, after one run to warm up."""
    times, cpu = [], []
    for _ in range(repeats + 1):
        used, start = _cpu_ms(daemon), time.perf_counter()
        await asyncio.wait_for(work(), PATIENCE)
        times.append(1000 * (time.perf_counter() - start))
        cpu.append(_cpu_ms(daemon) - used)
    return {f"{what}, ms": median(times[1:]), f"{what}, CPU-ms": median(cpu[1:])}


def _at_rest(daemon: Daemon) -> Costs:
    used = _cpu_ms(daemon)
    time.sleep(_IDLE_SECONDS)
    idle = (_cpu_ms(daemon) - used) / _IDLE_SECONDS
    return {"idle, CPU-ms a second": idle, "memory, MiB": pss_alone(daemon.process) / MIB}


def _cpu_ms(daemon: Daemon) -> float:
    return 1000 * cpu_clock(daemon.process)()


def _show_growth(what: str, costs: Mapping[int, Costs], misses: list[str]) -> None:
    def lines() -> Iterator[Cells]:
        for name in next(iter(costs.values())):
            values = [each[name] for each in costs.values()]
            steps = [after / before for before, after in pairwise(values)]
            if max(steps) > _MOST_GROWTH:
                misses.append(f"{what}: {name} grew {max(steps):.1f} times in a step")
            yield [name, *map(figure, values), *(f"{step:.1f}" for step in steps)]

    show([what, *(f"{size:,}" for size in costs), "First step, times", "Second step"], lines())


@click.command(help=__doc__)
@click.option("--only", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS)
@click.option("--seconds", default=0.5, help="Of each measurement under a flood.")
def main(parts: Sequence[str], seconds: float) -> None:
    misses: list[str] = []
    with new_home() as home:
        for model in (TINY, LARGE):
            _add(home, model, model)
        with started(home, f"max_connections = {max(_CONNECTIONS) + 10}") as daemon:
            daemon.settle()
            if "images" in parts:
                _show_growth(
                    "Pictures in a request", {n: _run(images, daemon, n) for n in (1, 10, 100)}, misses
                )
            if "connections" in parts:
                _show_growth("Connections", {n: _run(connections, daemon, n) for n in _CONNECTIONS}, misses)
            if "fairness" in parts:
                show(fairness.HEADER, fairness.floods(daemon, seconds, misses))
        if "models" in parts:
            _show_growth("Models", models(home / "cache", (1, 10, 100)), misses)
    conclude(misses=misses)
