"""Compiles the .proto files into the descriptors and type stubs in edged/protos, or in the folder given."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
MODULES = {"v1": "edged/v1/inference", "oip": "open_inference"}


def compile_into(target: Path) -> None:
    for module, source in MODULES.items():
        with tempfile.TemporaryDirectory() as scratch:
            outputs = [f"--descriptor_set_out={target / module}.binpb", f"--pyi_out={scratch}"]
            protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{HERE}"]
            subprocess.run([*protoc, *outputs, f"{source}.proto"], check=True)
            shutil.copy(f"{scratch}/{source}_pb2.pyi", target / f"{module}.pyi")


if __name__ == "__main__":
    compile_into(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent / "edged" / "protos")
