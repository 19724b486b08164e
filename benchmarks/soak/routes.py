"""How each interface words a request, and what its reply says."""

import io
import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random
from typing import Any

import aiohttp
import numpy as np
from PIL import Image

from benchmarks.harness import MODELS
from benchmarks.soak.asks import Ask
from benchmarks.soak.subjects import SSD_SIDE, TOP_K, Answer, Found, mask_shares, ranked
from edged.api.oip_tensors import datatype
from edged.client.line import CODES
from edged.protos import oip, v1
from edged.protos.plain import plain
from edged.tensors import join_strings, split_strings

V1, OIP = "/edged.v1.Inference", "/inference.GRPCInferenceService"
UNNAMED = "an error"  # all that a stream of the Open Inference Protocol says of a status

Post = tuple[str, dict[str, Any]]  # a path, and the arguments of aiohttp's `post`

_DTYPES = {"FP32": "float32", "INT8": "int8", "UINT8": "uint8"}
_EDGES = ("x_min", "y_min", "x_max", "y_max")
_LOWEST_SCORE = 0.3


@dataclass(frozen=True)
class Reply:
    code: str = "OK"
    message: str = ""
    version: int = 1
    answers: Sequence[Answer] = ()
    slack: float = 0  # how far its route's rounding may move an answer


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

    def frame(self, ask: Ask, number: int, is_droppable: bool, skips: bool) -> bytes:
        request = self.word(ask)
        if self.service == V1:
            request = getattr(v1, f"{self.stream}Request")(
                request=request, newest=is_droppable, skip_still=skips
            )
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
        reply = Reply(CODES[status.code], status.message) if status.code else self.reply(frame.response)
        return status.number, status.dropped, reply


@dataclass(frozen=True)
class WebRoute:
    method: str  # as the metrics name it
    word: Callable[[Ask, float, Random], Post]  # with a timeout in seconds, or 0
    read: Callable[[Any], list[Answer]]
    takes_tensors: bool = False
    takes_one: bool = False  # picture in a request
    slack: float = 0

    def reply(self, status: int, content: bytes) -> Reply:
        body = json.loads(content)
        if status != 200:
            return Reply(body["code"], body["error"])
        version = int(body.get("version", body.get("model_version", 1)))
        return Reply(version=version, answers=self.read(body), slack=self.slack)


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


def _predicted(response: v1.PredictResponse) -> list[Answer]:
    (tensor,) = response.outputs
    return _rows(tensor.data, tensor.dtype, tensor.shape)


def _inferred(response: oip.ModelInferResponse) -> list[Answer]:
    (tensor,), (data,) = response.outputs, response.raw_output_contents
    if tensor.datatype != "BYTES":
        return _rows(data, _DTYPES[tensor.datatype], tensor.shape)
    return _ranks([text.decode() for text in split_strings(data, tensor.shape[0] * TOP_K)])


def _ranks(texts: Sequence[str]) -> list[Answer]:
    found = [Found(int(number), float(score)) for score, number, *_ in (text.split(":") for text in texts)]
    return [found[first : first + TOP_K] for first in range(0, len(found), TOP_K)]


def _post_infer(takes_tensors: bool, ask: Ask, timeout: float, rng: Random) -> Post:
    """Over /v2. The input follows the JSON as binary data, or for some pictures lies in it as Base64."""
    sent: dict[str, Any] = {"name": "", "datatype": datatype(ask.tensor.dtype), "shape": ask.tensor.shape}
    request, data = {"inputs": [sent], "parameters": {"timeout": round(timeout * 1e6)}}, ask.tensor.data
    if not takes_tensors:
        sent |= {"datatype": "BYTES", "shape": [len(ask.pictures)]}
        request["outputs"] = [{"name": "", "parameters": {"classification": TOP_K}}]
        data = join_strings(ask.pictures)
    if takes_tensors or rng.random() < 0.7:
        sent["parameters"] = {"binary_data_size": len(data)}
    else:
        sent["data"], data = [b64encode(picture).decode() for picture in ask.pictures], b""
    text = json.dumps(request).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return f"/v2/models/{ask.model}/infer", {"data": io.BytesIO(text + data), "headers": headers}


def _inferred_json(body: Any) -> list[Answer]:
    (tensor,) = body["outputs"]
    if tensor["datatype"] == "BYTES":
        return _ranks(tensor["data"])
    return list(map(ranked, np.array(tensor["data"], _DTYPES[tensor["datatype"]]).reshape(tensor["shape"])))


