"""Message classes, built at import from the descriptors that `make protos` compiles.

Generated modules would tie edged to one protobuf release, and would register the package `inference`
globally, where it collides with tritonclient's and KServe's. These live in pools of their own.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


def load(module: str) -> dict[str, Any]:
    """What a generated module would hold: its messages by name, and DESCRIPTOR."""
    compiled = Path(__file__).with_name(f"{module}.binpb").read_bytes()
    messages = message_factory.GetMessages(list(descriptor_pb2.FileDescriptorSet.FromString(compiled).file))
    file = next(iter(messages.values())).DESCRIPTOR.file
    return {"DESCRIPTOR": file} | {
        name: messages[f"{file.package}.{name}"] for name in file.message_types_by_name
    }
