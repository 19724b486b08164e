"""Each call as a message to send and a way to read its reply, for both clients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack

from edged.client.answers import (
    Box,
    Class,
    ClassShare,
    Detection,
    Detections,
    ImageArea,
    Keypoint,
    Outputs,
    Pose,
    Poses,
    Segmentation,
)
from edged.client.pictures import Picture, image_messages, is_picture, is_several
from edged.frames import Region
from edged.protos import v1
from edged.protos.splicing import Serializable, buffer_of, spliced
from edged.tensors import Tensor, as_sent

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")
U = TypeVar("U")
Pictures = Picture | Iterable[Picture]
if TYPE_CHECKING:
    Inputs = Picture | Sequence[Picture] | Tensor | NDArray[Any] | Mapping[str, Tensor | NDArray[Any]]


class Options(TypedDict, total=False):
    model: str  # may be left out where only one model can do the task
    signature: str
    priority: int  # from 1, the most urgent, to 9; the default is 5
    timeout: float | None  # seconds; the daemon refuses at once what it cannot answer in that time
    region: Region | None  # the model sees only this part: x_min, y_min, x_max and y_max, in pixels


class DetectOptions(Options, total=False):
    threshold: float | None  # the lowest score; the default is 0.5
    overlap: float | None  # for suppression; the default is the model's
    max_detections: int
    labels: Sequence[str]  # only these classes
    then: str  # a classifier, which looks at each box
    top_k: int  # how many of its classes to give for each box; the default is 5


class SegmentOptions(Options, total=False):
    threshold: float | None  # for a model with one channel, the lowest score in the mask; the default is 0.5


class PoseOptions(Options, total=False):
    threshold: float | None  # the lowest score; the default is 0.25
    max_poses: int


@dataclass(frozen=True)
class Question(Generic[T]):
    """A call, apart from how it is waited for."""

    method: str
    request: Serializable
    timeout: float | None
    read: Callable[[Any], T]

    def matching(self: Question[list[U]], images: object) -> Question[Any]:
        """One answer for one picture, and a list of answers for a list."""
        if is_several(images):
            return self
        read = self.read
        return Question(self.method, self.request, self.timeout, lambda response: read(response)[0])


def classify(images: Pictures, top_k: int = 5, **options: Unpack[Options]) -> Question[list[list[Class]]]:
    """The most likely classes, best first."""
    return _question("Classify", images, lambda result: _classes(result.classes), top_k=top_k, **options)


def detect(images: Pictures, **options: Unpack[DetectOptions]) -> Question[list[Detections]]:
    """The objects in a picture, best first."""

    def detection(each: v1.Detection) -> Detection:
        return Detection(each.index, each.label, each.score, _box(each.box), tuple(_classes(each.classes)))

    def read(result: v1.Detections) -> Detections:
        return Detections(map(detection, result.detections), result.width, result.height)

    if isinstance(labels := options.get("labels"), str):
        options["labels"] = [labels]
    return _question("Detect", images, read, **options)


def segment(images: Pictures, **options: Unpack[SegmentOptions]) -> Question[list[Segmentation]]:
    """Which class each pixel belongs to."""

    def read(result: v1.Segmentation) -> Segmentation:
        classes = tuple(ClassShare(each.index, each.label, each.share) for each in result.classes)
        return Segmentation(result.width, result.height, result.mask, _box(result.area), classes)

    return _question("Segment", images, read, **options)


def pose(images: Pictures, **options: Unpack[PoseOptions]) -> Question[list[Poses]]:
    """The people in a picture, best first, with their joints."""

    def person(each: v1.Pose) -> Pose:
        keypoints = tuple(Keypoint(point.name, point.x, point.y, point.score) for point in each.keypoints)
        return Pose(each.score, _box(each.box), keypoints)

    def read(result: v1.Poses) -> Poses:
        return Poses(map(person, result.poses), result.width, result.height)

    return _question("Pose", images, read, **options)


def embed(images: Pictures, **options: Unpack[Options]) -> Question[list[list[float]]]:
    """A vector of length 1, so that the dot product of two is their cosine similarity."""
    return _question("Embed", images, lambda result: list(result.vector), **options)


def _question(
    method: str,
    images: Pictures,
    read: Callable[[Any], T],
    timeout: float | None = None,
    region: Region | None = None,
    **fields: Any,
) -> Question[list[T]]:
    """`read` takes the result for one picture."""
    request = spliced(getattr(v1, f"{method}Request")(**fields), "images", image_messages(images, region))
    return Question(method, request, timeout, lambda response: list(map(read, response.results)))


def _classes(classes: Iterable[v1.Class]) -> list[Class]:
    return [Class(each.index, each.label, each.score) for each in classes]


def _tensor(name: str, value: Tensor | NDArray[Any]) -> Serializable:
    if isinstance(value, Tensor):
        name, dtype, data = name or value.name, value.dtype, buffer_of(value.data)
    else:
        dtype, data = as_sent(value)
    return spliced(v1.Tensor(name=name, dtype=dtype, shape=value.shape), "data", [data])


def _box(box: v1.Box) -> Box:
    return Box(box.x_min, box.y_min, box.x_max, box.y_max)


def predict(
    inputs: Inputs,
    outputs: Sequence[str],
    timeout: float | None = None,
    region: Region | None = None,
    **fields: Any,
) -> Question[Outputs]:
    def read(response: v1.PredictResponse) -> Outputs:
        found = Outputs((t.name, Tensor(t.name, t.dtype, tuple(t.shape), t.data)) for t in response.outputs)
        found.images = [ImageArea(each.width, each.height, _box(each.input_area)) for each in response.images]
        for first in found.images[:1]:
            found.width, found.height, found.input_area = first.width, first.height, first.input_area
        return found

    message = v1.PredictRequest(outputs=outputs, **fields)
    if is_picture(inputs) or (isinstance(inputs, list | tuple) and any(map(is_picture, inputs))):
        return Question("Predict", spliced(message, "images", image_messages(inputs, region)), timeout, read)
    if region is not None:
        raise TypeError("got a region for tensors; only a picture has one")
    named: Iterable[tuple[str, Any]] = inputs.items() if isinstance(inputs, Mapping) else [("", inputs)]
    return Question("Predict", spliced(message, "inputs", starmap(_tensor, named)), timeout, read)


def models(timeout: float | None) -> Question[list[v1.ModelStatus]]:
    return Question("ListModels", v1.ListModelsRequest(), timeout, lambda response: list(response.models))


def model(name: str, timeout: float | None) -> Question[v1.ModelStatus]:
    return Question("GetModel", v1.GetModelRequest(model=name), timeout, lambda status: status)
