"""What the benchmark must know of a server: how to start it, and how to ask it about a picture."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.harness import ROOT
from benchmarks.harness.processes import Command
from benchmarks.serving.wire import Send, http1, http2

EDGED = "edged"
FORMS = ("ordinary", "tuned")
WORKERS = 2
# A tuned peer's limit under overload: room for eight callers, yet a wait well inside the deadline.
MAX_REQUESTS = 12
MAX_BYTES = 64 << 20  # of a request
PEER_VARIABLES = {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}

Classes = Sequence[tuple[int, str, float]]  # index, label and score, best first
Answer = Sequence[Any]  # classes, or boxes


@dataclass(frozen=True)
class Server(ABC):
    product: ClassVar[str]
    release: ClassVar[str] = ""  # of a peer, as the method names it
    protocol: ClassVar[str] = "HTTP"  # the faster of those that it speaks
    form: str = ""  # one of FORMS for a peer; edged has no user code
    max_requests: int = 0  # that a peer holds before it refuses more; 0 for no limit

    @property
    def name(self) -> str:
        return f"{self.product}-{self.form}" if self.form else self.product

    def user_arguments(self, model: Path, address: str) -> list[str]:
        """What the programs in benchmarks/user take."""
        return [str(model), address, str(WORKERS), self.form, str(self.max_requests)]

    @abstractmethod
    def command(self, model: Path, address: str, scratch: Path) -> Command:
        """Set up what it needs, which is not timed, and say how to start it with every port on loopback."""

    @abstractmethod
    def request(self, model: Path, picture: bytes) -> bytes:
        """The serialised request for a picture's top five, or its boxes."""

    def answer(self, reply: bytes) -> Answer:
        """What a serialised reply says. The peers' user code answers in JSON."""
        answer: Answer = json.loads(reply)
        return answer

    def connect(self, address: str) -> AbstractAsyncContextManager[Send]:
        """A new connection, which shares nothing with earlier ones."""
        return http1.connect(address)


class GrpcServer(Server):
    protocol = "gRPC"
    method: ClassVar[str]

    def connect(self, address: str) -> AbstractAsyncContextManager[Send]:
        return http2.connect(address, self.method)
