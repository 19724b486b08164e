"""How each interface words a request, and what its reply says."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import grpc
import numpy as np

from benchmarks.soak.asks import Ask
from benchmarks.soak.subjects import TOP_K, Answer, Found, ranked
from edged.api.oip_tensors import datatype
from edged.protos import oip, v1
from edged.tensors import join_strings, split_strings

V1, OIP = "/edged.v1.Inference", "/inference.GRPCInferenceService"
UNNAMED = "an error"  # all that a stream of the Open Inference Protocol says of a status

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
_DTYPES = {"FP32": "float32", "INT8": "int8", "UINT8": "uint8"}
_EDGES = ("x_min", "y_min", "x_max", "y_max")
_LOWEST_SCORE = 0.3


@dataclass(frozen=True)
class Reply:
    code: str = "OK"
    message: str = ""
    version: int = 1
    answers: Sequence[Answer] = ()


@dataclass(frozen=True)
class Route:
    """A method of gRPC, and its streaming form."""

    service: str
    method: str
    word: Callable[[Ask], Any]
    response: Any
    read: Callable[[Any], list[Answer]]
    takes_tensors: bool = False

    @property
    def stream(self) -> str:
        return f"{self.method}Stream" if self.service == V1 else "ModelStreamInfer"

    def reply(self, response: Any) -> Reply:
        version = response.version if self.service == V1 else response.model_version
        return Reply(version=int(version), answers=self.read(response))

    def frame(self, ask: Ask, number: int, is_droppable: bool) -> bytes:
        request = self.word(ask)
        if self.service == V1:
            request = getattr(v1, f"{self.stream}Request")(request=request, newest=is_droppable)
        else:
            request.id = str(number)
        return bytes(request.SerializeToString())

    def framed_reply(self, content: bytes) -> tuple[int, int, Reply]:
        """The frame's number, how many were dropped before it, and its reply."""
        if self.service == OIP:
            message = oip.ModelStreamInferResponse.FromString(content)
            response, error = message.infer_response, message.error_message
            return int(response.id), 0, Reply(UNNAMED, error) if error else self.reply(response)
        frame = getattr(v1, f"{self.stream}Response").FromString(content)
        status = frame.status
        reply = Reply(_CODES[status.code], status.message) if status.code else self.reply(frame.response)
        return status.number, status.dropped, reply


@dataclass(frozen=True)
class WebRoute:
    path: str
    method: str  # as the metrics name it
    parameters: dict[str, str]
    read: Callable[[Any], list[Answer]]

    def reply(self, status: int, content: bytes) -> Reply:
        body = json.loads(content)
        if status != 200:
            return Reply(body["code"], body["error"])
        return Reply(version=int(body.get("version", 1)), answers=self.read(body))


def _images(ask: Ask) -> list[v1.Image]:
    return [v1.Image(data=picture) for picture in ask.pictures]


def _predict(ask: Ask) -> v1.PredictRequest:
    tensor = v1.Tensor(dtype=ask.tensor.dtype, shape=ask.tensor.shape, data=ask.tensor.data)
    return v1.PredictRequest(model=ask.model, inputs=[tensor])


def _infer(ask: Ask) -> oip.ModelInferRequest:
    request = oip.ModelInferRequest(model_name=ask.model, raw_input_contents=[ask.tensor.data])
    request.inputs.add(datatype=datatype(ask.tensor.dtype), shape=ask.tensor.shape)
    return request


def _infer_classes(ask: Ask) -> oip.ModelInferRequest:
    request = oip.ModelInferRequest(model_name=ask.model, raw_input_contents=[join_strings(ask.pictures)])
    request.inputs.add(datatype="BYTES", shape=[len(ask.pictures)])
    request.outputs.add().parameters["classification"].int64_param = TOP_K
    return request


def _rows(data: bytes, dtype: str, shape: Sequence[int]) -> list[Answer]:
    return [ranked(row) for row in np.frombuffer(data, dtype).reshape(shape)]


def _classes(response: v1.ClassifyResponse) -> list[Answer]:
    return [[Found(each.index, each.score) for each in result.classes] for result in response.results]


def _boxes(response: v1.DetectResponse) -> list[Answer]:
    return [
        [
            Found(each.index, each.score, [getattr(each.box, edge) / result.width for edge in _EDGES])
            for each in result.detections
        ]
        for result in response.results
    ]


def _predicted(response: v1.PredictResponse) -> list[Answer]:
    (tensor,) = response.outputs
    return _rows(tensor.data, tensor.dtype, tensor.shape)


def _inferred(response: oip.ModelInferResponse) -> list[Answer]:
    (tensor,), (data,) = response.outputs, response.raw_output_contents
    if tensor.datatype != "BYTES":
        return _rows(data, _DTYPES[tensor.datatype], tensor.shape)
    parts = (text.split(b":") for text in split_strings(data, tensor.shape[0] * TOP_K))
    found = [Found(int(number), float(score)) for score, number, *_ in parts]
    return [found[first : first + TOP_K] for first in range(0, len(found), TOP_K)]


def _web_classes(body: Any) -> list[Answer]:
    return [[Found(each["index"], each["score"]) for each in result["classes"]] for result in body["results"]]


def _web_boxes(body: Any) -> list[Answer]:
    return [
        [
            Found(each["index"], each["score"], [each["box"][edge] / result["width"] for edge in _EDGES])
            for each in result["detections"]
        ]
        for result in body["results"]
    ]


def _classify(ask: Ask) -> v1.ClassifyRequest:
    return v1.ClassifyRequest(model=ask.model, images=_images(ask))


def _detect(ask: Ask) -> v1.DetectRequest:
    return v1.DetectRequest(model=ask.model, images=_images(ask), threshold=_LOWEST_SCORE)


_INFER = Route(OIP, "ModelInfer", _infer, oip.ModelInferResponse, _inferred, takes_tensors=True)
FOR_CLASSIFIERS = (
    Route(V1, "Classify", _classify, v1.ClassifyResponse, _classes),
    Route(V1, "Predict", _predict, v1.PredictResponse, _predicted, takes_tensors=True),
    _INFER,
    replace(_INFER, word=_infer_classes, takes_tensors=False),
)
DETECT = Route(V1, "Detect", _detect, v1.DetectResponse, _boxes)
WEB_CLASSIFY = WebRoute("/v1/classify", "HttpClassify", {}, _web_classes)
WEB_DETECT = WebRoute("/v1/detect", "HttpDetect", {"threshold": str(_LOWEST_SCORE)}, _web_boxes)
