import os
import socket

import pytest

from edged.board import systemd


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path, monkeypatch):
    name = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name if request.param == "path" else f"\0{name}")
        monkeypatch.setenv("NOTIFY_SOCKET", name if request.param == "path" else f"@{name}")
        yield manager


def test_news_goes_in_one_datagram(manager):
    assert systemd.notify(READY=1, STATUS="Serving café")
    assert manager.recv(8192).decode() == "READY=1\nSTATUS=Serving café\n"


def test_a_value_stays_one_short_line(manager):
    systemd.notify(STATUS="m\nREADY=1" + "🐟" * 5000)
    datagram = manager.recv(65536)
    assert datagram.count(b"\n") == 1
    assert len(datagram) < 4096


def test_a_manager_that_is_busy_or_gone_holds_nothing_up(manager):
    assert not all(systemd.notify(WATCHDOG=1) for _ in range(100_000))
    manager.close()
    assert not systemd.notify(WATCHDOG=1)


@pytest.mark.parametrize(
    ("variables", "seconds"),
    [
        ({}, None),
        ({"WATCHDOG_USEC": "1500000"}, 1.5),
        ({"WATCHDOG_USEC": "1500000", "WATCHDOG_PID": str(os.getpid())}, 1.5),
        ({"WATCHDOG_USEC": "1500000", "WATCHDOG_PID": str(os.getppid())}, None),
    ],
)
def test_only_its_own_watchdog_counts(variables, seconds, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert systemd.watchdog_seconds() == seconds
