import json
import queue
import subprocess
import urllib.request
from contextlib import suppress

import grpc
import pytest
import tritonclient.grpc as triton

from tests.api.served import READY, closed_address, floats, refusal
from tests.daemon import wait_for
from tests.models import picture
from tests.support import program

RED = picture("red")


@pytest.fixture(autouse=True)
def _some_traffic(served):
    served.client.classify(RED, model="colours")


def test_a_request_is_counted_at_every_stage(served):
    series = [
        ("edged_requests_total", {"method": "Classify", "code": "OK"}, 1),
        ("edged_requests_total", {"method": "Classify", "code": "INVALID_ARGUMENT"}, 1),
        ("edged_request_duration_seconds_count", {"method": "Classify"}, 1),
        ("edged_stage_duration_seconds_count", {"stage": "queue"}, 4),
        ("edged_stage_duration_seconds_count", {"stage": "decode"}, 4),
        ("edged_batch_size_sum", {}, 3),
        ("edged_inferences_total", {}, 3),
    ]
    before = [served.metric(name, model="colours", **labels) for name, labels, _ in series]
    served.client.classify_many([RED] * 3, model="colours")
    refusal(served.client.classify, b"junk", model="colours")
    for (name, labels, rise), start in zip(series, before, strict=True):
        assert served.metric(name, model="colours", **labels) == start + rise, (name, labels)
    for stage in ("infer", "postprocess"):
        assert served.metric("edged_stage_duration_seconds_sum", model="colours", stage=stage) > 0


def test_a_message_that_is_too_slow_in_coming_counts_as_late(served):
    before, outbox = served.metric("edged_requests_total", code="DEADLINE_EXCEEDED"), queue.SimpleQueue()
    with grpc.insecure_channel(served.grpc) as channel:
        grpc.channel_ready_future(channel).result()
        channel.stream_unary("/edged.v1.Inference/Classify").future(iter(outbox.get, None), timeout=1).code()
        outbox.put(None)
    assert wait_for(lambda: served.metric("edged_requests_total", code="DEADLINE_EXCEEDED") - before) == 1


def test_the_state_of_the_models(served):
    text = served.get("/metrics")[1]
    assert 'edged_queue_depth{model="colours"} 0' in text
    assert 'edged_model_ready{model="broken"} 0' in text
    assert "edged_worker_restarts_total 0" in text
    assert served.metric("edged_model_ready") == len(READY)
    assert served.metric("edged_model_info", model="double", version="3") == 1


def test_no_text_of_a_client_becomes_a_label(served):
    word, client = "intruder", served.client
    refusal(client.classify, RED, model=word)
    refusal(client.model, word)
    refusal(client.classify, RED, model="colours", signature=word)
    refusal(client.predict, {word: floats([1])}, [word], model="double")
    with triton.InferenceServerClient(served.grpc) as other:
        assert not other.is_model_ready(word) and not other.is_model_ready("colours", word)
    assert served.get(f"/{word}")[0] == 404
    assert word not in served.get("/metrics")[1]
    assert served.metric("edged_requests_total", model="", code="NOT_FOUND") >= 2


def test_promtool_finds_nothing(served):
    command = [program("promtool", "prometheus"), "check", "metrics"]
    result = subprocess.run(command, input=served.get("/metrics")[1], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_prometheus_scrapes_the_daemon(served, tmp_path):
    job = {"job_name": "edged", "scrape_interval": "1s", "static_configs": [{"targets": [served.http]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = closed_address()
    flags = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        assert prometheus.poll() is None, "Prometheus ended"
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://{address}/api/v1/query?query={expression}") as r,
        ):
            return [float(series["value"][1]) for series in json.load(r)["data"]["result"]]

    with subprocess.Popen([program("prometheus", "prometheus"), *flags]) as prometheus:
        try:
            assert wait_for(lambda: query("up"), "the first scrape") == [1]
            assert query("sum(edged_inferences_total)") == [served.metric("edged_inferences_total")]
        finally:
            prometheus.kill()
