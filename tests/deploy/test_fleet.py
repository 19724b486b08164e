"""Three daemons, through the client's own balancing and through a real HAProxy."""

import asyncio
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest

from edged.client import AsyncClient, Client
from edged.protos import v1
from tests.api.guarded import bearer, fetch, small_daemon, status
from tests.api.guarded import keys as keys
from tests.api.served import closed_address, refusal
from tests.daemon import PATIENCE, Daemon, wait_for
from tests.models import COLOURS, picture
from tests.serving.rig import Rig, doubler
from tests.support import ROOT, program

CALLERS, MOST_EACH = 9, 5000
# Past gRPC's and HAProxy's usual buffers for retries, but for the first.
PHOTOS = {
    colour: picture(colour).ljust(size, b"\0")
    for colour, size in zip(COLOURS, (0, 300_000, 2_000_000), strict=True)
}


@pytest.fixture
def fleet(keys, tmp_path_factory):
    home = tmp_path_factory.getbasetemp() / "fleet"
    with ExitStack() as stack:
        yield [stack.enter_context(small_daemon(home, **keys.tls, **keys.tokens)) for _ in range(3)]


def answered(daemon, keys):
    text = fetch(daemon.http, "/metrics", keys.context(), **dict(bearer(keys.token)))[1]
    lines = (
        line for line in text.splitlines() if line.startswith('edged_requests_total{code="OK",method="Cl')
    )
    return sum(float(line.split()[-1]) for line in lines)


def lose_one_under_load(fleet, keys, classify, number=signal.SIGKILL):
    """Any failed request, or any answer to another's request, fails the test."""
    over = threading.Event()

    def call(colour):
        for _ in range(MOST_EACH):
            assert classify(PHOTOS[colour]) == colour
            if over.is_set():
                return

    def wait_until_each_has_answered(daemons, counts):
        for daemon, count in zip(daemons, counts, strict=True):
            wait_for(lambda: answered(daemon, keys) > count + 20 or any(c.done() for c in callers))  # noqa: B023

    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(call, COLOURS[each % 3]) for each in range(CALLERS)]
        try:
            wait_until_each_has_answered(fleet, [0] * 3)
            fleet[0].stop(number)
            wait_until_each_has_answered(fleet[1:], [answered(daemon, keys) for daemon in fleet[1:]])
            was_busy = not any(caller.done() for caller in callers)
        finally:
            over.set()
    assert [caller.exception() for caller in callers] == [None] * CALLERS and was_busy


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_the_client_loses_no_request(fleet, keys, number):
    with keys.client([daemon.grpc for daemon in fleet]) as client:
        lose_one_under_load(fleet, keys, lambda photo: client.classify(photo)[0].label, number)


def test_the_client_passes_over_daemons_that_are_absent_or_not_ready(tmp_path):
    (tmp_path / "none").mkdir()
    with small_daemon(tmp_path) as good, Daemon(tmp_path / "none", home=tmp_path, ready=False) as empty:
        servers = [closed_address(), empty.grpc, good.grpc.replace("127.0.0.1", "localhost")]

        async def ask(servers):
            async with AsyncClient(servers) as client:
                return {(await client.classify(PHOTOS["red"]))[0].label for _ in range(12)}

        assert asyncio.run(ask(",".join(servers))) == {"red"}
        assert asyncio.run(ask([*servers, "[::1]:" + servers[0].rpartition(":")[2]])) == {"red"}
        assert asyncio.run(ask(f"dns:///{good.grpc}")) == {"red"}
        assert empty.metric("edged_requests_total") == 0
        with Client(servers[:2]) as client:
            assert refusal(client.models).startswith("UNAVAILABLE")


def test_the_client_retries_what_a_daemon_refuses_as_unavailable(tmp_path):
    """As one does that has begun to drain, before its health check says so."""
    with Rig(doubler(tmp_path, "a"), "--cores", 1, home=tmp_path) as rig, rig.blocked("a"):
        rig.process.terminate()
        wait_for(lambda: rig.get("/readyz")[0] == 503)
        assert refusal(rig.client.classify, PHOTOS["red"]) == "UNAVAILABLE: the daemon is shutting down"
        assert rig.metric("edged_requests_total", code="UNAVAILABLE") == 5


@pytest.fixture
def haproxy(fleet, keys, tmp_path):
    """The shipped configuration, with only addresses and the folder changed."""
    address, config = closed_address(), (ROOT / "deploy/haproxy/haproxy.cfg").read_text()
    config = config.replace("bind :50050", f"bind {address}").replace("/etc/haproxy/edged", str(tmp_path))
    for number, daemon in enumerate(fleet, 1):
        config = config.replace(
            f"192.0.2.{number}:50051 port 8051", f"{daemon.grpc} port {daemon.http.split(':')[1]}"
        )
    assert "192.0.2" not in config and f"bind {address}" in config
    (tmp_path / "haproxy.cfg").write_text(config)
    (tmp_path / "certificate.pem").write_text(keys.certificate.read_text())
    (tmp_path / "proxy.pem").write_text(keys.certificate.read_text() + (keys.folder / "key.pem").read_text())
    with subprocess.Popen([program("haproxy", "haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"]) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_listening(address))
            yield address
        finally:
            process.kill()


def is_listening(address):
    with suppress(OSError), socket.create_connection(tuple(address.split(":"))):
        return True


def test_haproxy_loses_no_request_even_of_a_client_that_never_retries(fleet, keys, haproxy):
    credentials = grpc.ssl_channel_credentials(keys.certificate.read_bytes())
    with grpc.secure_channel(haproxy, credentials, [("grpc.enable_retries", 0)]) as channel:
        path = "/edged.v1.Inference/Classify"
        call = channel.unary_unary(path, v1.ClassifyRequest.SerializeToString, v1.ClassifyResponse.FromString)

        def classify(photo):
            request = v1.ClassifyRequest(images=[{"data": photo}])
            return call(request, metadata=bearer(keys.token), timeout=PATIENCE).results[0].classes[0].label

        lose_one_under_load(fleet, keys, classify)
        assert status(channel, path) == "UNAUTHENTICATED"
        assert (
            next(channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)) == b"\x08\x01"
        )
    with keys.client(haproxy) as client:
        assert client.classify(PHOTOS["blue"])[0].label == "blue"
