"""Daemons that ask for credentials, and ways to call them with any or none."""

import http.client
import ssl
import subprocess
from contextlib import suppress

import grpc
import pytest

from edged.client import Client
from tests.daemon import PATIENCE, Daemon, edged
from tests.models import colour_model
from tests.support import program


class Keys:
    """What `edged credentials` makes."""

    def __init__(self, folder, *names):
        program("openssl", "openssl")
        result = edged("credentials", "--to", folder, *names, home=folder.parent)
        assert result.returncode == 0, result.stderr
        self.folder, self.printed = folder, result.stdout
        self.certificate, self.token_file = folder / "certificate.pem", folder / "token"
        self.token, self.admin = ((folder / name).read_text().strip() for name in ("token", "admin-token"))
        self.tls = {"EDGED_TLS_CERTIFICATE": self.certificate, "EDGED_TLS_KEY": folder / "key.pem"}
        self.tokens = {"EDGED_TOKEN_FILE": self.token_file, "EDGED_ADMIN_TOKEN_FILE": folder / "admin-token"}

    def client(self, server, kind=Client):
        return kind(server, token_file=self.token_file, ca_file=self.certificate)

    def channel(self, server):
        return grpc.secure_channel(server, grpc.ssl_channel_credentials(self.certificate.read_bytes()))

    def context(self):
        return ssl.create_default_context(cafile=self.certificate)


def client_certificate(folder, name):
    """As docs/access.md makes one."""
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
    command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem"
    subprocess.run(
        [program("openssl", "openssl"), *command.split()], cwd=folder, check=True, capture_output=True
    )
    return folder / f"{name}.pem", folder / f"{name}.key"


def bearer(token):
    return () if token is None else (("authorization", f"Bearer {token}"),)


def status(channel, path, token=None, message=b""):
    """How a call of any kind ends."""
    call = channel.unary_stream(path)(message, metadata=bearer(token), timeout=PATIENCE)
    with suppress(grpc.RpcError):
        list(call)
    return call.code().name


def fetch(address, path, context=None, method="GET", body=None, **headers):
    """The status and the text of an HTTP request."""
    if context:
        connection = http.client.HTTPSConnection(address, timeout=PATIENCE, context=context)
    else:
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request(method, path, body, {key.replace("_", "-"): text for key, text in headers.items()})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    finally:
        connection.close()


def small_daemon(home, *arguments, **variables):
    model = home / "repository" / "colours.tflite"
    if not model.exists():
        colour_model(model, "max_batch = 1")
    return Daemon(model.parent, "--cores", 1, "--engine", "reference", *arguments, home=home, **variables)


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys") / "edged")


@pytest.fixture(scope="module")
def guarded(keys, tmp_path_factory):
    """With TLS, both tokens, a socket and a listener for metrics."""
    home = tmp_path_factory.mktemp("guarded")
    arguments = ("--socket", home / "s", "--metrics", "127.0.0.1:0")
    with small_daemon(
        home, *arguments, **keys.tls, **keys.tokens, EDGED_HTTP_HOSTS="Board.example"
    ) as daemon:
        daemon.socket = f"unix:{home / 's'}"
        daemon.metrics = daemon.wait_for_log(r"open to anyone on (\S+)")[1]
        yield daemon
