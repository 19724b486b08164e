"""A real daemon for a test: `with Daemon(model, home=tmp_path) as daemon: daemon.client.classify(...)`."""

import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

from edged.client import Client
from tests.support import ROOT

PATIENCE = 150  # seconds; generous, as an emulated board is slow and nothing here is timed


def wait_for(condition, what="the condition"):
    limit = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < limit, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def environment(home, **variables):
    """Keeps a command's cache and models under `home`, and the user's own settings out."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("EDGED_")}
    own = {"EDGED_CACHE_DIR": home / "cache", "EDGED_MODEL_DIR": home / "models", "PYTHONPATH": ROOT}
    return inherited | {name: str(value) for name, value in (own | variables).items()}


def edged(*arguments, home, stdin=None, **variables):
    command = [sys.executable, "-m", "edged", *map(str, arguments)]
    env = environment(home, **variables)
    return subprocess.run(command, stdin=stdin, env=env, capture_output=True, text=True, timeout=PATIENCE)


class Daemon:
    def __init__(self, *arguments, home, ready=True, **variables):
        """`arguments` follow `edged serve`. With `ready` false, it is only waited for until it listens."""
        home.mkdir(parents=True, exist_ok=True)
        self.home, self._ready = home, ready
        self._log = home / f"daemon-{time.monotonic_ns()}.log"
        env = environment(home, **{"EDGED_GRPC": "127.0.0.1:0", "EDGED_HTTP": "127.0.0.1:0"} | variables)
        with self._log.open("wb") as log:
            command = [sys.executable, "-m", "edged", "serve", *map(str, arguments)]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def __enter__(self):
        try:
            self.grpc, self.http = self.wait_for_log(r"gRPC on ([^\s,]+).* HTTP on ([^\s,]+)").groups()
            if self._ready:
                self.wait_for_log(r"(?m) ready$")
        except BaseException:
            self.process.kill()
            raise
        self.client = Client(self.grpc)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not has_ended, f"the daemon ended without logging {pattern!r}:\n{self.log}"
            return match

        return wait_for(found, f"{pattern!r} in {self._log}")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://{self.http}{path}", timeout=PATIENCE) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples of this name that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
