"""One server's turn in a round: start it, measure each cell, check every answer and stop it."""

import asyncio
import itertools
import math
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import grpc
import psutil

from benchmarks.harness import MIB, BenchmarkError, processes
from benchmarks.harness.load import all_answered, connect
from benchmarks.serving.contract import Answer, GrpcServer, Server
from benchmarks.serving.plans import Plan
from benchmarks.serving.results import MEMORY, NOISE, Row, cpu_row, rate_row, stock_row
from benchmarks.serving.wire import CallError, Send, name_failure
from benchmarks.serving.workloads import Question, Workload
from edged.cli.loadgen import Report, closed_loop, open_loop

IN_FLIGHT = 8
CROWD = 200
DEADLINE = 0.1
PATIENCE = 60.0  # seconds for a start, and the timeout of calls in cells that have no deadline
WARM_UP = 0.15
GLANCE = 0.05  # seconds that show whether a server is at work
RAMP = 0.5  # seconds of an overload that are not counted: an empty queue flatters any server
CROWD_SECONDS = 1.0  # that are counted. A crowd thins out as it backs off, so more would favour edged.
COLLAPSE_SECONDS = 0.5  # that are counted for a peer with no limit, which takes seconds to recover from more

Figures = dict[Row, float]
_Loop = Callable[..., Awaitable[Report]]


async def take_turn(server: Server, plan: Plan, cache: Path) -> Figures:
    """`cache` is where edged keeps its trials' verdicts from one start to the next."""
    with tempfile.TemporaryDirectory(prefix="edged-benchmark-") as scratch:
        address = processes.free_address()
        command = server.command(plan.model, address, Path(scratch))
        command = replace(command, variables={**command.variables, "EDGED_CACHE_DIR": str(cache)})
        log = Path(scratch, "log")
        started = time.perf_counter()
        try:
            with processes.running(command, log, abrupt=bool(server.form)) as process:
                await _first_answer(server, process, address, plan)
                start = time.perf_counter() - started
                await _settle(process, GLANCE if server.form else 0.3)  # edged pauses between trials
                if hosts := processes.open_hosts(process):
                    raise BenchmarkError(f"it has sockets on {', '.join(hosts)}; expected only loopback")
                async with server.connect(address) as send:
                    figures = await _Meter(server, address, send, process, plan).measure()
        except (BenchmarkError, OSError, psutil.Error) as error:
            output = "\n".join(log.read_text(errors="replace").splitlines()[-80:])
            raise BenchmarkError(f"{server.name}: {error}\nIts last output:\n{output}") from error
    if "start" in plan.cells:
        figures[Row("First answer after a restart, s", 2)] = start
    return figures


async def _first_answer(server: Server, process: psutil.Popen, address: str, plan: Plan) -> None:
    picture = plan.workloads[0].pictures[0]
    request = server.request(plan.model, picture.data)
    give_up = time.perf_counter() + PATIENCE
    while process.poll() is None:
        try:
            async with server.connect(address) as send:
                return _check(server, picture, server.answer(await send(request, PATIENCE)))
        except (CallError, OSError) as error:
            if time.perf_counter() > give_up:
                raise BenchmarkError(f"it gave no first answer: {name_failure(error)}") from error
            await asyncio.sleep(0.01)
    raise BenchmarkError(f"it exited with status {process.returncode} before its first answer")


async def _settle(process: psutil.Process, seconds: float) -> None:
    give_up = time.perf_counter() + PATIENCE
    while not await asyncio.to_thread(processes.is_idle, process, seconds):
        if time.perf_counter() > give_up:
            raise BenchmarkError(f"it was still busy after {PATIENCE:.0f} s without a call")


def _check(server: Server, picture: Question, answer: Answer) -> None:
    if not picture.fits(answer):
        raise BenchmarkError(f"it answered {answer} for {picture.path}, where LiteRT gives {picture.right}")


