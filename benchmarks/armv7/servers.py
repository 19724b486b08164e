"""Runs on an emulated board: what a whole request costs a server in instructions and in memory."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import grpc
import psutil

from benchmarks.harness import BenchmarkError, processes
from benchmarks.harness.processes import Command, free_address
from benchmarks.serving.contract import Answer, GrpcServer
from benchmarks.serving.servers import Plain

_PATIENCE = 900.0  # seconds: emulation is slow, and a first start tries the model
_WARM_UP, _COUNTED = 2, 3
_IN_FLIGHT = 8


class Stock(Plain):
    def command(self, model: Path, address: str, scratch: Path) -> Command:
        plain = super().command(model, address, scratch)
        python, option, _, *arguments = plain.arguments
        return replace(plain, arguments=[python, option, "benchmarks.user.stock", *arguments])


@dataclass(frozen=True)
class Detecting(Stock):
    """The same server, with a detector's user code. ncnn's wheel is unpacked beside the model."""

    code: str = "litert"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        stock = super().command(model, address, scratch)
        path = f"{stock.variables['PYTHONPATH']}:{model.parent}"
        return replace(
            stock, variables={**stock.variables, "PYTHONPATH": path, "BENCHMARK_DETECTOR": self.code}
        )


@dataclass(frozen=True)
class Cost:
    server: float  # instructions in all its processes, and in the kernel on their behalf
    client: float
    answer: Answer


@dataclass(frozen=True)
class _Running:
    server: GrpcServer
    process: psutil.Popen
    channel: grpc.Channel

    def ask(self, request: bytes) -> Answer:
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(self.server.method)
        return self.server.answer(method(request, timeout=_PATIENCE))

    def await_answer(self, request: bytes) -> None:
        give_up = time.monotonic() + _PATIENCE
        while self.process.poll() is None and time.monotonic() < give_up:
            try:
                self.ask(request)
                return
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                time.sleep(0.5)
        raise BenchmarkError("it gave no answer")


@contextmanager
def _running(server: GrpcServer, model: Path, request: bytes) -> Iterator[_Running]:
    with tempfile.TemporaryDirectory() as scratch:
        address, log = free_address(), Path(scratch, "log")
        with (
            processes.running(server.command(model, address, Path(scratch)), log) as process,
            grpc.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 1000)]) as channel,
        ):
            running = _Running(server, process, channel)
            try:
                running.await_answer(request)
                give_up = time.monotonic() + _PATIENCE
                while not processes.is_idle(process) and time.monotonic() < give_up:
                    pass  # the other engines' trials follow a first start's first answer
                yield running
            except (BenchmarkError, grpc.RpcError) as error:
                raise BenchmarkError(f"{server.name}: {error}\nIts output:\n{log.read_text()}") from error


def count(server: GrpcServer, model: Path, picture: Path) -> Cost:
    """The median of a few requests, one at a time."""
    request = server.request(model, picture.read_bytes())
    servers, clients = [], []
    with _running(server, model, request) as running:
        clock = processes.cpu_clock(running.process)
        for _ in range(_WARM_UP + _COUNTED):
            server_before, client_before = 1e9 * clock(), time.process_time_ns()
            answer = running.ask(request)
            clients.append(time.process_time_ns() - client_before)
            servers.append(1e9 * clock() - server_before)
    return Cost(median(servers[_WARM_UP:]), median(clients[_WARM_UP:]), answer)


def memory(server: GrpcServer, model: Path, picture: Path) -> tuple[int, Answer]:
    """Bytes of PSS after a burst of requests, as if the client shared none of the server's libraries."""
    request = server.request(model, picture.read_bytes())
    with _running(server, model, request) as running, ThreadPoolExecutor(_IN_FLIGHT) as callers:
        *_, answer = callers.map(running.ask, [request] * _IN_FLIGHT)
        return processes.pss_alone(running.process), answer
