"""What the client refuses before it connects."""

import pytest

from edged.client import Client
from tests.api.guarded import keys as keys
from tests.api.served import closed_address, refusal


def test_a_token_does_not_leave_this_machine_without_tls_unless_that_is_accepted(keys, monkeypatch):
    """A channel connects only for a call, and none is made."""
    for server in ("192.0.2.1:50051", "127.0.0.1:1,192.0.2.1:50051"):
        assert "would travel" in refusal(Client, server, token_file=keys.token_file)
    Client("192.0.2.1:50051", token_file=keys.token_file, token_without_tls=True).close()
    monkeypatch.setenv("EDGED_TOKEN_WITHOUT_TLS", "true")
    Client("192.0.2.1:50051", token_file=keys.token_file).close()


def test_bad_credentials_are_named_but_not_shown(keys):
    server = closed_address()
    for options, message in (
        ({"token_file": keys.token}, "token_file names cannot be read"),
        ({"token_file": keys.certificate}, "must hold one token a line"),
        ({"ca_file": keys.token_file}, "is not a PEM file"),
        ({"certificate_file": keys.certificate}, "needs all of"),
    ):
        text = refusal(Client, server, **options)
        assert text.startswith("INVALID_ARGUMENT") and message in text and keys.token not in text


@pytest.mark.parametrize("servers", ["127.0.0.1:1, board", ["127.0.0.1:1", "board"]])
def test_every_server_of_a_list_needs_its_port(servers):
    assert "the server is 'board'; expected HOST:PORT" in refusal(Client, servers)
