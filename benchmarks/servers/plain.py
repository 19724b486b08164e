"""A plain grpcio server, on the very libraries that edged runs on."""

import sys
from pathlib import Path

from benchmarks.contract import FORMS, PEER_VARIABLES, Command, GrpcServer


class Plain(GrpcServer):
    product = "plain"
    release = "a plain grpcio server"
    method = "/Plain/Classify"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        arguments = self.user_arguments(model, address)
        return Command([sys.executable, "-m", "benchmarks.user.plain", *arguments], PEER_VARIABLES)

    def request(self, model: Path, picture: bytes) -> bytes:
        return picture


SERVERS = [Plain(form) for form in FORMS]
