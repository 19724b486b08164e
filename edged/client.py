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
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypedDict, TypeVar, Unpack

import grpc

from edged.connection import Connection, RequestError
from edged.frames import Frame
from edged.protos import v1
from edged.tensors import Tensor

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from numpy.typing import NDArray

__all__ = [
    "AsyncClient",
    "Box",
    "Class",
    "Client",
    "DetectOptions",
    "Detection",
    "Detections",
    "Frame",
    "Options",
    "Outputs",
    "RequestError",
    "Tensor",
]

T = TypeVar("T")
Picture = bytes | str | os.PathLike[str] | Frame  # a picture file's content or path, or a raw frame
if TYPE_CHECKING:
    Inputs = Picture | Tensor | NDArray[Any] | Mapping[str, Tensor | NDArray[Any]]


@dataclass(frozen=True)
class Class:
    index: int
    label: str  # empty where the model has no labels
    score: float  # a probability


class Box(NamedTuple):
    """In pixels of the upright picture, from its top left corner."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float


@dataclass(frozen=True)
class Detection(Class):
    box: Box


class Detections(list[Detection]):
    """Best first, with the size of the upright picture."""

    width: int
    height: int


class Outputs(dict[str, Tensor]):
    """By name. For a picture, also its upright size, and where the model's input lies on it."""

    width = height = 0
    input_area: Box | None = None


class Options(TypedDict, total=False):
    model: str  # may be left out where the daemon serves one model
    signature: str
    priority: int  # from 1, the most urgent, to 9; the default is 5
    timeout: float | None  # seconds; the daemon refuses at once what it cannot answer in that time


class DetectOptions(Options, total=False):
    threshold: float | None  # the lowest score; the default is 0.5
    max_detections: int
    labels: Sequence[str]  # only these classes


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

    def detect(self, image: Picture, **options: Unpack[DetectOptions]) -> Detections:
        """The objects in a picture, best first."""
        return self.detect_many([image], **options)[0]

    def detect_many(self, images: Iterable[Picture], **options: Unpack[DetectOptions]) -> list[Detections]:
        return self._ask(_detect(images, **options))

    def predict(self, inputs: Inputs, outputs: Sequence[str] = (), **options: Unpack[Options]) -> Outputs:
        """The outputs for a picture, one array or arrays by name. `Tensor.numpy()` gives an array."""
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

    async def detect(self, image: Picture, **options: Unpack[DetectOptions]) -> Detections:
        return (await self.detect_many([image], **options))[0]

    async def detect_many(
        self, images: Iterable[Picture], **options: Unpack[DetectOptions]
    ) -> list[Detections]:
        return await self._ask(_detect(images, **options))

    async def predict(
        self, inputs: Inputs, outputs: Sequence[str] = (), **options: Unpack[Options]
    ) -> Outputs:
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
        request.images.add(**_image(image))
    return _Question("Classify", request, timeout, read)


def _detect(
    images: Iterable[Picture], timeout: float | None = None, labels: Sequence[str] = (), **fields: Any
) -> _Question[list[Detections]]:
    def one(result: v1.Detections) -> Detections:
        found = Detections(Detection(d.index, d.label, d.score, _box(d.box)) for d in result.detections)
        found.width, found.height = result.width, result.height
        return found

    request = v1.DetectRequest(labels=[labels] if isinstance(labels, str) else labels, **fields)
    for image in images:
        request.images.add(**_image(image))
    return _Question("Detect", request, timeout, lambda response: list(map(one, response.results)))


def _image(image: Picture) -> dict[str, Any]:
    """The fields of an Image."""
    if isinstance(image, Frame):
        return vars(image) | {"data": bytes(image.data), "format": image.format.upper()}
    if hasattr(image, "shape") and len(image.shape) > 1:
        raise TypeError('an array does not say how its pixels lie; send Frame.of(array, "rgb") or "bgr"')
    return {"data": Path(image).read_bytes() if isinstance(image, str | os.PathLike) else bytes(image)}


def _box(box: v1.Box) -> Box:
    return Box(box.x_min, box.y_min, box.x_max, box.y_max)


def _predict(
    inputs: Inputs, outputs: Sequence[str], timeout: float | None = None, **fields: Any
) -> _Question[Outputs]:
    def read(response: v1.PredictResponse) -> Outputs:
        found = Outputs((t.name, Tensor(t.name, t.dtype, tuple(t.shape), t.data)) for t in response.outputs)
        for image in response.images:
            found.width, found.height, found.input_area = image.width, image.height, _box(image.input_area)
        return found

    request = v1.PredictRequest(outputs=outputs, **fields)
    if isinstance(inputs, bytes | str | os.PathLike | Frame):
        request.images.add(**_image(inputs))
        return _Question("Predict", request, timeout, read)
    for name, value in inputs.items() if isinstance(inputs, Mapping) else [("", inputs)]:
        tensor = value if isinstance(value, Tensor) else Tensor.of(value)
        request.inputs.add(name=name or tensor.name, dtype=tensor.dtype, shape=tensor.shape, data=tensor.data)
    return _Question("Predict", request, timeout, read)


def _models(timeout: float | None) -> _Question[list[v1.ModelStatus]]:
    return _Question("ListModels", v1.ListModelsRequest(), timeout, lambda response: list(response.models))


def _model(name: str, timeout: float | None) -> _Question[v1.ModelStatus]:
    return _Question("GetModel", v1.GetModelRequest(model=name), timeout, lambda status: status)
