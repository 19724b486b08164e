"""The Python client, blocking and asyncio. It imports only grpc and protobuf.

with Client("127.0.0.1:50051") as client:
    best = client.classify("cat.jpg")[0]
    print(best.label, best.score)
"""

from edged.client.answers import Box, Class, Detection, Detections, Outputs, Result
from edged.client.clients import AsyncClient, Client
from edged.client.connection import RequestError
from edged.client.questions import DetectOptions, Options, Picture
from edged.frames import Frame
from edged.tensors import Tensor

__all__ = [
    "AsyncClient",
    "Box",
    "Class",
    "Client",
    "DetectOptions",
    "Detection",
    "Detections",
    "Frame",
    "Options",
    "Outputs",
    "Picture",
    "RequestError",
    "Result",
    "Tensor",
]