def _usual_rate(report: Report) -> float:
    """Answers a second between stalls. One that lowered the capacity would raise every share of it."""
    step = max(report.answers // 8, 1)
    marks = sorted(report.ends)[::step]
    return step / median(later - mark for mark, later in itertools.pairwise(marks))


class _Meter:
    """Takes a plan's figures from a server that is up."""

    def __init__(self, server: Server, address: str, send: Send, process: psutil.Popen, plan: Plan) -> None:
        self._server = server
        self._address = address
        self._send = send
        self._process = process
        self._plan = plan
        self._first = plan.workloads[0]
        self._figures: Figures = {}

    async def measure(self) -> Figures:
        cells, figures = self._plan.cells, self._figures
        start, others = time.perf_counter(), processes.others_cpu_seconds(self._process)
        if "throughput" in cells or "memory" in cells:
            for workload in self._plan.workloads:
                await self._throughput(workload)
        if "detect" in cells:
            # A network that was resized for 16:9 is not shown the square pictures.
            for workload in self._plan.workloads[: 1 if self._server.name.startswith("fitted") else None]:
                await self._steady(workload, IN_FLIGHT, WARM_UP)
                report = await self._steady(workload, IN_FLIGHT, self._plan.seconds)
                figures[Row(workload.name, 1, True, "detect")] = report.answers_per_second
        if "memory" in cells:
            await self._steady(self._first, 1, 2 * WARM_UP)  # edged has a runner for lone requests
            figures[MEMORY] = processes.pss_alone(self._process) / MIB
        if "latency" in cells:
            await self._steady(self._first, 1, WARM_UP)
            report = await self._steady(self._first, 1, self._plan.seconds)
            figures[Row(f"Median latency alone, {self._first.name}, ms", 1)] = report.p50 * 1000
        if "grpcio" in cells and isinstance(self._server, GrpcServer):
            for workload in self._plan.workloads:
                await self._with_grpcio(self._server, workload)
        if self._plan.overloads:
            await self._overloads()
        others = processes.others_cpu_seconds(self._process) - others
        figures[NOISE] = others / (time.perf_counter() - start)
        return figures

    async def _run(self, loop: _Loop, workload: Workload, timeout: float, seconds: float) -> Report:
        """Send the pictures in turn. Serialising comes before the run and checking after it."""
        pictures = workload.pictures
        requests = [self._server.request(self._plan.model, picture.data) for picture in pictures]
        numbered = itertools.cycle(enumerate(requests))
        replies: set[tuple[int, bytes]] = set()

        async def call() -> None:
            number, request = next(numbered)
            replies.add((number, await self._send(request, timeout)))

        report = await loop(call, seconds=seconds, name_failure=name_failure)
        for number, reply in replies:
            _check(self._server, pictures[number], self._server.answer(reply))
        return report

    async def _steady(self, workload: Workload, in_flight: int, seconds: float) -> Report:
        loop = partial(closed_loop, in_flight=in_flight)
        return all_answered(await self._run(loop, workload, PATIENCE, seconds))

    async def _with_grpcio(self, server: GrpcServer, workload: Workload) -> None:
        """As a user's program calls it: each request is built, and each reply parsed, during the run."""
        pictures, answers = itertools.cycle(workload.pictures), []
        async with connect(self._address) as channel:
            method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(server.method)

            async def call() -> None:
                request = server.request(self._plan.model, (picture := next(pictures)).data)
                answers.append((picture, server.answer(await method(request, timeout=PATIENCE))))

            for seconds in (WARM_UP, self._plan.seconds):
                report = all_answered(await closed_loop(call, in_flight=IN_FLIGHT, seconds=seconds))
        for picture, answer in answers:
            _check(server, picture, answer)
        self._figures[stock_row(workload.name)] = report.answers_per_second

    async def _throughput(self, workload: Workload) -> None:
        await self._steady(workload, IN_FLIGHT, WARM_UP)
        server_before, client_before = processes.cpu_seconds(self._process), time.process_time()
        report = await self._steady(workload, IN_FLIGHT, self._plan.seconds)
        client_cpu = time.process_time() - client_before
        server_cpu = processes.cpu_seconds(self._process) - server_before
        figures = self._figures
        figures[rate_row(workload.name)] = report.answers_per_second
        figures[cpu_row(workload.name)] = server_cpu / report.answers * 1000
        figures[Row(workload.name, 2, kind="client")] = client_cpu / report.answers * 1000

    async def _capacity(self, seconds: float) -> float:
        # Some servers work off calls that nobody waits for, and one may stall with its queue full of them.
        await _first_answer(self._server, self._process, self._address, self._plan)
        await _settle(self._process, GLANCE)
        return _usual_rate(await self._steady(self._first, IN_FLIGHT, seconds))

    async def _overloads(self) -> None:
        """Capacity is taken on both sides of each, since a virtual machine's speed drifts within seconds."""
        seconds = COLLAPSE_SECONDS if self._server.form == "ordinary" else self._plan.seconds
        await self._steady(self._first, IN_FLIGHT, WARM_UP)
        before = await self._capacity(seconds / 3)
        crowd = partial(closed_loop, in_flight=CROWD, back_off=True)
        crowded = min(seconds, CROWD_SECONDS)
        loads: list[tuple[str, _Loop, float, float]] = []
        if "overload" in self._plan.cells:
            loads += [("Goodput at twice capacity", partial(open_loop, rate=2 * before), DEADLINE, seconds)]
        if "crowd" in self._plan.cells:
            loads += [(f"Goodput with {CROWD} callers", crowd, DEADLINE, crowded)]
            loads += [(f"Throughput with {CROWD} patient callers", crowd, math.inf, crowded)]
        for title, loop, deadline, counted in loads:
            report = await self._run(loop, self._first, min(deadline, PATIENCE), RAMP + counted)
            after = await self._capacity(seconds / 3)
            row = Row(f"{title}, % of capacity", more_is_better=True)
            goodput = report.goodput(deadline, RAMP, RAMP + counted)
            self._figures[row] = goodput / mean((before, after)) * 100
            before = after
