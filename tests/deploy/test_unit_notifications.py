"""What a real daemon tells systemd, heard on a real socket."""

import signal
import socket
import time

import pytest

from tests.daemon import PATIENCE, Daemon, wait_for
from tests.models import colour_model
from tests.plugins.faulty import gate
from tests.serving.rig import Rig, doubler

FEED, READY, EXTEND = "WATCHDOG=1", "READY=1", "EXTEND_TIMEOUT_USEC="
WATCHDOG_SECONDS = 0.2


class Manager:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.variables = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": int(WATCHDOG_SECONDS * 1e6)}
        self.heard = []

    def hear(self, start, times=1):
        """Listen until so many more lines begin like this."""
        limit = time.monotonic() + PATIENCE
        while times > 0:
            self.socket.settimeout(max(limit - time.monotonic(), 0))
            self.heard += (lines := self.socket.recv(4096).decode().splitlines())
            times -= sum(line.startswith(start) for line in lines)

    def catch_up(self):
        self.socket.setblocking(False)
        lines = []
        try:
            while True:
                lines += self.socket.recv(4096).decode().splitlines()
        except BlockingIOError:
            self.heard += lines
            return lines

    def is_starved(self):
        self.catch_up()
        time.sleep(2 * WATCHDOG_SECONDS)
        return FEED not in self.catch_up()

    @property
    def status(self):
        return [line for line in self.heard if line.startswith("STATUS=")][-1].removeprefix("STATUS=")


@pytest.fixture
def manager(tmp_path):
    manager = Manager(tmp_path / "notify")
    with manager.socket:
        yield manager


def test_ready_waits_for_warm_up_and_a_stop_waits_for_requests(manager, tmp_path):
    model, options = doubler(tmp_path, "m"), "on_load = 'block'"
    with Rig(model, "--cores", 1, home=tmp_path, options=options, ready=False, **manager.variables) as rig:
        manager.hear(EXTEND, times=3)
        assert (READY in manager.heard, manager.status) == (False, "Trying 'm'")

        gate(tmp_path, 0).touch()
        manager.hear(READY)
        assert rig.get("/readyz")[0] == 200
        manager.heard.clear()
        manager.hear(FEED, times=3)
        assert not any(line.startswith(EXTEND) for line in manager.heard)

        with rig.blocked():
            rig.process.terminate()
            manager.hear("STOPPING=1")
            manager.hear(EXTEND)
        assert rig.process.wait(PATIENCE) == 0


def test_no_model_is_no_fault_and_nor_is_a_reload(manager, tmp_path):
    (folder := tmp_path / "models").mkdir()
    with Daemon(folder, home=tmp_path, ready=False, **manager.variables) as daemon:
        manager.hear(READY)
        assert manager.status.endswith("add one with `sudo edged pull mobilenet_v2`")
        daemon.process.send_signal(signal.SIGHUP)
        manager.catch_up()
        manager.hear(FEED, times=3)
        assert daemon.get("/readyz")[0] == 503


def test_a_service_with_only_a_bad_model_stays_up_for_a_good_one(manager, tmp_path):
    (folder := tmp_path / "models").mkdir()
    (folder / "m.tflite").touch()
    with Daemon(folder, home=tmp_path, ready=False, **manager.variables) as daemon:
        manager.hear(READY)
        assert "could not load 'm'" in manager.status
        doubler(folder, "m")
        daemon.wait_for_log("m: version 1 runs on")


def test_the_watchdog_is_fed_while_a_worker_is_replaced_and_not_when_that_fails(manager, tmp_path):
    (healed := tmp_path / "healed").touch()
    model, options = doubler(tmp_path, "m"), "on_load = 'segfault'"
    with Rig(model, "--cores", 1, home=tmp_path, options=options, **manager.variables) as rig:
        manager.hear(READY)
        rig.worker().kill()
        manager.hear("STATUS=Not ready: no worker")
        manager.hear("STATUS=Serving")
        assert "systemd will restart" not in rig.log

        healed.unlink()
        rig.worker().kill()
        rig.wait_for_log("no worker can run 'm'")
        assert manager.is_starved()

        healed.touch()
        manager.hear(FEED)
        assert rig.send().is_doubled()


def test_a_model_that_fails_beside_one_that_works_is_no_reason_to_restart(manager, tmp_path):
    (healed := tmp_path / "healed").touch()
    models = doubler(tmp_path, "bad"), colour_model(tmp_path / "good.tflite")
    options = "on_load = { x = 'refuse' }"
    with Rig(*models, "--cores", 1, home=tmp_path, options=options, **manager.variables) as rig:
        healed.unlink()
        rig.worker().kill()
        rig.wait_for_log("bad cannot be loaded")
        wait_for(lambda: rig.health("good") == "SERVING")
        manager.catch_up()
        manager.hear(FEED, times=3)
        assert manager.status == "Not ready: no worker is running bad"
