import ast
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from tritonclient.grpc import model_config_pb2, service_pb2

from edged.protos import oip
from tests.support import ROOT

COMPILED = ROOT / "edged" / "protos"


def meaning(file):
    """A file's fields, enum values and methods by their full names, without what a compiler may vary."""
    found = {}

    def walk(scope, messages, enums):
        for enum in enums:
            found.update({f"{scope}.{enum.name}.{value.name}": value.number for value in enum.value})
        for message in messages:
            name = f"{scope}.{message.name}"
            found[name] = message.options.map_entry
            for field in message.field:
                oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else ""
                found[f"{name}.{field.name}"] = (
                    field.number,
                    field.label,
                    field.type,
                    field.type_name,
                    oneof,
                )
            walk(name, message.nested_type, message.enum_type)

    walk(file.package, file.message_type, file.enum_type)
    for service in file.service:
        for method in service.method:
            kinds = (method.input_type, method.output_type, method.client_streaming, method.server_streaming)
            found[f"{file.package}.{service.name}.{method.name}"] = kinds
    return found


def declared(stub):
    """Each class of a type stub, with its fields."""
    return {
        (node.name, member.target.id)
        for node in ast.walk(ast.parse(stub.read_text()))
        if isinstance(node, ast.ClassDef)
        for member in node.body
        if isinstance(member, ast.AnnAssign)
    }


def test_the_open_inference_protocol_is_tritons_field_by_field():
    ours, service, config = (
        meaning(FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb))
        for module in (oip, service_pb2, model_config_pb2)
    )
    theirs = service | config
    assert "inference.ModelInferRequest.InferInputTensor.contents" in ours
    # Both ways for our messages: Triton's have no field that ours lack, but for what only Triton can report.
    reports = {f"inference.{name}" for name in ("ModelStatistics", "InferStatistics")} | config.keys()
    messages = {name for name, value in ours.items() if isinstance(value, bool)} - reports
    assert ours == {n: value for n, value in theirs.items() if n in ours or n.rpartition(".")[0] in messages}


@pytest.mark.parametrize(
    "modules",
    [
        "tritonclient.grpc, edged.client, edged.protos.oip",
        "edged.protos.oip, edged.client, tritonclient.grpc",
    ],
)
def test_tritonclient_can_be_imported_beside_edged(modules):
    result = subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=ROOT, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_the_compiled_descriptors_are_up_to_date(tmp_path):
    pytest.importorskip("grpc_tools", reason="needs grpcio-tools from PyPI")
    subprocess.run([sys.executable, ROOT / "protos" / "compile.py", tmp_path], check=True)
    assert {path.name for path in tmp_path.glob("*.binpb")} == {
        path.name for path in COMPILED.glob("*.binpb")
    }
    for fresh in tmp_path.glob("*.binpb"):
        kept = COMPILED / fresh.name
        new, old = (
            meaning(FileDescriptorSet.FromString(path.read_bytes()).file[0]) for path in (fresh, kept)
        )
        assert old == new, "run `python protos/compile.py`"
        assert declared(kept.with_suffix(".pyi")) == declared(fresh.with_suffix(".pyi"))
