"""KServe 0.21's Python model server."""

from pathlib import Path

from benchmarks.contract import FORMS, PEER_VARIABLES, Command, Server
from benchmarks.environments import environment
from benchmarks.wire import http1


class KServe(Server):
    product = "kserve"
    release = "KServe 0.21"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        python = environment("kserve-server", ["kserve==0.21.0"]) / "bin" / "python"
        arguments = self.user_arguments(model, address)
        return Command([python, "-m", "benchmarks.user.kserve", *arguments], PEER_VARIABLES)

    def request(self, model: Path, picture: bytes) -> bytes:
        return http1.post("/v1/models/classifier:predict", picture)


SERVERS = [KServe(form) for form in FORMS]
