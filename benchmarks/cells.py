"""One server's turn in a round: start it, measure each cell, check every answer and stop it."""

import asyncio
import itertools
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import processes
from benchmarks.contract import BenchmarkError, Send, Server, free_address
from benchmarks.workloads import Picture, Workload
from edged.loadgen import Report, closed_loop, open_loop

CELLS = ("throughput", "latency", "memory", "overload", "start")
IN_FLIGHT = 8
DEADLINE = 0.1
PATIENCE = 60.0  # seconds for a start, and the timeout of calls in cells that have no deadline
WARM_UP = 0.4
MIB = 1 << 20


@dataclass(frozen=True)
class Plan:
    model: Path
    workloads: Sequence[Workload]  # latency and overload use the first
    cells: Collection[str]
    seconds: float


@dataclass(frozen=True)
class Row:
    title: str
    decimals: int = 0
    more_is_better: bool = False
    compared: bool = True


@dataclass(frozen=True)
class Turn:
    figures: dict[Row, float] = field(default_factory=dict)
    overload_outcomes: dict[str, int] = field(default_factory=dict)


def cpu_row(workload: Workload) -> Row:
    return Row(f"CPU-ms a request, {workload.name}", 2)


async def take_turn(server: Server, plan: Plan) -> Turn:
    with tempfile.TemporaryDirectory(prefix="edged-benchmark-") as scratch:
        address = free_address()
        command = server.command(plan.model, address, Path(scratch))
        log = Path(scratch, "log")
        started = time.perf_counter()
        try:
            with processes.running(command, log) as process:
                await _first_answer(server, process, address, plan)
                start = time.perf_counter() - started
                while not processes.is_idle(process) and time.perf_counter() < started + PATIENCE:
                    pass
                async with server.connect(address) as send:
                    turn = await _measure(_Client(server, send, plan.model), process, plan)
        except (BenchmarkError, psutil.Error) as error:
            output = "\n".join(log.read_text(errors="replace").splitlines()[-80:])
            raise BenchmarkError(f"{server.name}: {error}\nIts last output:\n{output}") from error
    if "start" in plan.cells:
        turn.figures[Row("First answer after a restart, s", 2)] = start
    return turn


async def _first_answer(server: Server, process: psutil.Popen, address: str, plan: Plan) -> None:
    picture = plan.workloads[0].pictures[0]
    request = server.request(plan.model, picture.jpeg)
    give_up = time.perf_counter() + PATIENCE
    while process.poll() is None:
        try:
            async with server.connect(address) as send:
                reply = await send(request, PATIENCE)
        except Exception as error:
            if server.name_failure(error) not in server.starting or time.perf_counter() > give_up:
                raise BenchmarkError(f"it gave no first answer: {error}") from error
            await asyncio.sleep(0.01)
        else:
            return _check(server, picture, reply)
    raise BenchmarkError(f"it exited with status {process.returncode} before its first answer")


def _check(server: Server, picture: Picture, reply: bytes) -> None:
    if not picture.fits(classes := server.classes(reply)):
        best = max(picture.probabilities)
        raise BenchmarkError(
            f"it answered {classes} for {picture.path}, "
            f"where LiteRT gives class {picture.probabilities.index(best)} a score of {best:.2f}"
        )


class _Calls:
    """A workload's requests, in turn. Serialising comes before the run and checking after it."""

    def __init__(self, client: "_Client", workload: Workload, timeout: float) -> None:
        self._client = client
        self._pictures = workload.pictures
        self._timeout = timeout
        requests = [client.server.request(client.model, picture.jpeg) for picture in workload.pictures]
        self._requests = itertools.cycle(enumerate(requests))
        self._replies: set[tuple[int, bytes]] = set()

    async def __call__(self) -> None:
        number, request = next(self._requests)
        self._replies.add((number, await self._client.send(request, self._timeout)))

    def check(self) -> None:
        for number, reply in self._replies:
            _check(self._client.server, self._pictures[number], reply)


@dataclass(frozen=True)
class _Client:
    server: Server
    send: Send
    model: Path

    async def steady(self, workload: Workload, in_flight: int, seconds: float) -> Report:
        calls = _Calls(self, workload, PATIENCE)
        report = await closed_loop(
            calls, in_flight=in_flight, seconds=seconds, name_failure=self.server.name_failure
        )
        if report.failures:
            raise BenchmarkError(f"with {in_flight} in flight, calls failed: {report.failures}")
        calls.check()
        return report

    async def flood(self, workload: Workload, rate: float, seconds: float) -> Report:
        calls = _Calls(self, workload, DEADLINE)
        report = await open_loop(calls, rate=rate, seconds=seconds, name_failure=self.server.name_failure)
        calls.check()
        return report


async def _measure(client: _Client, process: psutil.Process, plan: Plan) -> Turn:
    turn = Turn()
    first = plan.workloads[0]
    if "throughput" in plan.cells or "memory" in plan.cells:
        capacities = [await _throughput(client, process, each, plan, turn) for each in plan.workloads]
    elif "overload" in plan.cells:
        capacities = [await _throughput(client, process, first, plan, turn)]
    if "latency" in plan.cells:
        await client.steady(first, 1, WARM_UP / 2)
        report = await client.steady(first, 1, plan.seconds / 2)
        turn.figures[Row(f"Median latency alone, {first.name}, ms", 1)] = report.p50 * 1000
        turn.figures[Row(f"p99 latency alone, {first.name}, ms", 1)] = report.p99 * 1000
    if "memory" in plan.cells:
        turn.figures[Row("PSS after load, MiB")] = processes.pss(process) / MIB
        turn.figures[Row("PSS with no library shared, MiB")] = processes.pss_alone(process) / MIB
    if "overload" in plan.cells:  # last, as it leaves some servers with a backlog
        await _overload(client, first, capacities[0], plan, turn)
    return turn


async def _throughput(
    client: _Client, process: psutil.Process, workload: Workload, plan: Plan, turn: Turn
) -> float:
    await client.steady(workload, IN_FLIGHT, WARM_UP)
    server_before, client_before = processes.cpu_seconds(process), time.process_time()
    report = await client.steady(workload, IN_FLIGHT, plan.seconds)
    client_cpu = time.process_time() - client_before
    server_cpu = processes.cpu_seconds(process) - server_before
    turn.figures[Row(f"Requests/s, {workload.name}", more_is_better=True)] = report.answers_per_second
    turn.figures[cpu_row(workload)] = server_cpu / report.answers * 1000
    turn.figures[Row(f"Client's CPU-ms, {workload.name}", 2, compared=False)] = (
        client_cpu / report.answers * 1000
    )
    return report.answers_per_second


async def _overload(client: _Client, workload: Workload, capacity: float, plan: Plan, turn: Turn) -> None:
    report = await client.flood(workload, 2 * capacity, plan.seconds)
    in_time = report.in_time(DEADLINE)
    row = Row(f"In time at twice capacity, {workload.name}, % of capacity", more_is_better=True)
    turn.figures[row] = in_time / report.seconds / capacity * 100
    turn.overload_outcomes.update({"in time": in_time, "late": report.answers - in_time, **report.failures})
