import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from edged.client import Tensor
from edged.protos import oip, v1
from tests.api.served import LARGE, READY, TYPES, floats, needs_tflite, refusal
from tests.models import COLOURS, picture

RED = picture("red")


@pytest.fixture
def client(served):
    return served.client


@pytest.fixture
def channel(served):
    with grpc.insecure_channel(served.grpc) as channel:
        yield channel


def send(channel, method, request, response):
    call = channel.unary_unary(f"/edged.v1.Inference/{method}", response_deserializer=response.FromString)
    return call(request.SerializeToString())


def values(outputs):
    return {name: tensor.numpy().tolist() for name, tensor in outputs.items()}


def test_classes_are_probabilities_with_the_best_first(client):
    classes = client.classify(picture((0, 255, 51), kind="PNG"), model="colours")
    assert [(each.index, each.label) for each in classes] == [(1, "green"), (2, "blue"), (0, "red")]
    expected = np.exp([5, 1, 0])
    assert [each.score for each in classes] == pytest.approx(expected / expected.sum(), abs=1e-4)


def test_many_images_are_answered_in_their_order(client):
    colours = random.Random(0).choices(COLOURS, k=100)
    results = client.classify_many(map(picture, colours), 1, model="colours")
    assert [best.label for (best,) in results] == colours


@pytest.mark.parametrize(("top_k", "count"), [(0, 3), (1, 1), (2, 2), (2**32 - 1, 3)])
def test_top_k(client, top_k, count):
    assert len(client.classify(RED, top_k, model="colours")) == count


def test_the_answer_names_the_model_and_its_version(channel):
    tensor = v1.Tensor(dtype="float32", shape=[1, 4], data=bytes(16))
    response = send(
        channel, "Predict", v1.PredictRequest(model="double", inputs=[tensor]), v1.PredictResponse
    )
    assert (response.model, response.version) == ("double", "3")


def test_a_bad_request_costs_no_other(client):
    def ask(number):
        if number % 4 == 3:
            return refusal(client.classify, RED[:-40], model="colours").split(":")[0]
        return client.classify(picture(COLOURS[number % 4]), model="colours")[0].label

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(ask, range(120))) == [*COLOURS, "INVALID_ARGUMENT"] * 30


@pytest.mark.parametrize("rows", [1, 2, 33, 5000])
def test_a_model_for_one_row_takes_any_number(client, rows):
    x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
    assert values(client.predict(x, model="double")) == {"y": (2 * x).tolist()}


def test_inputs_go_by_name_and_outputs_can_be_chosen(client):
    inputs = {"b": floats([[1, 2], [3, 4]]), "a": floats([[10, 20], [30, 40]])}
    total, difference = [[11, 22], [33, 44]], [[9, 18], [27, 36]]
    assert values(client.predict(inputs, model="several")) == {"sum": total, "difference": difference}
    assert values(client.predict(inputs, ["difference"], model="several")) == {"difference": difference}
    assert list(client.predict(inputs, ["difference", "sum"], model="several")) == ["difference", "sum"]


def test_tensors_own_names_work_beside_the_signatures(client):
    inputs = {"inner/a:0": floats([[3, 4]]), "inner/b:0": floats([[1, 1]])}
    assert values(client.predict(inputs, ["inner/t:0"], model="several")) == {"difference": [[2, 3]]}


@pytest.mark.parametrize(("signature", "y"), [("", [-2, -3]), ("negate", [-2, -3]), ("square", [4, 9])])
def test_a_signature_is_named_or_found_by_its_inputs(client, signature, y):
    assert values(client.predict({"x": floats([[2, 3]])}, model="several", signature=signature)) == {"y": [y]}


@needs_tflite
def test_every_type_comes_back_as_it_went(client):
    inputs = {dtype: np.array([0, -3]).astype(dtype) for dtype in TYPES}
    outputs = client.predict(inputs, model="types")
    for dtype, array in inputs.items():
        assert outputs[f"{dtype}_out"] == Tensor.of(array, f"{dtype}_out")


