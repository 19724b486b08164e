"""Triton 2.51 with its Python back end, from the binaries in the nvidia-pytriton wheel. It needs no GPU."""

import json
import os
import shutil
import sysconfig
from pathlib import Path

from benchmarks.contract import (
    FORMS,
    MAX_REQUESTS,
    PEER_VARIABLES,
    ROOT,
    WORKERS,
    Classes,
    Command,
    GrpcServer,
)
from benchmarks.environments import environment, site_packages
from edged.protos import oip

CONFIG = """
backend: "python"
max_batch_size: 1
input {{ name: "jpeg" data_type: TYPE_UINT8 dims: -1 }}
output {{ name: "classes" data_type: TYPE_UINT8 dims: -1 }}
instance_group {{ kind: KIND_CPU count: {workers} }}
parameters {{ key: "model" value {{ string_value: {model} }} }}
parameters {{ key: "form" value {{ string_value: "{form}" }} }}
"""
QUEUE_LIMIT = f"dynamic_batching {{ default_queue_policy {{ max_queue_size: {MAX_REQUESTS - WORKERS} }} }}"


class Triton(GrpcServer):
    product = "triton"
    method = "/inference.GRPCInferenceService/ModelInfer"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        # This release's Python back end predates NumPy 2.
        folder = environment("triton", ["numpy<2"], unpack=["nvidia-pytriton==0.7.0"])
        triton = site_packages(folder) / "pytriton" / "tritonserver"
        stub = triton / "backends" / "python" / "triton_python_backend_stub"
        if not stub.exists():
            stub.symlink_to(triton / "python_backend_stubs" / sysconfig.get_python_version() / stub.name)
        self._write_model(model, scratch / "models" / "classifier")

        host, port = address.split(":")
        arguments = [
            str(triton / "bin" / "tritonserver"),
            f"--backend-directory={triton / 'backends'}",
            f"--model-repository={scratch / 'models'}",
            f"--grpc-address={host}",
            f"--grpc-port={port}",
            "--allow-http=false",
            "--allow-metrics=false",
            "--disable-auto-complete-config",  # which would start one more Python to ask for the config
        ]
        # The stub embeds Python, and takes its packages from the first python3 on the path.
        python = {
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        }
        return Command(arguments, PEER_VARIABLES | python)

    def _write_model(self, model: Path, folder: Path) -> None:
        (folder / "1").mkdir(parents=True)
        shutil.copy(ROOT / "benchmarks" / "user" / "triton.py", folder / "1" / "model.py")
        config = CONFIG.format(workers=WORKERS, model=json.dumps(str(model)), form=self.form)
        (folder / "config.pbtxt").write_text(config + (QUEUE_LIMIT if self.form == "tuned" else ""))

    def request(self, model: Path, jpeg: bytes) -> bytes:
        request = oip.ModelInferRequest(model_name="classifier", raw_input_contents=[jpeg])
        request.inputs.add(name="jpeg", datatype="UINT8", shape=[1, len(jpeg)])
        return request.SerializeToString()

    def classes(self, reply: bytes) -> Classes:
        classes: Classes = json.loads(oip.ModelInferResponse.FromString(reply).raw_output_contents[0])
        return classes


SERVERS = [Triton(form) for form in FORMS]
