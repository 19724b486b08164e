"""Starts edged in a temporary home, which holds its models, its cache, its socket and its log."""

import sys
import tempfile
import time
import tomllib
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import ROOT, BenchmarkError
from benchmarks.harness.processes import Command, free_address, is_idle, running
from edged.client import Client
from edged.serving.ipc.messages import Placement

PATIENCE = 600.0  # seconds


@dataclass(frozen=True)
class Daemon:
    process: psutil.Popen
    home: Path
    grpc: str
    http: str

    @property
    def folder(self) -> Path:
        return self.home / "models"

    @property
    def socket(self) -> Path:
        return self.home / "edged.sock"

    def log(self) -> str:
        return (self.home / "log").read_text(errors="replace")

    def get(self, path: str) -> str:
        with urllib.request.urlopen(f"http://{self.http}{path}", timeout=PATIENCE) as response:
            return str(response.read().decode())

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def placement(self, model: str) -> Placement:
        """The engine that it chose for the model, on one thread."""
        with Client(self.grpc) as client:
            chosen = next(each for each in client.model(model).engines if each.lanes)
        return Placement(chosen.engine, chosen.device, 1, chosen.rewrite)

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        limit = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < limit:
            with suppress(OSError):
                if condition():
                    return
            time.sleep(0.01)
        raise BenchmarkError(f"edged did not {what}. Its log ends:\n{self.log()[-4000:]}")

    def wait_until_ready(self) -> None:
        self.wait_until(lambda: self.get("/readyz"), "get ready")

    def settle(self) -> None:
        """Wait until it is ready, and no trial runs behind it."""
        self.wait_until(lambda: is_idle(self.process) and self.get("/readyz"), "come to rest")


def serve_command(models: Path, grpc: str, http: str, *flags: str) -> Command:
    return Command([sys.executable, "-m", "edged", "serve", models, "--grpc", grpc, "--http", http, *flags])


@contextmanager
def new_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="edged-benchmark-") as home:
        Path(home, "models").mkdir()
        yield Path(home)


def add_model(home: Path, name: str, source: Path, settings: str = "") -> Path:
    """A link to the file, with these settings, and its own settings and labels."""
    (path := home / "models" / f"{name}{source.suffix}").symlink_to(source.resolve())
    own = toml.read_text().splitlines() if (toml := source.with_suffix(".toml")).exists() else []
    if labels := tomllib.loads("\n".join(own)).get("labels"):
        path.with_suffix(".txt").write_text((source.parent / labels).read_text())
    lines = [settings, *(line for line in own if not line.startswith("labels"))]
    path.with_suffix(".toml").write_text("\n".join(lines))
    return path


@contextmanager
def started(home: Path, config: str = "") -> Iterator[Daemon]:
    """Does not wait for it, so that the start can be watched. `config` is TOML."""
    grpc, http = free_address(), free_address()
    (toml := home / "edged.toml").write_text(config)
    command = serve_command(home / "models", grpc, http, f"--config={toml}", f"--socket={home}/edged.sock")
    variables = {"EDGED_CACHE_DIR": f"{home}/cache", "POCL_CACHE_DIR": f"{home}/pocl"}
    if "engine_options.faulty" in config:  # the tests' simulated devices
        variables["PYTHONPATH"] = f"{ROOT}:{ROOT}/tests/plugins"
    with running(replace(command, variables=variables), home / "log") as process:
        yield Daemon(process, home, grpc, http)


@contextmanager
def serving(model: Path, variants: Mapping[str, str], config: str = "") -> Iterator[Daemon]:
    """A daemon at rest, which has the model under each of these names, with these settings."""
    with new_home() as home:
        for name, settings in variants.items():
            add_model(home, name, model, settings)
        with started(home, config) as daemon:
            daemon.settle()
            yield daemon
