"""A task is one module and its registration, and a request without a name finds the model that has it."""

import json
import urllib.request

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.api.served import refusal
from tests.daemon import Daemon
from tests.models import colour_model, picture, save
from tests.plugins import PYTHONPATH
from tests.vision.detectors import grid_detector

REGISTRATION = """
from edged.serving.tasks import TASKS
from tests.plugins.spread import Spread

TASKS[Spread.name] = Spread
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    home = tmp_path_factory.mktemp("tasks")
    (home / "sitecustomize.py").write_text(REGISTRATION)
    models = (
        colour_model(home / "colours.tflite"),
        save(home / "boxes.tflite", grid_detector(), 'normalize = "unit"'),
    )
    with Daemon(*models, "--engine", "tflite", home=home, PYTHONPATH=f"{home}:{PYTHONPATH}") as daemon:
        yield daemon


def test_a_new_task_is_listed_served_and_counted(daemon):
    assert "spread" in daemon.client.model("colours").tasks
    assert daemon.client.model("boxes").refusals["spread"] == "it does not have three outputs"
    with urllib.request.urlopen(
        f"http://{daemon.http}/v1/spread?times=2", picture("red", kind="PNG")
    ) as reply:
        assert json.load(reply) == {
            "model": "colours",
            "version": "1",
            "results": [{"spread": pytest.approx(10)}],
        }
    assert daemon.metric("edged_requests_total", method="HttpSpread", code="OK") == 1


def test_an_unnamed_request_goes_to_the_only_model_that_can_do_its_task(daemon):
    client, red = daemon.client, picture("red")
    assert client.classify(red)[0].label == "red"
    assert client.detect(red, threshold=0) == client.detect(red, threshold=0, model="boxes")
    assert [each.value[0].label for each in client.classify_stream([red])] == ["red"]
    assert refusal(client.predict, red) == (
        "NOT_FOUND: no model was named, and several can predict; name one of 'boxes', 'colours'"
    )
    assert refusal(client.pose, red) == (
        "NOT_FOUND: no model can pose; `edged models NAME` says why for each of 'boxes', 'colours'"
    )

    image = triton.InferInput("image", [1], "BYTES")
    image.set_data_from_numpy(np.array([red], object))
    with triton.InferenceServerClient(daemon.grpc) as other:
        result = other.infer("", [image], outputs=[triton.InferRequestedOutput("logits", class_count=1)])
    assert result.as_numpy("logits").item().endswith(b":0:red")
