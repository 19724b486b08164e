"""Every gRPC method and HTTP route, with credentials that are missing, wrong and right."""

import ssl
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from tritonclient.utils import InferenceServerException

from edged.api.access import Access, check_exposure
from edged.api.http import routes
from edged.client import Client
from edged.errors import SettingsError
from edged.protos import oip, v1
from edged.settings.daemon import Settings
from edged.settings.values import Address
from tests.api.guarded import bearer, client_certificate, fetch, small_daemon, status
from tests.api.guarded import guarded as guarded
from tests.api.guarded import keys as keys
from tests.api.served import refusal
from tests.daemon import edged
from tests.models import picture

HEALTH_CHECKS = ("ServerLive", "ServerReady", "Check", "Watch")
ADMIN = ("RepositoryModelLoad", "RepositoryModelUnload")
METHODS = {
    method.name: f"/{service.full_name}/{method.name}"
    for file in (v1, oip, health_pb2, reflection_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
ANYWHERE = Address("0.0.0.0", 1)


def wrong_tokens(keys):
    return (None, "", "x", keys.token[:-1], keys.token + "x", keys.token.swapcase())


@pytest.mark.parametrize("name", [name for name in METHODS if name not in HEALTH_CHECKS])
def test_every_method_needs_the_token(guarded, keys, name):
    with keys.channel(guarded.grpc) as channel:
        assert {status(channel, METHODS[name], token) for token in wrong_tokens(keys)} == {"UNAUTHENTICATED"}
        allowed = ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION")
        assert status(channel, METHODS[name], keys.token) in (
            ("PERMISSION_DENIED",) if name in ADMIN else allowed
        )
        assert status(channel, METHODS[name], keys.admin) in allowed


def test_every_route_needs_the_token_unless_it_is_marked_public(guarded, keys):
    table = routes(Mock(), Mock())
    private = [(route.method, route.path) for route in table if not hasattr(route.handler, "right")]
    assert ("GET", "/metrics") in private
    for method, path in [*private, ("GET", "/no-such-route"), ("POST", "/healthz")]:
        for token in (*wrong_tokens(keys), "é" * 43):
            code, text = fetch(guarded.http, path, keys.context(), method, **dict(bearer(token)))
            assert (code, "UNAUTHENTICATED" in text) == (401, True), (path, token)
        assert fetch(guarded.http, path, keys.context(), method, **dict(bearer(keys.token)))[0] != 401
    _, text = fetch(guarded.http, "/metrics", keys.context(), authorization=f"bearer {keys.token}")
    assert "edged_model_info" in text


def test_health_checks_need_none_and_tell_of_no_model(guarded, keys):
    assert [fetch(guarded.http, path, keys.context())[0] for path in ("/healthz", "/readyz")] == [200, 200]
    with keys.channel(guarded.grpc) as channel:
        assert [status(channel, METHODS[name]) for name in ("ServerLive", "ServerReady")] == ["OK", "OK"]
        stub, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest(service="other")
        assert stub.Check(request).status == next(stub.Watch(request)).status == 1
        assert status(channel, METHODS["Check"], keys.token, request.SerializeToString()) == "NOT_FOUND"


def test_a_caller_who_is_still_sending_learns_why(guarded, keys):
    assert fetch(guarded.http, "/metrics", keys.context(), "POST", bytes(8 << 20))[0] == 401
    with Client(guarded.grpc, ca_file=keys.certificate) as client:
        text = refusal(client.classify, bytes(8 << 20))
    assert text.startswith("UNAUTHENTICATED: no token was sent") and "EDGED_TOKEN_FILE" in text


def test_the_socket_needs_no_token_but_gives_no_admin_right(guarded, keys):
    with Client(guarded.socket) as client:
        assert client.classify(picture("red"))[0].label == "red"
    with triton.InferenceServerClient(guarded.socket) as client:
        with pytest.raises(InferenceServerException, match="need the admin token"):
            client.unload_model("colours")
        client.load_model("colours", headers=dict(bearer(keys.admin)))


def test_the_listener_for_metrics_has_nothing_else(guarded):
    assert "edged_model_info" in fetch(guarded.metrics, "/metrics")[1]
    assert [fetch(guarded.metrics, path)[0] for path in ("/readyz", "/", "/v1/classify")] == [200, 404, 404]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "board.example"}, 200),
        ({"Host": "rebound.example:8051"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "["}, 403),
        ({"Host": "localhost:1", "Origin": "https://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "https://localhost:2"}, 403),
        ({"Origin": "https://board.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_other_sites_are_refused_even_with_the_token(guarded, keys, headers, expected):
    headers = headers | dict(bearer(keys.token))
    assert fetch(guarded.http, "/metrics", keys.context(), **headers)[0] == expected


def test_secrets_stay_out_of_the_log_and_the_processes(guarded, keys):
    key = (keys.folder / "key.pem").read_text().split("\n")[1]
    shown = guarded.log + "".join(f"{child.cmdline()} {child.environ()}" for child in guarded.children())
    shown += repr(Access((keys.token,), (keys.admin,)))
    assert not any(secret in shown for secret in (keys.token, keys.admin, key))
    assert "Traceback" not in guarded.log


def test_client_certificates(keys, tmp_path):
    known, stranger = (client_certificate(tmp_path, name) for name in ("camera", "stranger"))

    def client(pair):
        return Client(daemon.grpc, ca_file=keys.certificate, certificate_file=pair[0], key_file=pair[1])

    def context(pair):
        context = keys.context()
        context.load_cert_chain(*pair)
        return context

    with small_daemon(tmp_path, **keys.tls, EDGED_CLIENT_CA=known[0]) as daemon:
        with client(known) as good, client(stranger) as bad, client((None, None)) as none:
            assert good.classify(picture("red"))[0].label == "red"
            assert all(refusal(each.models).startswith("UNAVAILABLE") for each in (bad, none))
        assert fetch(daemon.http, "/metrics", context(known))[0] == 200
        assert [fetch(daemon.http, path, keys.context())[0] for path in ("/metrics", "/readyz")] == [401, 200]
        with pytest.raises((ssl.SSLError, ConnectionError)):
            fetch(daemon.http, "/metrics", context(stranger))
        assert "Traceback" not in daemon.log


def test_a_token_without_tls_and_a_second_one_beside_it(keys, tmp_path):
    (tmp_path / "tokens").write_text(f"{'n' * 16}\r\n\r\n{keys.token}\r\n")
    with small_daemon(tmp_path, EDGED_TOKEN_FILE=tmp_path / "tokens") as daemon:
        assert refusal(daemon.client.models).startswith("UNAUTHENTICATED")
        for file in (keys.token_file, tmp_path / "tokens"):
            result = edged("models", "--server", daemon.grpc, "--token-file", file, home=tmp_path)
            assert "colours" in result.stdout, result.stderr


@pytest.mark.parametrize("listener", ["grpc", "http"])
@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({}, "without credentials"),
        ({"tls_certificate": "c"}, "without credentials"),
        ({"tls_certificate": "c", "admin_token_file": "a"}, "without credentials"),
        ({"token_without_tls": True}, "without credentials"),
        ({"token_file": "t"}, "without TLS"),
        ({"token_file": "t", "token_without_tls": True}, None),
        ({"token_file": "t", "tls_certificate": "c"}, None),
        ({"client_ca": "a", "tls_certificate": "c"}, None),
        ({"insecure": True}, None),
    ],
)
def test_what_may_listen_beyond_loopback(listener, given, complaint):
    check_exposure(Settings(**given, metrics=ANYWHERE))
    settings = Settings(**given, **{listener: ANYWHERE})
    if complaint:
        with pytest.raises(SettingsError, match=f"{listener} would listen on 0.0.0.0:1.*{complaint}"):
            check_exposure(settings)
    else:
        check_exposure(settings)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (lambda f: {"EDGED_TOKEN_FILE": f.secret}, "the file that token_file names cannot be read"),
        (lambda f: {"EDGED_TOKEN_FILE": f.empty}, "must hold one token a line"),
        (lambda f: {"EDGED_TOKEN_FILE": f.key}, "must hold one token a line"),
        (lambda f: {"EDGED_TOKEN_FILE": f.token, "EDGED_ADMIN_TOKEN_FILE": f.token}, "share a token"),
        (lambda f: {"EDGED_TLS_KEY": f.key}, "tls_key is set without tls_certificate"),
        (lambda f: {"EDGED_CLIENT_CA": f.key}, "client_ca is set without tls_certificate"),
        (lambda f: f.tls | {"EDGED_TLS_KEY": f.token}, "are not a certificate and its key"),
        (lambda f: f.tls | {"EDGED_CLIENT_CA": f.empty}, "holds no PEM certificate"),
    ],
)
def test_bad_credentials_stop_the_start(keys, tmp_path, variables, message):
    (tmp_path / "empty").touch()
    files = SimpleNamespace(
        secret=keys.token,
        token=keys.token_file,
        key=keys.folder / "key.pem",
        empty=tmp_path / "empty",
        tls=keys.tls,
    )
    result = edged("serve", tmp_path, home=tmp_path, **variables(files))
    assert result.returncode == 1 and message in result.stderr and keys.token not in result.stderr
