"""Loads a daemon with ready-made gRPC requests. Replies stay unread, as the client shares the cores."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import grpc

from benchmarks.harness import BenchmarkError
from benchmarks.harness.inputs import noise
from edged.cli.loadgen import Report, closed_loop
from edged.protos import v1

Message = v1.ClassifyRequest | v1.PredictRequest

# In the global pool, channels would share a connection, and the back-off of one that was refused.
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


def pictures(name: str, picture: bytes, count: int = 1) -> Message:
    return v1.ClassifyRequest(model=name, images=[v1.Image(data=picture)] * count)


def rows(name: str, model: Path, count: int = 1) -> Message:
    row = noise(model)
    tensor = v1.Tensor(dtype=row.dtype.name, shape=(count, *row.shape[1:]), data=row.tobytes() * count)
    return v1.PredictRequest(model=name, inputs=[tensor])


def connect(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)


def sender(
    channel: grpc.aio.Channel, message: Message, timeout: float | None = None
) -> Callable[[], Awaitable[bytes]]:
    path = f"/edged.v1.Inference/{type(message).__name__.removesuffix('Request')}"
    method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
    return partial(method, message.SerializeToString(), timeout=timeout)


def load(
    address: str, message: Message, in_flight: int, seconds: float, timeout: float | None = None
) -> Report:
    """Keeps so many requests in flight. Failures are counted by their status."""

    def status(error: Exception) -> str:
        return error.code().name if isinstance(error, grpc.aio.AioRpcError) else repr(error)

    async def run() -> Report:
        async with connect(address) as channel:
            await asyncio.wait_for(channel.channel_ready(), 60)
            call = sender(channel, message, timeout)
            return await closed_loop(
                call, in_flight=in_flight, seconds=seconds, grace=60, name_failure=status
            )

    return asyncio.run(run())


def all_answered(report: Report) -> Report:
    if report.failures:
        raise BenchmarkError(f"of {report.calls:,} requests, some failed: {report.failures}")
    return report