def _form(ask: Ask) -> aiohttp.FormData:
    return aiohttp.FormData([("image", io.BytesIO(picture)) for picture in ask.pictures])


def _post_deepstack(ask: Ask, timeout: float, rng: Random) -> Post:
    """As Home Assistant or Frigate asks."""
    query = {"timeout": timeout, "min_confidence": _LOWEST_SCORE}
    if rng.random() < 0.5:
        return f"/v1/vision/custom/{ask.model}", {"params": query, "data": _form(ask)}
    return "/v1/vision/detection", {"params": query | {"model": ask.model}, "data": _form(ask)}


@cache
def _coco_labels() -> list[str]:
    return (MODELS / "coco_labels.txt").read_text().splitlines()


def _predictions(body: Any) -> list[Answer]:
    return [
        [
            Found(
                _coco_labels().index(each["label"]),
                each["confidence"],
                [each[edge] / SSD_SIDE for edge in _EDGES],
            )
            for each in body["predictions"]
        ]
    ]


def _classes(body: Any) -> list[Answer]:
    return [[Found(each["index"], each["score"]) for each in result["classes"]] for result in body["results"]]


def _boxes(body: Any) -> list[Answer]:
    return [
        [
            Found(each["index"], each["score"], [each["box"][edge] / result["width"] for edge in _EDGES])
            for each in result["detections"]
        ]
        for result in body["results"]
    ]


def _masks(body: Any) -> list[Answer]:
    pngs = (io.BytesIO(b64decode(result["mask"])) for result in body["results"])
    return [mask_shares(np.asarray(Image.open(png))) for png in pngs]


def _keypoints(body: Any) -> list[Answer]:
    return [
        ranked(np.array([each["x"] for each in result["poses"][0]["keypoints"]]) / result["width"])
        for result in body["results"]
    ]


def _vectors(body: Any) -> list[Answer]:
    return [ranked(np.array(result["vector"])) for result in body["results"]]


def _both(task: str, read: Callable[[Any], list[Answer]], **parameters: float) -> tuple[Route, WebRoute]:
    """Over gRPC and HTTP, whose answers are the same once they are plain data."""
    name = task.title()

    def word(ask: Ask) -> Any:
        return getattr(v1, f"{name}Request")(model=ask.model, images=_images(ask), **parameters)

    def post(ask: Ask, timeout: float, rng: Random) -> Post:
        body = _form(ask) if len(ask.pictures) > 1 or rng.random() < 0.2 else io.BytesIO(ask.pictures[0])
        return f"/v1/{task}", {"params": {**parameters, "model": ask.model, "timeout": timeout}, "data": body}

    return (
        Route(V1, name, word, getattr(v1, f"{name}Response"), lambda response: read(plain(response))),
        WebRoute(f"Http{name}", post, read),
    )


_PICTURE_TASKS = {
    "classify": _both("classify", _classes),
    "detect": _both("detect", _boxes, threshold=_LOWEST_SCORE),
    "segment": _both("segment", _masks),
    "pose": _both("pose", _keypoints, threshold=0),
    "embed": _both("embed", _vectors),
}
_PREDICT = Route(V1, "Predict", _predict, v1.PredictResponse, _predicted, takes_tensors=True)
_INFER = Route(OIP, "ModelInfer", _infer, oip.ModelInferResponse, _inferred, takes_tensors=True)
ROUTES = {task: [route] for task, (route, _) in _PICTURE_TASKS.items()} | {"predict": [_PREDICT, _INFER]}
ROUTES["classify"] += _PREDICT, _INFER, replace(_INFER, word=_infer_classes, takes_tensors=False)
_REST = WebRoute("HttpModelInfer", partial(_post_infer, True), _inferred_json, takes_tensors=True)
WEB_ROUTES = {task: [route] for task, (_, route) in _PICTURE_TASKS.items()} | {"predict": [_REST]}
WEB_ROUTES["classify"] += _REST, WebRoute(_REST.method, partial(_post_infer, False), _inferred_json)
# Each of four edges is rounded to a whole pixel, which moves a box by at most one.
WEB_ROUTES["detect"] += [
    WebRoute("DeepStackDetect", _post_deepstack, _predictions, takes_one=True, slack=1 / SSD_SIDE)
]
