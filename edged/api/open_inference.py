"""The Open Inference Protocol's service, with image bytes and Triton's extensions."""

from collections.abc import Mapping
from functools import partial

from edged import __version__
from edged.api import oip_models, oip_repository, oip_tensors
from edged.api.access import Right
from edged.api.rpc import Method
from edged.api.streams import Opened, Streamed
from edged.errors import EdgedError, InvalidArgumentError
from edged.protos import oip
from edged.serving.core import Call, Core
from edged.serving.models.model import Endpoint
from edged.serving.tasks import check_image_count, check_tensor_count, find_port
from edged.splicing import Serializable, Spliced, parts_of, spliced
from edged.tensors import STRING, Tensor, join_strings, split_strings
from edged.text import printable, quoted

_EXTENSIONS = ("classification", "model_configuration", "model_repository", "schedule_policy", "statistics")
_FINAL = oip.ModelInferResponse(
    parameters={"triton_final_response": oip.InferParameter(bool_param=True)}
).SerializeToString()


async def server_live(core: Core, call: Call, request: oip.ServerLiveRequest) -> oip.ServerLiveResponse:
    return oip.ServerLiveResponse(live=True)


async def server_ready(core: Core, call: Call, request: oip.ServerReadyRequest) -> oip.ServerReadyResponse:
    return oip.ServerReadyResponse(ready=not core.why_not_ready())


async def model_ready(core: Core, call: Call, request: oip.ModelReadyRequest) -> oip.ModelReadyResponse:
    try:
        return oip.ModelReadyResponse(
            ready=core.is_ready(call.model(request.name, request.version).default.name)
        )
    except EdgedError:  # as Triton does, whose clients poll this until a model appears
        return oip.ModelReadyResponse(ready=False)


async def server_metadata(
    core: Core, call: Call, request: oip.ServerMetadataRequest
) -> oip.ServerMetadataResponse:
    return oip.ServerMetadataResponse(name="edged", version=__version__, extensions=_EXTENSIONS)


async def model_metadata(
    core: Core, call: Call, request: oip.ModelMetadataRequest
) -> oip.ModelMetadataResponse:
    endpoint = call.model(request.name, request.version).default
    response = oip.ModelMetadataResponse(
        name=endpoint.name, versions=[endpoint.files.version], platform="tflite"
    )
    for tensors, ports in (
        (response.inputs, endpoint.entry.inputs),
        (response.outputs, endpoint.entry.outputs),
    ):
        for port in ports:
            tensors.add(
                name=port.name, datatype=oip_tensors.datatype(port.dtype), shape=endpoint.open_shape(port)
            )
    return response


async def model_infer(core: Core, call: Call, request: oip.ModelInferRequest) -> Serializable:
    model = call.model(request.model_name, request.model_version)
    call.schedule(_number(request.parameters, "priority"), _number(request.parameters, "timeout") / 1e6)
    check_tensor_count(len(request.inputs) + len(request.outputs))
    signature = request.parameters["signature"].string_param if "signature" in request.parameters else ""
    endpoint = model.endpoint(signature, {tensor.name for tensor in request.inputs})
    wanted = _wanted(endpoint, request)
    tasks = call.tasks(
        endpoint,
        _inputs(endpoint, oip_tensors.read_inputs(request), core.settings.max_images),
        [index for _, index, classes in wanted if not classes],
        max((classes for _, _, classes in wanted), default=0),
    )
    response = oip.ModelInferResponse(
        model_name=endpoint.name, model_version=endpoint.files.version, id=request.id
    )
    del request  # the tasks hold the inputs now, and one copy is enough for the wait
    answer = await call.run(endpoint, tasks)
    whole = iter(answer.tensors)
    tensors = [
        _classification(answer.classes, classes) if classes else next(whole) for _, _, classes in wanted
    ]
    for (name, _, _), tensor in zip(wanted, tensors, strict=True):
        response.outputs.add(name=name, datatype=oip_tensors.datatype(tensor.dtype), shape=tensor.shape)
    return spliced(response, "raw_output_contents", [tensor.data for tensor in tensors])


