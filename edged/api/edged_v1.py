"""The service edged.v1.Inference. Each method answers one request, or one frame of a stream."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from edged.api.rpc import Method
from edged.api.status import model_status
from edged.api.streams import Opened, Streamed
from edged.errors import EdgedError, InvalidArgumentError
from edged.frames import Frame, Picture
from edged.protos import v1
from edged.serving.core import DEFAULT_TOP_K, Call, Core
from edged.serving.tasks import check_image_count, check_tensor_count, find_port
from edged.splicing import Serializable, spliced
from edged.tensors import Tensor
from edged.text import printable
from edged.vision.geometry import Area, input_area

_FORMATS = {number: name.lower() for name, number in v1.Image.Format.items()}


async def classify(core: Core, call: Call, request: v1.ClassifyRequest) -> v1.ClassifyResponse:
    endpoint = call.model(request.model).endpoint(request.signature)
    call.schedule(request.priority)
    tasks = call.tasks(endpoint, _pictures(core, request.images), top_k=request.top_k or DEFAULT_TOP_K)
    del request  # the tasks hold the pictures now, and one copy is enough for the wait
    answer = await call.run(endpoint, tasks)
    response = v1.ClassifyResponse(model=endpoint.name, version=endpoint.files.version)
    for classes in answer.classes:
        add = response.results.add().classes.add
        for index, label, score in classes:
            add(index=index, label=label, score=score)
    return response


async def detect(core: Core, call: Call, request: v1.DetectRequest) -> v1.DetectResponse:
    endpoint = call.model(request.model).endpoint(request.signature)
    call.schedule(request.priority)
    threshold = request.threshold if request.HasField("threshold") else None
    tasks = call.tasks(
        endpoint,
        _pictures(core, request.images),
        search=call.search(endpoint, threshold, request.max_detections, request.labels),
    )
    del request
    answer = await call.run(endpoint, tasks)
    response = v1.DetectResponse(model=endpoint.name, version=endpoint.files.version)
    for detections, (width, height) in zip(answer.detections, answer.sizes, strict=True):
        add = response.results.add(width=width, height=height).detections.add
        for index, label, score, area in detections:
            add(index=index, label=label, score=score, box=_box(area))
    return response


async def predict(core: Core, call: Call, request: v1.PredictRequest) -> Serializable:
    model = call.model(request.model)
    call.schedule(request.priority)
    check_tensor_count(len(request.inputs) + len(request.outputs))
    endpoint = model.endpoint(request.signature, {tensor.name for tensor in request.inputs})
    ports = endpoint.entry.outputs
    outputs = [find_port(ports, name, "output") for name in request.outputs] or range(len(ports))
    tasks = call.tasks(endpoint, _inputs(core, request), outputs)
    del request
    answer = await call.run(endpoint, tasks)
    response = v1.PredictResponse(model=endpoint.name, version=endpoint.files.version)
    if recipe := endpoint.source.recipe:
        for size in answer.sizes:
            response.images.add(width=size[0], height=size[1], input_area=_box(input_area(size, recipe)))
    return spliced(response, "outputs", map(_output, answer.tensors))


async def list_models(core: Core, call: Call, request: v1.ListModelsRequest) -> v1.ListModelsResponse:
    return v1.ListModelsResponse(models=[model_status(core, name) for name in core.repository.names()])


async def get_model(core: Core, call: Call, request: v1.GetModelRequest) -> v1.ModelStatus:
    return model_status(core, core.repository.resolve(request.model))


def _inputs(core: Core, request: v1.PredictRequest) -> list[Picture] | list[Tensor]:
    if not request.images:
        return [Tensor(t.name, t.dtype, tuple(t.shape), t.data) for t in request.inputs]
    if request.inputs:
        raise InvalidArgumentError("the request holds both inputs and images; send one or the other")
    return _pictures(core, request.images)


def _pictures(core: Core, images: Sequence[v1.Image]) -> list[Picture]:
    check_image_count(len(images), core.settings.max_images)
    return [image.data if image.format == v1.Image.FILE else _frame(image) for image in images]


def _frame(image: v1.Image) -> Frame:
    name = _FORMATS.get(image.format, str(image.format))
    return Frame(image.data, name, image.width, image.height, image.stride, image.full_range)


def _output(tensor: Tensor) -> Serializable:
    return spliced(v1.Tensor(name=tensor.name, dtype=tensor.dtype, shape=tensor.shape), "data", [tensor.data])


def _box(area: Area) -> v1.Box:
    return v1.Box(x_min=area[0], y_min=area[1], x_max=area[2], y_max=area[3])


def _streamed(method: Method, request_type: type[Message], response_type: Callable[..., Message]) -> Streamed:
    def open_frame(message: Any) -> Opened:
        return Opened(message.request, message.request.model, message.newest, partial(_reply, response_type))

    return Streamed(method, request_type, open_frame)


def _reply(
    response_type: Callable[..., Message], number: int, dropped: int, outcome: Serializable | EdgedError
) -> Serializable:
    status = v1.FrameStatus(number=number, dropped=dropped)
    if not isinstance(outcome, EdgedError):
        return spliced(response_type(status=status), "response", [outcome])
    status.code, status.message = grpc.StatusCode[outcome.code].value[0], printable(str(outcome))
    return response_type(status=status)


STREAMS = {
    "ClassifyStream": _streamed(classify, v1.ClassifyStreamRequest, v1.ClassifyStreamResponse),
    "DetectStream": _streamed(detect, v1.DetectStreamRequest, v1.DetectStreamResponse),
    "PredictStream": _streamed(predict, v1.PredictStreamRequest, v1.PredictStreamResponse),
}
METHODS: dict[str, Method] = {
    "Classify": classify,
    "Detect": detect,
    "Predict": predict,
    "ListModels": list_models,
    "GetModel": get_model,
}
