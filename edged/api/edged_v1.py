"""The service edged.v1.Inference."""

from edged.api.rpc import Method
from edged.api.status import model_status
from edged.protos import v1
from edged.serving.core import DEFAULT_TOP_K, Call, Core
from edged.serving.tasks import check_image_count, check_tensor_count, find_port
from edged.tensors import Tensor


async def classify(core: Core, call: Call, request: v1.ClassifyRequest) -> v1.ClassifyResponse:
    endpoint = call.model(request.model).endpoint(request.signature)
    call.schedule(request.priority)
    check_image_count(len(request.images), core.settings.max_images)
    tasks = call.tasks(
        endpoint, [image.data for image in request.images], top_k=request.top_k or DEFAULT_TOP_K
    )
    del request  # the tasks hold the pictures now, and one copy is enough for the wait
    answer = await call.run(endpoint, tasks)
    response = v1.ClassifyResponse(model=endpoint.name, version=endpoint.files.version)
    for classes in answer.classes:
        add = response.results.add().classes.add
        for index, label, score in classes:
            add(index=index, label=label, score=score)
    return response


async def predict(core: Core, call: Call, request: v1.PredictRequest) -> v1.PredictResponse:
    model = call.model(request.model)
    call.schedule(request.priority)
    check_tensor_count(len(request.inputs) + len(request.outputs))
    endpoint = model.endpoint(request.signature, {tensor.name for tensor in request.inputs})
    ports = endpoint.entry.outputs
    outputs = [find_port(ports, name, "output") for name in request.outputs] or range(len(ports))
    tasks = call.tasks(
        endpoint, [Tensor(t.name, t.dtype, tuple(t.shape), t.data) for t in request.inputs], outputs
    )
    del request
    answer = await call.run(endpoint, tasks)
    response = v1.PredictResponse(model=endpoint.name, version=endpoint.files.version)
    for tensor in answer.tensors:
        response.outputs.add(name=tensor.name, dtype=tensor.dtype, shape=tensor.shape, data=tensor.data)
    return response


async def list_models(core: Core, call: Call, request: v1.ListModelsRequest) -> v1.ListModelsResponse:
    return v1.ListModelsResponse(models=[model_status(core, name) for name in core.repository.names()])


async def get_model(core: Core, call: Call, request: v1.GetModelRequest) -> v1.ModelStatus:
    return model_status(core, core.repository.resolve(request.model))


METHODS: dict[str, Method] = {
    "Classify": classify,
    "Predict": predict,
    "ListModels": list_models,
    "GetModel": get_model,
}
