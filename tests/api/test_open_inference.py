"""The Open Inference Protocol, as an unmodified tritonclient speaks it."""

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from edged import __version__
from tests.api.served import LARGE, TYPES, floats
from tests.models import COLOURS, picture

FIELDS = {
    "bool": "bool_contents",
    "uint8": "uint_contents",
    "int64": "int64_contents",
    "float32": "fp32_contents",
}


@pytest.fixture
def client(served):
    with triton.InferenceServerClient(served.grpc) as client:
        yield client


@pytest.fixture
def stub(served):
    with grpc.insecure_channel(served.grpc) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def tensor(name, array):
    described = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    described.set_data_from_numpy(array)
    return described


def pictures(*colours, shape=(-1,)):
    files = [picture(colour) for colour in colours]
    return [tensor("image", np.array(files, object).reshape(shape))]


def classes(count, name="logits"):
    return [triton.InferRequestedOutput(name, class_count=count)]


def refusal(client, *arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        client.infer(*arguments, **options)
    return f"{caught.value.status().removeprefix('StatusCode.')}: {caught.value.message()}"


def test_readiness(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("double") and client.is_model_ready("double", "3")
    assert not any(client.is_model_ready(*asked) for asked in [("double", "2"), ("broken",), ("nothing",)])


def test_metadata(client):
    server = client.get_server_metadata()
    assert (server.name, server.version) == ("edged", __version__)
    assert "classification" in server.extensions
    assert client.get_model_metadata("double", as_json=True) == {
        "name": "double",
        "versions": ["3"],
        "platform": "tflite",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": ["-1", "4"]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": ["-1", "4"]}],
    }


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_labels_from_jpeg_bytes_are_those_of_classify(served, client, shape):
    answer = client.infer("colours", pictures(*COLOURS, shape=shape), outputs=classes(2)).as_numpy("logits")
    expected = served.client.classify_many(map(picture, COLOURS), 2, model="colours")
    assert [row[0].label for row in expected] == list(COLOURS)
    assert answer.tolist() == [[f"{c.score:f}:{c.index}:{c.label}".encode() for c in row] for row in expected]


def test_tensors_from_jpeg_bytes(client):
    logits = client.infer("colours", pictures("red", "blue")).as_numpy("logits")
    assert logits == pytest.approx(floats([[5, 0, 0], [0, 0, 5]]), abs=0.05)


def test_classes_from_tensors_without_labels(client):
    x = tensor("x", floats([[0, 50, 0, 0], [0, 0, 0, 50]]))
    answer = client.infer("double", [x], outputs=classes(1, "y")).as_numpy("y")
    assert answer.tolist() == [[b"1.000000:1"], [b"1.000000:3"]]


def test_tensors_from_tensors(client):
    inputs = [tensor("b", floats([[1, 2]])), tensor("a", floats([[10, 20]]))]
    result = client.infer("several", inputs, request_id="猫", priority=1, parameters={"unknown": True})
    assert (result.get_response().id, result.get_response().model_version) == ("猫", "1")
    assert result.as_numpy("sum").tolist() == [[11, 22]]
    chosen = client.infer("several", inputs, outputs=[triton.InferRequestedOutput("difference")])
    assert (chosen.as_numpy("sum"), chosen.as_numpy("difference").tolist()) == (None, [[9, 18]])


def test_the_signature_is_a_parameter(client):
    result = client.infer("several", [tensor("x", floats([[2, 3]]))], parameters={"signature": "square"})
    assert result.as_numpy("y").tolist() == [[4, 9]]


def test_bytes_on_a_string_input_are_strings(client):
    result = client.infer("words", [tensor("x", np.array([b"cat", b""], object))])
    assert result.as_numpy("y").tolist() == [b"", b"cat"]


def test_tensors_over_4_mib(client):
    result = client.infer("large", [tensor("x", np.ones(LARGE, np.float32))])
    assert np.array_equal(result.as_numpy("y"), np.full(LARGE, -1))


def test_typed_contents_are_answered_raw(stub):
    request = service_pb2.ModelInferRequest(model_name="types")
    arrays = [np.array([0, -3]).astype(dtype) for dtype in TYPES]
    for dtype, array in zip(TYPES, arrays, strict=True):
        contents = {FIELDS.get(dtype, "int_contents"): array.tolist()}
        request.inputs.add(name=dtype, datatype=np_to_triton_dtype(array.dtype), shape=[2], contents=contents)
    response = stub.ModelInfer(request)
    assert list(response.raw_output_contents) == [array.tobytes() for array in arrays]
    assert [each.datatype for each in response.outputs] == [each.datatype for each in request.inputs]


def test_pictures_in_typed_contents(stub):
    request = service_pb2.ModelInferRequest(model_name="colours")
    request.inputs.add(
        name="image", datatype="BYTES", shape=[1], contents={"bytes_contents": [picture("red")]}
    )
    request.outputs.add(name="logits").parameters["classification"].int64_param = 1
    assert stub.ModelInfer(request).raw_output_contents[0].endswith(b":0:red")


@pytest.mark.parametrize(
    ("fields", "raw", "message"),
    [
        ({"datatype": "FLOAT"}, [bytes(16)], "has the datatype 'FLOAT'; expected one of BOOL"),
        ({}, [bytes(16)] * 2, "got 2 raw contents for 1 inputs"),
        ({"contents": {"fp64_contents": [0] * 4}}, [], "FP32 goes in fp32_contents or raw_input_contents"),
        ({"contents": {"fp32_contents": [0] * 3}}, [], "has 12 bytes"),
        ({"datatype": "UINT8", "contents": {"uint_contents": [256]}}, [], "has values outside UINT8"),
        ({"datatype": "BYTES"}, [b"junk"], "the pictures have the shape [1, 4]; expected [N]"),
        ({"datatype": "BYTES", "shape": [1]}, [picture("red")], "put a 4-byte little-endian length"),
    ],
    ids=["type", "count", "field", "length", "range", "shape", "prefix"],
)
def test_bad_tensors(stub, fields, raw, message):
    described = {"name": "x", "datatype": "FP32", "shape": [1, 4]} | fields
    request = service_pb2.ModelInferRequest(model_name="double", inputs=[described], raw_input_contents=raw)
    call = stub.ModelInfer.future(request)
    assert call.code() == grpc.StatusCode.INVALID_ARGUMENT and message in call.details()


def test_refusals(client):
    red = pictures("red")
    assert refusal(client, "colours", red, model_version="2") == (
        "NOT_FOUND: model 'colours' serves version 1, not '2'"
    )
    assert refusal(client, "bare", red).startswith("FAILED_PRECONDITION: model 'bare' cannot take pictures")
    assert refusal(client, "colours", red, outputs=classes(-1)).startswith("INVALID_ARGUMENT: classification")
    assert refusal(client, "colours", red, timeout=-1).startswith("INVALID_ARGUMENT")
    assert refusal(client, "colours", pictures(*["red"] * 257)).endswith("max_images is 256")


def test_a_timeout_that_cannot_be_met_is_refused(client):
    text = refusal(client, "colours", pictures("red"), timeout=1)
    assert text.startswith("RESOURCE_EXHAUSTED: the deadline cannot be met")