def test_a_free_dimension_may_change_with_each_request(client):
    for shape in [(1, 5, 2), (1, 1, 2), (1, 300, 2), (3, 4, 2), (1, 5, 2)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        assert values(client.predict(x, model="free")) == {"y": (-x).tolist()}


@needs_tflite
@pytest.mark.parametrize("words", [["猫".encode(), b"a\0b"], [b"", b"\xff\0"]])
def test_strings(client, words):
    assert values(client.predict(np.array(words, object), model="words")) == {"y": words[::-1]}


def test_scalars(client):
    assert values(client.predict(floats(2.5), model="scalar")) == {"y": -2.5}


def test_tensors_over_4_mib_go_both_ways(client):
    x = np.random.default_rng(0).random(LARGE, np.float32)
    assert x.nbytes > 4 << 20
    assert np.array_equal(client.predict(x, model="large")["y"].numpy(), -x)


def test_the_listing_holds_failed_models_too(client):
    models = {model.name: model for model in client.models()}
    assert list(models) == sorted([*READY, "broken"])
    assert {models[name].state for name in READY} == {v1.ModelStatus.READY}
    assert models["broken"].state == v1.ModelStatus.FAILED
    assert "web page" in models["broken"].reason


def test_a_status_tells_tasks_tensors_and_engines(client):
    colours, bare = client.model("colours"), client.model("bare")
    assert colours.tasks == ["classify", "predict"]
    assert sorted(colours.refusals) == ["detect", "embed", "pose", "segment"]
    assert colours.signatures[0].inputs[0] == v1.TensorInfo(
        name="image", dtype="float32", shape=[-1, 16, 16, 3]
    )
    assert sum(engine.lanes * engine.threads for engine in colours.engines) == 2
    assert bare.tasks == ["predict"]
    assert "bare.toml" in bare.refusals["classify"]
    assert [each.name for each in client.model("several").signatures] == [
        "serving_default",
        "negate",
        "square",
    ]
    assert client.model("free").signatures[0].inputs[0].shape == [-1, -1, 2]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "the request holds no image"),
        ([b""], "got no bytes; expected a picture file: JPEG, PNG"),
        ([b"<html>Not Found"], "got 15 bytes that start with b'<html>Not Fo'"),
        ([RED[:-40]], "the picture is damaged or cut short"),
        ([RED, b"junk", RED], "image 1: got 4 bytes"),
    ],
    ids=["none", "empty", "html", "cut", "one of three"],
)
def test_bad_images(client, images, message):
    assert refusal(client.classify_many, images, model="colours").startswith(f"INVALID_ARGUMENT: {message}")


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("double", np.zeros((1, 4)), "input 'x' is 'float64' [1, 4]; expected 'float32' [-1, 4]"),
        ("double", floats([1, 2, 3, 4]), "is 'float32' [4]; expected 'float32' [-1, 4]"),
        ("double", Tensor("", "float32", (0, 4), b""), "where -1 is any size above 0"),
        ("free", Tensor("", "float32", (-1, -1, 2), bytes(8)), "where -1 is any size above 0"),
        ("double", Tensor("", "float32", (1, 4), bytes(15)), "has 15 bytes; float32 [1, 4] takes 16"),
        ("free", Tensor("", "float32", (2**62, 2**62, 2), bytes(8)), "has 8 bytes"),
        ("double", {"z": floats([[1] * 4])}, "the model has no input 'z'; it has 'x'"),
        ("double", {}, "got the inputs none; expected each of 'x' once"),
        ("several", {"a": floats([[1, 2]])}, "got the inputs 'a'; expected each of 'a', 'b' once"),
        ("several", {"a": floats([[1, 2]]), "b": floats([[1, 2]] * 2)}, "the inputs have [1, 2] rows"),
        pytest.param(
            "words",
            Tensor("", "string", (2,), b"cat dog"),
            "7 bytes do not hold 2 strings",
            marks=needs_tflite,
        ),
    ],
)
def test_bad_tensors(client, model, inputs, message):
    text = refusal(client.predict, inputs, model=model)
    assert text.startswith("INVALID_ARGUMENT") and message in text


