"""The daemon's Unix socket, and how clients find it."""

import signal
import stat
import tempfile
from pathlib import Path

import pytest

from edged.client import Client
from edged.sockets import default_socket
from tests.api.guarded import keys as keys
from tests.api.guarded import small_daemon
from tests.daemon import edged


@pytest.fixture
def runtime():
    with tempfile.TemporaryDirectory(suffix=" 100%?") as folder:  # shorter than tmp_path, as it must be
        yield Path(folder)


def test_where_it_lies(monkeypatch, runtime):
    monkeypatch.delenv("RUNTIME_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    expected = [runtime / "edged.sock", runtime / "edged-7.sock", None]
    assert [default_socket(port) for port in (50051, 7, 0)] == expected
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime / "absent"))
    assert default_socket(50051) is None
    monkeypatch.setenv("RUNTIME_DIRECTORY", "/run/edged")
    assert default_socket(7) == Path("/run/edged/edged.sock")


def test_local_commands_just_work_and_a_second_daemon_does_no_harm(keys, tmp_path, runtime):
    path = runtime / "edged.sock"
    with small_daemon(tmp_path, **keys.tls, **keys.tokens, RUNTIME_DIRECTORY=runtime):
        assert stat.filemode(path.stat().st_mode) == "srw-rw----"
        with small_daemon(tmp_path, RUNTIME_DIRECTORY=runtime) as second:
            assert "another daemon listens there" in second.log and second.client.models()
        anywhere = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
        third = edged("serve", tmp_path / "repository", *anywhere, "--socket", path, home=tmp_path)
        assert third.returncode == 1 and "another daemon listens there" in third.stderr
        assert "colours" in edged("models", home=tmp_path, XDG_RUNTIME_DIR=runtime).stdout
    assert not path.exists()


def test_a_stale_socket_is_replaced(tmp_path, runtime):
    with small_daemon(tmp_path, "--socket", runtime / "s", ready=False) as killed:
        killed.stop(signal.SIGKILL)
    assert (runtime / "s").is_socket()
    with small_daemon(tmp_path, "--socket", runtime / "s"), Client(f"unix:{runtime / 's'}") as client:
        assert client.model().name == "colours"


def test_it_can_be_switched_off_and_replaces_no_file(tmp_path, runtime):
    with small_daemon(tmp_path, "--socket", "off", ready=False, RUNTIME_DIRECTORY=runtime):
        assert not list(runtime.iterdir())
    (runtime / "edged.sock").write_text("notes")
    with small_daemon(tmp_path, ready=False, RUNTIME_DIRECTORY=runtime) as daemon:
        assert "cannot listen on the socket" in daemon.log
    assert (runtime / "edged.sock").read_text() == "notes"
