"""The servers that are measured: how each is installed, started and asked."""

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from benchmarks.harness import ROOT
from benchmarks.harness.daemon import serve_command
from benchmarks.harness.environments import environment, site_packages
from benchmarks.harness.processes import Command, free_address
from benchmarks.serving.contract import FORMS, MAX_BYTES, PEER_VARIABLES, WORKERS, Answer, GrpcServer, Server
from benchmarks.serving.wire import http1
from edged.protos import oip, v1

_TRITON_CONFIG = """
backend: "python"
max_batch_size: 1
input {{ name: "picture" data_type: TYPE_UINT8 dims: -1 }}
output {{ name: "classes" data_type: TYPE_UINT8 dims: -1 }}
instance_group {{ kind: KIND_CPU count: {workers} }}
parameters {{ key: "model" value {{ string_value: {model} }} }}
parameters {{ key: "form" value {{ string_value: "{form}" }} }}
"""
# With a limit Triton no longer hands a worker its next request early, and now and then stalls for 0.5 s.
_TRITON_QUEUE_LIMIT = "dynamic_batching {{ default_queue_policy {{ max_queue_size: {} }} }}"


class Edged(GrpcServer):
    """edged, with its default settings."""

    product = "edged"
    method = "/edged.v1.Inference/Classify"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        return serve_command(model, address, free_address())

    def request(self, model: Path, picture: bytes) -> bytes:
        return v1.ClassifyRequest(
            model=model.stem, images=[v1.Image(data=picture)], top_k=5
        ).SerializeToString()

    def answer(self, reply: bytes) -> Answer:
        (result,) = v1.ClassifyResponse.FromString(reply).results
        return [(each.index, each.label, each.score) for each in result.classes]


class Plain(GrpcServer):
    """A plain grpcio server, on the very libraries that edged runs on."""

    product = "plain"
    release = "a plain grpcio server"
    method = "/Plain/Classify"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        arguments = self.user_arguments(model, address)
        return Command([sys.executable, "-m", "benchmarks.user.plain", *arguments], PEER_VARIABLES)

    def request(self, model: Path, picture: bytes) -> bytes:
        return picture


class Mosec(Server):
    """mosec 0.9.8: a front in Rust, and a Python process for each worker. It speaks only HTTP."""

    product = "mosec"
    release = "mosec 0.9.8"
    packages: ClassVar[tuple[str, Sequence[str]]] = "mosec", ["mosec==0.9.8"]  # of its environment

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        python = environment(*self.packages) / "bin" / "python"
        host, port = address.split(":")
        settings = {
            "MOSEC_ADDRESS": host,
            "MOSEC_PORT": port,
            "MOSEC_PATH": str(scratch / "sockets"),
            "MOSEC_LOG_LEVEL": "error",
            "MOSEC_TIMEOUT": "60000",  # its own 3 s would fail callers that are willing to wait
            "MOSEC_MAX_REQUEST_SIZE": str(MAX_BYTES),
        }
        if self.max_requests:
            settings["MOSEC_CAPACITY"] = str(self.max_requests - WORKERS)
        arguments = self.user_arguments(model, address)
        return Command([python, "-m", "benchmarks.user.mosec", *arguments], PEER_VARIABLES | settings)

    def request(self, model: Path, picture: bytes) -> bytes:
        return http1.post("/inference", picture)


class KServe(Server):
    """KServe 0.21's Python model server."""

    product = "kserve"
    release = "KServe 0.21"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        python = environment("kserve-server", ["kserve==0.21.0"]) / "bin" / "python"
        arguments = self.user_arguments(model, address)
        return Command([python, "-m", "benchmarks.user.kserve", *arguments], PEER_VARIABLES)

    def request(self, model: Path, picture: bytes) -> bytes:
        return http1.post("/v1/models/classifier:predict", picture)


class MLServer(GrpcServer):
    """MLServer 1.7.1, over gRPC: its REST takes a picture only as base64 in JSON."""

    product = "mlserver"
    release = "MLServer 1.7.1"
    method = "/inference.GRPCInferenceService/ModelInfer"

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        folder = environment("mlserver", ["mlserver==1.7.1", "uvloop<0.22"])
        host, port = address.split(":")
        settings = {
            "host": host,
            "grpc_port": int(port),
            "http_port": int(free_address().split(":")[1]),  # which cannot be turned off
            "grpc_max_message_length": MAX_BYTES,
            "debug": False,
            "metrics_endpoint": None,
            "metrics_dir": str(scratch / "metrics"),
            "environments_dir": str(scratch / "environments"),
            "parallel_workers": 0,  # threads in the runtime beat its worker processes, which pickle each call
        }
        runtime = {
            "name": "classifier",
            "implementation": "benchmarks.user.mlserver.Runtime",
            "parameters": {"extra": {"arguments": self.user_arguments(model, address)}},
        }
        (scratch / "settings.json").write_text(json.dumps(settings))
        (scratch / "model-settings.json").write_text(json.dumps(runtime))
        return Command([folder / "bin" / "mlserver", "start", scratch], PEER_VARIABLES)

    def request(self, model: Path, picture: bytes) -> bytes:
        request = oip.ModelInferRequest(model_name="classifier")
        request.inputs.add(name="picture", datatype="BYTES", shape=[1]).contents.bytes_contents.append(
            picture
        )
        return request.SerializeToString()

    def answer(self, reply: bytes) -> Answer:
        return super().answer(oip.ModelInferResponse.FromString(reply).outputs[0].contents.bytes_contents[0])


class Triton(Server):
    """Triton 2.51 with its Python back end, from the binaries in the nvidia-pytriton wheel."""

    product = "triton"
    release = "Triton 2.51"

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
            f"--http-address={host}",
            f"--http-port={port}",
            "--allow-grpc=false",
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
        config = _TRITON_CONFIG.format(workers=WORKERS, model=json.dumps(str(model)), form=self.form)
        if self.max_requests:
            config += _TRITON_QUEUE_LIMIT.format(self.max_requests - WORKERS)
        (folder / "config.pbtxt").write_text(config)

    def request(self, model: Path, picture: bytes) -> bytes:
        """A raw binary request, which has no JSON to parse and is quicker than gRPC."""
        return http1.post("/v2/models/classifier/infer", picture, "Inference-Header-Content-Length: 0")

    def answer(self, reply: bytes) -> Answer:
        _, header_length = json.JSONDecoder().raw_decode(reply.decode())
        return super().answer(reply[header_length:])


SERVERS = [Edged(), *(peer(form) for peer in (Plain, Mosec, KServe, MLServer, Triton) for form in FORMS)]