def test_unknown_outputs_and_signatures(client):
    x = {"x": floats([[1, 2]])}
    assert refusal(client.predict, x, ["z"], model="several") == (
        "INVALID_ARGUMENT: the model has no output 'z'; it has 'y'"
    )
    assert refusal(client.predict, x, model="several", signature="cube") == (
        "INVALID_ARGUMENT: model 'several' has no signature 'cube'; "
        "it has 'serving_default', 'negate', 'square'"
    )


@pytest.mark.parametrize("name", ["color", "../colours", "猫\n" * 10_000], ids=lambda name: name[:10])
def test_an_unknown_model_lists_the_known_ones(client, name):
    for text in (refusal(client.classify, RED, model=name), refusal(client.model, name)):
        assert text.startswith("NOT_FOUND")
        assert text.endswith(f"the models are {', '.join(map(repr, READY))}")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("bare", 'Add the line that matches its training to bare.toml: normalize = "signed"'),
        ("double", "its input, float32 [1, 4], is not a picture"),
        ("large", "are not one score for each class"),
        ("broken", "model 'broken' did not load"),
    ],
)
def test_a_model_that_cannot_classify_says_why(client, model, message):
    text = refusal(client.classify, RED, model=model)
    assert text.startswith("FAILED_PRECONDITION") and message in text


def test_predict_needs_no_scaling(client):
    logits = client.predict(np.ones((1, 16, 16, 3), np.float32), model="bare")["logits"]
    assert logits.numpy()[0] == pytest.approx([5, 5, 5])


@pytest.mark.parametrize("messages", [v1, oip], ids=["v1", "oip"])
def test_garbage_messages_are_invalid_arguments(served, channel, messages):
    (service,) = messages.DESCRIPTOR.services_by_name.values()
    for method in service.methods:
        if method.name in ("ServerLive", "ServerReady"):  # anyone may call these, so they read nothing
            continue
        path = f"/{service.full_name}/{method.name}"
        call = channel.unary_unary(path).future(b"\xff" * 9)
        if method.name.startswith("RepositoryModel"):  # without the admin token, refused before it is read
            assert call.code() == grpc.StatusCode.PERMISSION_DENIED
            continue
        assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert method.input_type.full_name in call.details()
        if "Stream" in method.name:
            assert list(channel.stream_stream(path)(iter(()))) == []
        else:
            assert "no message arrived" in channel.stream_unary(path).future(iter(())).details()
    assert "Traceback" not in served.log


def test_damaged_requests_never_give_an_internal_error(served, channel):
    tensor = v1.Tensor(name="x", dtype="float32", shape=[1, 2, 2], data=bytes(16))
    requests = {
        "Predict": v1.PredictRequest(inputs=[tensor], outputs=["y"], priority=3, model="free"),
        "Classify": v1.ClassifyRequest(model="colours", images=[v1.Image(data=picture("red", kind="GIF"))]),
    }
    seeded, codes = random.Random(0), set()
    for method, request in requests.items():
        for _ in range(150):
            content = bytearray(request.SerializeToString())
            content[seeded.randrange(len(content))] = seeded.randrange(256)
            codes.add(channel.unary_unary(f"/edged.v1.Inference/{method}").future(bytes(content)).code().name)
    assert codes - {"RESOURCE_EXHAUSTED"} == {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}
    assert served.metric("edged_worker_restarts_total") == 0


def test_good_requests_log_nothing(served):
    before = served.log
    served.client.classify_many([RED] * 20, model="colours")
    news = served.log.removeprefix(before).splitlines()
    assert not [line for line in news if " on " not in line]  # trials on other engines may still report
