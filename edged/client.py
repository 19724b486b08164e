"""The Python client, blocking and asyncio. It imports only grpc and protobuf.

with Client("127.0.0.1:50051") as client:
    best = client.classify("cat.jpg")[0]
    print(best.label, best.score)
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack

import grpc

from edged.connection import Connection, RequestError
from edged.protos import v1
from edged.tensors import Tensor

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from numpy.typing import NDArray

__all__ = ["AsyncClient", "Class", "Client", "Options", "RequestError", "Tensor"]

T = TypeVar("T")
Picture = bytes | str | os.PathLike[str]  # a picture file's content, or its path
if TYPE_CHECKING:
    Inputs = Tensor | NDArray[Any] | Mapping[str, Tensor | NDArray[Any]]


@dataclass(frozen=True)
class Class:
    index: int
    label: str  # empty where the model has no labels
    score: float  # a probability


class Options(TypedDict, total=False):
    model: str  # may be left out where the daemon serves one model
    signature: str
    priority: int  # from 1, the most urgent, to 9; the default is 5
    timeout: float | None  # seconds; the daemon refuses at once what it cannot answer in that time


@dataclass(frozen=True)
class _Question(Generic[T]):
    """A call, apart from how it is waited for."""

    method: str
    request: Message
    timeout: float | None
    read: Callable[[Any], T]


class Client(Connection):
    """Threads may share one. The server defaults to $EDGED_SERVER, or else 127.0.0.1:50051."""

    def classify(self, image: Picture, top_k: int = 5, **options: Unpack[Options]) -> list[Class]:
        """The most likely classes, best first."""
        return self.classify_many([image], top_k, **options)[0]

    def classify_many(
        self, images: Iterable[Picture], top_k: int = 5, **options: Unpack[Options]
    ) -> list[list[Class]]:
        """As `classify`, for several images in one request."""
        return self._ask(_classify(images, top_k, **options))

    def predict(
        self, inputs: Inputs, outputs: Sequence[str] = (), **options: Unpack[Options]
    ) -> dict[str, Tensor]:
        """The outputs by name, for one array or for arrays by name. `Tensor.numpy()` gives an array."""
        return self._ask(_predict(inputs, outputs, **options))

    def models(self, timeout: float | None = None) -> list[v1.ModelStatus]:
        return self._ask(_models(timeout))

    def model(self, name: str = "", timeout: float | None = None) -> v1.ModelStatus:
        return self._ask(_model(name, timeout))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, question: _Question[T]) -> T:
        try:
            return question.read(self._send(question.method, question.request, question.timeout))
        except grpc.RpcError as error:
            raise self._failure(error) from None


class AsyncClient(Connection):
    """`Client` for asyncio. Make it inside the event loop that will use it."""

    channels = grpc.aio

    async def classify(self, image: Picture, top_k: int = 5, **options: Unpack[Options]) -> list[Class]:
        return (await self.classify_many([image], top_k, **options))[0]

    async def classify_many(
        self, images: Iterable[Picture], top_k: int = 5, **options: Unpack[Options]
    ) -> list[list[Class]]:
        return await self._ask(_classify(images, top_k, **options))

    async def predict(
        self, inputs: Inputs, outputs: Sequence[str] = (), **options: Unpack[Options]
    ) -> dict[str, Tensor]:
        return await self._ask(_predict(inputs, outputs, **options))

    async def models(self, timeout: float | None = None) -> list[v1.ModelStatus]:
        return await self._ask(_models(timeout))

    async def model(self, name: str = "", timeout: float | None = None) -> v1.ModelStatus:
        return await self._ask(_model(name, timeout))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, question: _Question[T]) -> T:
        try:
            return question.read(await self._send(question.method, question.request, question.timeout))
        except grpc.RpcError as error:
            raise self._failure(error) from None


def _classify(
    images: Iterable[Picture], top_k: int, timeout: float | None = None, **fields: Any
) -> _Question[list[list[Class]]]:
    def read(response: v1.ClassifyResponse) -> list[list[Class]]:
        return [[Class(c.index, c.label, c.score) for c in result.classes] for result in response.results]

    request = v1.ClassifyRequest(top_k=top_k, **fields)
    for image in images:
        request.images.add(
            data=Path(image).read_bytes() if isinstance(image, str | os.PathLike) else bytes(image)
        )
    return _Question("Classify", request, timeout, read)


def _predict(
    inputs: Inputs, outputs: Sequence[str], timeout: float | None = None, **fields: Any
) -> _Question[dict[str, Tensor]]:
    def read(response: v1.PredictResponse) -> dict[str, Tensor]:
        return {t.name: Tensor(t.name, t.dtype, tuple(t.shape), t.data) for t in response.outputs}

    request = v1.PredictRequest(outputs=outputs, **fields)
    for name, value in inputs.items() if isinstance(inputs, Mapping) else [("", inputs)]:
        tensor = value if isinstance(value, Tensor) else Tensor.of(value)
        request.inputs.add(name=name or tensor.name, dtype=tensor.dtype, shape=tensor.shape, data=tensor.data)
    return _Question("Predict", request, timeout, read)


def _models(timeout: float | None) -> _Question[list[v1.ModelStatus]]:
    return _Question("ListModels", v1.ListModelsRequest(), timeout, lambda response: list(response.models))


def _model(name: str, timeout: float | None) -> _Question[v1.ModelStatus]:
    return _Question("GetModel", v1.GetModelRequest(model=name), timeout, lambda status: status)