def _wanted(endpoint: Endpoint, request: oip.ModelInferRequest) -> list[tuple[str, int, int]]:
    """For each output asked for: the client's name for it, its index, and how many classes instead of it."""
    ports = endpoint.entry.outputs
    wanted = [
        (output.name, find_port(ports, output.name, "output"), _number(output.parameters, "classification"))
        for output in request.outputs
    ]
    for name, index, classes in wanted:
        if classes < 0:
            raise InvalidArgumentError(f"classification is {classes}; expected how many classes to give")
        if classes and endpoint.classifier and index != (scores := endpoint.classifier.scoring.output):
            raise InvalidArgumentError(
                f"output {quoted(name)} holds no classes; {quoted(ports[scores].name)} does"
            )
    return wanted or [(port.name, index, 0) for index, port in enumerate(ports)]


def _inputs(endpoint: Endpoint, tensors: list[Tensor], max_images: int) -> list[bytes] | list[Tensor]:
    """BYTES on an input that is not a string are picture files."""
    ports = endpoint.entry.inputs
    if len(tensors) != 1 or tensors[0].dtype != STRING:
        return tensors
    (tensor,) = tensors
    if ports[find_port(ports, tensor.name, "input")].dtype == STRING:
        return tensors
    if len(tensor.shape) not in (1, 2) or tensor.shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(f"the pictures have the shape {list(tensor.shape[:16])}; expected [N]")
    check_image_count(tensor.shape[0], max_images)
    return split_strings(tensor.data, tensor.shape[0])


def _classification(rows: list[list[tuple[int, str, float]]], count: int) -> Tensor:
    texts = (
        f"{score:f}:{index}:{label}" if label else f"{score:f}:{index}"
        for row in rows
        for index, label, score in row[:count]
    )
    return Tensor("", STRING, (len(rows), len(rows[0][:count])), join_strings(map(str.encode, texts)))


def _number(parameters: Mapping[str, oip.InferParameter], name: str) -> int:
    if name not in parameters:
        return 0
    parameter = parameters[name]
    if (kind := parameter.WhichOneof("parameter_choice")) not in ("int64_param", "uint64_param"):
        raise InvalidArgumentError(f"parameter {name} is a {kind}; expected an int64_param")
    return parameter.int64_param or parameter.uint64_param


def _open_frame(request: oip.ModelInferRequest) -> Opened:
    return Opened(request, request.model_name, False, partial(_stream_reply, request.id))


def _stream_reply(
    request_id: str, number: int, dropped: int, outcome: Serializable | EdgedError
) -> Serializable:
    if isinstance(outcome, EdgedError):
        reply = oip.ModelStreamInferResponse(error_message=printable(str(outcome)))
        outcome = oip.ModelInferResponse(id=request_id)
    else:
        reply = oip.ModelStreamInferResponse()
    return spliced(reply, "infer_response", [Spliced([_FINAL, *parts_of(outcome)])])


STREAMS = {"ModelStreamInfer": Streamed(model_infer, oip.ModelInferRequest, _open_frame)}
METHODS: dict[str, Method] = {
    "ServerLive": server_live,
    "ServerReady": server_ready,
    "ModelReady": model_ready,
    "ServerMetadata": server_metadata,
    "ModelMetadata": model_metadata,
    "ModelInfer": model_infer,
    "ModelConfig": oip_models.config,
    "ModelStatistics": oip_models.statistics,
    "RepositoryIndex": oip_repository.index,
    "RepositoryModelLoad": oip_repository.load,
    "RepositoryModelUnload": oip_repository.unload,
}
RIGHTS = {
    "ServerLive": Right.PUBLIC,
    "ServerReady": Right.PUBLIC,
    "RepositoryModelLoad": Right.ADMIN,
    "RepositoryModelUnload": Right.ADMIN,
}
