import asyncio
import itertools
import queue
import signal
import threading

import grpc
import numpy as np
import pytest

from edged.client import AsyncClient, RequestError
from edged.protos import v1
from tests.daemon import PATIENCE, wait_for
from tests.models import COLOURS, colour_model, picture
from tests.plugins.faulty import Fault, gate, journal, marked
from tests.serving.rig import Rig, doubler

tags = itertools.count(5000)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    home = tmp_path_factory.mktemp("streams")
    with Rig(
        doubler(home, "double"), colour_model(home / "colour.tflite"), "--cores", 2, home=home
    ) as daemon:
        yield daemon


class Camera:
    """Frames that are sent when the test says."""

    def __init__(self, daemon, **options):
        self._frames, self._daemon, self.results = queue.Queue(), daemon, queue.Queue()
        stream = daemon.client.predict_stream(iter(self._frames.get, "end"), model="double", **options)
        threading.Thread(target=self._collect, args=[stream], daemon=True).start()

    def _collect(self, stream):
        try:
            for result in stream:
                self.results.put(result)
        except RequestError as error:
            self.results.put(error)
        self.results.put(None)

    def send(self, fault=None):
        self._frames.put({"x": marked(fault, tag := next(tags))})
        return tag

    def has_run(self, tag):
        return any(tag in entry.get("tags", ()) for entry in journal(self._daemon.home))

    def block(self):
        tag = self.send(Fault.BLOCK)
        wait_for(lambda: self.has_run(tag))
        return gate(self._daemon.home, tag)

    def end(self):
        self._frames.put("end")
        return list(iter(lambda: self.results.get(timeout=PATIENCE), None))


def tag_of(result):
    return result.value["y"].numpy()[0, 1] / 2


def test_frames_are_answered_in_order_and_a_bad_one_alone_fails(rig):
    frames = [picture(COLOURS[number % 3]) for number in range(40)]
    frames[7] = b"not a picture"
    results = list(rig.client.classify_stream(frames, 1, model="colour"))
    assert [(result.number, result.dropped) for result in results] == [(number, 0) for number in range(40)]
    failed = results.pop(7)
    assert (failed.value, failed.error.code) == (None, "INVALID_ARGUMENT")
    assert "expected a picture" in str(failed.error)
    assert all(result.value[0].label == COLOURS[result.number % 3] for result in results)
    assert rig.metric("edged_requests_total", method="ClassifyStream", code="OK") == 39


def test_a_frames_status_is_that_of_a_single_call(rig):
    (unknown,) = rig.client.classify_stream([picture("red")], model="nothing")
    (refused,) = rig.client.detect_stream([picture("red")], model="colour")
    assert (unknown.error.code, refused.error.code) == ("NOT_FOUND", "FAILED_PRECONDITION")


def test_later_frames_run_beside_a_slow_one_but_no_more_than_a_window(rig):
    camera = Camera(rig)
    held = camera.block()
    sent = [camera.send() for _ in range(10)]
    wait_for(lambda: camera.has_run(sent[2]))
    assert rig.send("double").is_doubled()  # by now anything admitted before it has run
    assert [camera.has_run(tag) for tag in sent] == [True] * 3 + [False] * 7
    assert camera.results.empty()
    held.touch()
    assert [tag_of(result) for result in camera.end()[1:]] == sent


def test_the_newest_frame_replaces_those_that_wait(rig):
    camera = Camera(rig, newest=True)
    held = [camera.block(), camera.block()]
    sent = [camera.send() for _ in range(20)]
    wait_for(camera._frames.empty)
    for _ in range(20):  # round trips on the same connection, behind the frames
        rig.client.models()
    for each in held:
        each.touch()
    results = camera.end()
    assert tag_of(results[-1]) == sent[-1]
    assert [result.number for result in results[:2]] == [0, 1] and len(results) < 10
    assert all(b.dropped == b.number - a.number - 1 for a, b in itertools.pairwise(results))
    assert len(results) + sum(result.dropped for result in results) == 22


def test_leaving_a_stream_frees_its_place_in_the_queue(rig):
    with rig.blocked("double"), rig.blocked("double"):
        more = threading.Event()

        def frames():
            yield {"x": np.zeros((1, 3), "float32")}  # refused at once, so that there is a first result
            yield from ({"x": marked()} for _ in range(3))
            more.wait(PATIENCE)

        stream = rig.client.predict_stream(frames(), model="double")
        assert next(stream).error.code == "INVALID_ARGUMENT"
        wait_for(lambda: rig.depth() == 3)
        stream.close()
        wait_for(lambda: rig.depth() == 0)
        more.set()
    assert rig.metric("edged_requests_total", method="PredictStream", code="CANCELLED") == 3
    assert "Traceback" not in rig.log


def test_an_error_of_the_source_is_raised_after_the_frames_before_it(rig, tmp_path):
    stream = rig.client.classify_stream([picture("blue"), tmp_path / "missing.jpg"], model="colour")
    assert next(stream).value[0].label == "blue"
    with pytest.raises(FileNotFoundError):
        next(stream)


def test_a_message_that_is_no_request_ends_the_stream(rig):
    with grpc.insecure_channel(rig.grpc) as channel, pytest.raises(grpc.RpcError) as caught:
        list(channel.stream_stream("/edged.v1.Inference/ClassifyStream")(iter([b"\xff\xff"])))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_the_asyncio_client_streams_from_either_kind_of_source(rig):
    async def camera():
        for colour in COLOURS:
            yield picture(colour)

    async def labels(frames):
        async with AsyncClient(rig.grpc) as client:
            return [result.value[0].label async for result in client.classify_stream(frames, model="colour")]

    assert asyncio.run(labels(camera())) == asyncio.run(labels(map(picture, COLOURS))) == list(COLOURS)


def test_a_drain_answers_the_frames_under_way_and_then_ends_the_stream(tmp_path):
    with Rig(doubler(tmp_path, "double"), home=tmp_path) as daemon:
        camera = Camera(daemon)
        held = camera.block()
        daemon.process.send_signal(signal.SIGTERM)
        wait_for(lambda: "shutting down" in daemon.get("/readyz")[1])
        held.touch()
        answered, ended = (camera.results.get(timeout=PATIENCE) for _ in range(2))
        assert answered.error is None
        assert (ended.code, str(ended)) == ("UNAVAILABLE", "the daemon is shutting down")
        assert daemon.process.wait(PATIENCE) == 0
        camera.end()


def test_a_caller_who_leaves_while_answers_are_written_costs_no_traceback(rig):
    frame = v1.PredictStreamRequest(request=v1.PredictRequest(model="unknown" * 20)).SerializeToString()
    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 256)]
    for _ in range(100):
        with grpc.insecure_channel(rig.grpc, narrow) as channel:
            assert next(channel.stream_stream("/edged.v1.Inference/PredictStream")(iter([frame] * 50)))
    assert rig.client.models() and "Traceback" not in rig.log


def test_a_stream_that_runs_out_of_time_says_so(rig):
    async def ending(client):
        try:
            async for _ in client.classify_stream([picture("red")] * 10_000, model="colour", timeout=0.02):
                pass
        except RequestError as error:
            return error.code

    async def run():
        async with AsyncClient(rig.grpc) as client:
            return {await ending(client) for _ in range(50)}

    assert asyncio.run(run()) == {"DEADLINE_EXCEEDED"}
