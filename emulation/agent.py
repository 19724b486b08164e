"""Runs inside a booted system, from the folder that it shares with the host: does what the host asks."""

import json
import subprocess
import time
from pathlib import Path

if __name__ == "__main__":
    _folder = Path(__file__).parent
    while True:
        while not (_folder / "ask").exists():
            time.sleep(0.05)
        _script = (_folder / "ask").read_text()
        (_folder / "ask").unlink()
        _ended = subprocess.run(
            ["bash", "-ec", _script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        (_folder / "answer.partial").write_text(json.dumps([_ended.returncode, _ended.stdout]))
        (_folder / "answer.partial").rename(_folder / "answer")
