import queue
import signal

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from edged.protos import v1
from tests.api.served import refusal
from tests.daemon import Daemon
from tests.models import colour_model, picture

SERVICES = ("edged.v1.Inference", "inference.GRPCInferenceService", "grpc.health.v1.Health")


@pytest.fixture
def channel(served):
    with grpc.insecure_channel(served.grpc) as channel:
        yield channel


@pytest.mark.parametrize("name", ["", *SERVICES, "colours"])
def test_the_daemon_its_services_and_its_models_are_serving(channel, name):
    assert HealthStub(channel).Check(HealthCheckRequest(service=name)).status == HealthCheckResponse.SERVING


def test_failed_and_unknown_names(channel):
    health, unknown = HealthStub(channel), HealthCheckRequest(service="nothing")
    assert health.Check(HealthCheckRequest(service="broken")).status == HealthCheckResponse.NOT_SERVING
    assert health.Check.future(unknown).code() == grpc.StatusCode.NOT_FOUND
    assert next(health.Watch(unknown)).status == HealthCheckResponse.SERVICE_UNKNOWN


def test_http_checks(served):
    assert (served.get("/healthz"), served.get("/readyz")) == ((200, "alive\n"), (200, "ready\n"))


def test_grpc_on_the_http_port_logs_nothing(served):
    before = served.log
    with grpc.insecure_channel(served.http) as channel:
        assert HealthStub(channel).Check.future(HealthCheckRequest()).code() == grpc.StatusCode.UNAVAILABLE
    assert served.log == before


def test_reflection_lists_and_describes_every_service(channel):
    questions = [ServerReflectionRequest(list_services="")]
    questions += [ServerReflectionRequest(file_containing_symbol=name) for name in SERVICES]
    listing, *answers = ServerReflectionStub(channel).ServerReflectionInfo(iter(questions))
    assert {service.name for service in listing.list_services_response.service} >= set(SERVICES)
    for name, answer in zip(SERVICES, answers, strict=True):
        file = FileDescriptorProto.FromString(answer.file_descriptor_response.file_descriptor_proto[0])
        assert f"{file.package}.{file.service[0].name}" == name


def test_a_draining_daemon_says_so_everywhere_and_answers_what_it_accepted(tmp_path):
    model = colour_model(tmp_path / "colours.tflite", "max_batch = 1")
    with Daemon(model, home=tmp_path) as daemon, grpc.insecure_channel(daemon.grpc) as channel:
        # A call whose message is held back keeps the drain open.
        outbox = queue.SimpleQueue()
        accepted = channel.stream_unary("/edged.v1.Inference/Classify").future(iter(outbox.get, None))
        watch = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING

        daemon.process.send_signal(signal.SIGTERM)
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        assert (daemon.get("/readyz"), daemon.get("/healthz")[0]) == ((503, "shutting down\n"), 200)
        assert refusal(daemon.client.classify, picture("red")) == "UNAVAILABLE: the daemon is shutting down"

        outbox.put(v1.ClassifyRequest(images=[v1.Image(data=picture("red"))]).SerializeToString())
        outbox.put(None)
        assert v1.ClassifyResponse.FromString(accepted.result()).results[0].classes[0].label == "red"
        watch.cancel()
        assert daemon.process.wait() == 0
