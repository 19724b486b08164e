"""A plain grpcio server, on the very libraries that edged runs on."""

import json
import sys
from pathlib import Path

from benchmarks.contract import FORMS, MAX_REQUESTS, PEER_VARIABLES, WORKERS, Classes, Command, GrpcServer


class Plain(GrpcServer):
    product = "plain"
    method = "/Plain/Classify"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        limit = MAX_REQUESTS if self.form == "tuned" else 0
        program = [sys.executable, "-m", "benchmarks.user.plain"]
        return Command([*program, model, address, str(WORKERS), self.form, str(limit)], PEER_VARIABLES)

    def request(self, model: Path, jpeg: bytes) -> bytes:
        return jpeg

    def classes(self, reply: bytes) -> Classes:
        classes: Classes = json.loads(reply)
        return classes


SERVERS = [Plain(form) for form in FORMS]
