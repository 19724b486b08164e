"""Measures the same work at three sizes, each ten times the one before."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp
import click

from benchmarks.cells import MIB
from benchmarks.folders import serving_folder
from benchmarks.pool import Daemon
from benchmarks.processes import pss_alone
from benchmarks.scale.loads import LARGE, TINY, add_model, jpeg, own_connection, pictures, rows, sender

Costs = dict[str, float]  # by what they measure, with its unit
Work = Callable[[], Awaitable[object]]

_IDLE_SECONDS, _PATIENCE = 2.0, 120.0
_REQUESTS_EACH = 10


def models(home: Path, counts: Sequence[int]) -> dict[int, Costs]:
    """Copies of one tiny model whose trials are cached, as at a restart. The daemons take turns at load."""
    daemons, costs = {}, {}
    with ExitStack() as stack:
        for count in counts:
            for number in range(count):
                add_model(home / f"{count} models", TINY, f"m{number}")
            start = time.perf_counter()
            daemons[count] = daemon = stack.enter_context(serving_folder(home / f"{count} models"))
            _wait_until_ready(daemon)
            costs[count] = {
                "start, ms": 1000 * (time.perf_counter() - start),
                "start, CPU-ms": _cpu_ms(daemon),
            }
        turns = [{count: asyncio.run(_serve(daemons[count], count)) for count in counts} for _ in range(3)]
        for count, daemon in daemons.items():
            costs[count] |= {name: median(turn[count][name] for turn in turns) for name in turns[0][count]}
            costs[count] |= _at_rest(daemon) | _replace_worker(daemon)
    return costs


async def _serve(daemon: Daemon, count: int) -> Costs:
    """Each model has a caller of its own."""
    async with own_connection(daemon.grpc) as channel:
        calls = [sender(channel, pictures(TINY, name=f"m{number}")) for number in range(count)]
        costs = await _timed(daemon, f"{_REQUESTS_EACH} requests to each", partial(_at_once, calls), 2)
    return costs | await _timed(daemon, "a scrape", partial(asyncio.to_thread, daemon.get, "/metrics"), 2)


def _replace_worker(daemon: Daemon) -> Costs:
    (worker,), start = daemon.process.children(), time.perf_counter()
    worker.kill()
    worker.wait()
    _wait_until_ready(daemon)
    return {"replacing a killed worker, ms": 1000 * (time.perf_counter() - start)}


async def connections(daemon: Daemon, count: int) -> Costs:
    """So many to gRPC and as many to HTTP, all asking at once."""
    async with AsyncExitStack() as stack:
        channels = [await stack.enter_async_context(own_connection(daemon.grpc)) for _ in range(count)]
        session = await stack.enter_async_context(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        )
        by_grpc = [sender(channel, pictures(TINY)) for channel in channels]
        by_http = [partial(_post, session, daemon, TINY, 1)] * count
        costs = await _timed(daemon, "a gRPC request on each", partial(_at_once, by_grpc, 1))
        costs |= await _timed(daemon, "an HTTP request on each", partial(_at_once, by_http, 1))
        return costs | _at_rest(daemon)


async def images(daemon: Daemon, count: int) -> Costs:
    async with own_connection(daemon.grpc) as channel, aiohttp.ClientSession() as session:
        works: dict[str, Work] = {
            "photos for MobileNet": sender(channel, pictures(LARGE, count)),
            "thumbnails": sender(channel, pictures(TINY, count)),
            "thumbnails in an HTTP form": partial(_post, session, daemon, TINY, count),
            "tens of tensor rows": sender(channel, rows(TINY, 10 * count)),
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
            raise click.ClickException(await response.text())
        await response.read()


async def _timed(daemon: Daemon, what: str, work: Work, repeats: int = 5) -> Costs:
    """Medians, after one run to warm up."""
    times, cpu = [], []
    for _ in range(repeats + 1):
        used, start = _cpu_ms(daemon), time.perf_counter()
        await asyncio.wait_for(work(), _PATIENCE)
        times.append(1000 * (time.perf_counter() - start))
        cpu.append(_cpu_ms(daemon) - used)
    return {f"{what}, ms": median(times[1:]), f"{what}, CPU-ms": median(cpu[1:])}


def _at_rest(daemon: Daemon) -> Costs:
    used = _cpu_ms(daemon)
    time.sleep(_IDLE_SECONDS)
    idle = (_cpu_ms(daemon) - used) / _IDLE_SECONDS
    return {"idle, CPU-ms a second": idle, "memory, MiB": pss_alone(daemon.process) / MIB}


def _cpu_ms(daemon: Daemon) -> float:
    """From each process's CPU clock, whose number Linux derives so; /proc counts only in steps of 10 ms."""
    family = (daemon.process, *daemon.process.children())
    return 1000 * sum(time.clock_gettime(~process.pid << 3 | 2) for process in family)


def _wait_until_ready(daemon: Daemon) -> None:
    limit = time.monotonic() + _PATIENCE
    while time.monotonic() < limit:
        with suppress(OSError):
            daemon.get("/readyz")
            return
        time.sleep(0.02)
    raise click.ClickException("edged did not get ready")
