"""Triton's configuration, statistics, streaming and scheduling, as unmodified clients use them."""

import asyncio
import csv
import os
import queue
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio

from benchmarks.harness.environments import environment, site_packages
from tests.api.served import floats
from tests.api.test_open_inference import classes, pictures, refusal, tensor
from tests.daemon import PATIENCE
from tests.models import picture
from tests.support import ROOT

ROW = floats([[1, 2, 3, 4]])
stock = pytest.mark.skipif(
    not os.environ.get("TEST_STOCK"), reason="installs large clients: run `make test-stock`"
)


@pytest.fixture
def client(served):
    with triton.InferenceServerClient(served.grpc) as client:
        yield client


def test_a_classifiers_config_suits_tritons_image_client(client):
    config = client.get_model_config("colours", as_json=True)["config"]
    assert config["max_batch_size"] > 0
    assert config["input"] == [
        {"name": "image", "data_type": "TYPE_FP32", "format": "FORMAT_NHWC", "dims": ["16", "16", "3"]}
    ]
    assert config["output"] == [
        {"name": "logits", "data_type": "TYPE_FP32", "dims": ["3"], "label_filename": "labels.txt"}
    ]


def test_a_model_that_takes_no_rows_has_its_whole_shape_in_its_config(client):
    config = client.get_model_config("words").config
    assert (config.max_batch_size, list(config.input[0].dims), config.input[0].data_type) == (0, [2], 13)


def test_statistics_count_requests_rows_and_time(client):
    def read():
        (found,) = client.get_inference_statistics("double").model_stats
        return found

    before = read()
    client.infer("double", [tensor("x", np.repeat(ROW, 3, 0))])
    refusal(client, "double", [tensor("x", ROW[:, :2])])
    client.get_model_metadata("double")
    after = read()
    assert after.inference_count - before.inference_count == 3
    assert after.execution_count > before.execution_count and after.last_inference > 1e12
    assert after.inference_stats.success.count - before.inference_stats.success.count == 1
    assert after.inference_stats.fail.count - before.inference_stats.fail.count == 1
    assert after.inference_stats.success.ns > before.inference_stats.success.ns
    assert after.inference_stats.compute_infer.ns > before.inference_stats.compute_infer.ns
    assert {"double", "colours"} < {each.name for each in client.get_inference_statistics().model_stats}


def test_a_stream_answers_in_order_and_outlives_an_error(client):
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))
    client.async_stream_infer("double", [tensor("x", ROW)], request_id="a")
    client.async_stream_infer("nothing", [tensor("x", ROW)], request_id="b")
    client.async_stream_infer("colours", pictures("green"), outputs=classes(1), request_id="c")
    first, error, last = (answers.get(timeout=PATIENCE) for _ in range(3))
    client.stop_stream()
    assert first.get_response().id == "a" and np.array_equal(first.as_numpy("y"), 2 * ROW)
    assert "there is no model 'nothing'" in error.message()
    assert last.as_numpy("logits")[0, 0].endswith(b":1:green")


def test_the_asyncio_client_calls_and_streams(served):
    async def requests():
        for factor in range(3):
            yield {"model_name": "double", "inputs": [tensor("x", ROW * factor)]}

    async def answers():
        async with triton_aio.InferenceServerClient(served.grpc) as client:
            single = await client.infer("double", [tensor("x", ROW)], priority=1, timeout=60_000_000)
            return [single, *[result async for result, _ in client.stream_infer(requests())]]

    assert [result.as_numpy("y")[0, 0] for result in asyncio.run(answers())] == [2, 0, 2, 4]


@stock
@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", [[], ["--streaming", "--async"]], ids=["unary", "streaming"])
def test_perf_analyzer_measures_a_model(served, tmp_path, mode):
    # Later releases ship an empty placeholder in its place.
    home = environment("perf-analyzer", ["tritonclient==2.51.0", "nvidia-cuda-runtime-cu12"])
    env = os.environ | {"LD_LIBRARY_PATH": str(site_packages(home) / "nvidia/cuda_runtime/lib")}
    counted = ["--measurement-mode", "count_windows", "--measurement-request-count", "50", "-s", "999"]
    command = [home / "bin/perf_analyzer", "-m", "colours", "-i", "grpc", "-u", served.grpc, *counted, *mode]
    subprocess.run([*command, "-f", tmp_path / "report.csv"], env=env, check=True, timeout=PATIENCE)
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0 and int(row["Server Compute Infer"]) > 0


_KSERVE = """
import asyncio, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
import edged.client

async def main():
    client = InferenceGRPCClient(sys.argv[1])
    assert await client.is_server_ready() and await client.is_model_ready("double")
    for binary in (True, False):
        x = InferInput("x", [1, 4], "FP32")
        x.set_data_from_numpy(np.float32([[1, 2, 3, 4]]), binary_data=binary)
        print((await client.infer(InferRequest("double", [x]))).outputs[0].as_numpy().tolist())

    rest, url = InferenceRESTClient(RESTConfig(protocol="v2")), f"http://{sys.argv[2]}"
    assert await rest.is_server_live(url) and await rest.is_server_ready(url)
    assert await rest.is_model_ready(url, "double") and not await rest.is_model_ready(url, "nothing")
    for binary in (True, False):
        x = InferInput("x", [1, 4], "FP32")
        x.set_data_from_numpy(np.float32([[1, 2, 3, 4]]), binary_data=binary)
        request = InferRequest("double", [x], parameters={"binary_data_output": binary})
        print((await rest.infer(url, request, "double")).outputs[0].as_numpy().tolist())
    image = InferInput("image", [1], "BYTES")
    image.set_data_from_numpy(np.array([sys.stdin.buffer.read()], object))
    best = RequestedOutput("logits", {"classification": 1})
    request = InferRequest("colours", [image], request_outputs=[best])
    print((await rest.infer(url, request, "colours")).outputs[0].data[0])

asyncio.run(main())
"""


@stock
@pytest.mark.timeout(900)
def test_kserves_client_infers(served):
    python = environment("kserve", ["kserve"]) / "bin/python"
    command = [python, "-c", _KSERVE, served.grpc, served.http]
    printed = subprocess.check_output(command, cwd=ROOT, input=picture("blue"), timeout=PATIENCE)
    *doubled, best = printed.decode().splitlines()[-5:]
    assert doubled == ["[[2.0, 4.0, 6.0, 8.0]]"] * 4 and best.endswith(":2:blue")
