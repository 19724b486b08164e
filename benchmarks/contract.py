"""What the benchmark must know of a server: how to start it, and how to ask it about a picture."""

import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import grpc

ROOT = Path(__file__).resolve().parent.parent
FORMS = ("ordinary", "tuned")
WORKERS = 2
# A tuned peer refuses requests past this many: room for eight callers, yet a wait well inside the deadline.
MAX_REQUESTS = 12
PEER_VARIABLES = {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}

Send = Callable[[bytes, float], Awaitable[bytes]]  # a serialised request and its timeout, to the reply
Classes = Sequence[tuple[int, str, float]]  # index, label and score, best first


class BenchmarkError(Exception):
    """A server could not be set up or measured, or answered wrongly."""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Server(ABC):
    product: ClassVar[str]
    starting: ClassVar[Collection[str]]  # the names of the failures that mean "not up yet"
    form: str = ""  # one of FORMS for a peer; edged has no user code

    @property
    def name(self) -> str:
        return f"{self.product}-{self.form}" if self.form else self.product

    @abstractmethod
    def command(self, model: Path, address: str, scratch: Path) -> Command:
        """Set up what it needs, which is not timed, and say how to start it with every port on loopback."""

    @abstractmethod
    def request(self, model: Path, jpeg: bytes) -> bytes:
        """The serialised request for a picture's top five."""

    @abstractmethod
    def classes(self, reply: bytes) -> Classes:
        """What a serialised reply says."""

    @abstractmethod
    def connect(self, address: str) -> AbstractAsyncContextManager[Send]:
        """A new connection, which shares nothing with earlier ones."""

    def name_failure(self, error: Exception) -> str:
        return type(error).__name__


class GrpcServer(Server):
    method: ClassVar[str]
    starting = ("UNAVAILABLE",)

    @asynccontextmanager
    async def connect(self, address: str) -> AsyncIterator[Send]:
        # In the global pool, a new channel would inherit the reconnect back-off of one that was refused.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(address, options) as channel:
            method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(self.method)
            yield lambda request, timeout: method(request, timeout=timeout)

    def name_failure(self, error: Exception) -> str:
        return error.code().name if isinstance(error, grpc.aio.AioRpcError) else super().name_failure(error)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
