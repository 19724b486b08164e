"""Ready-made requests. Replies are left unread, as the client shares the cores; the soak checks answers."""

import io
from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path

import grpc
from PIL import Image

from benchmarks.pool import MODELS, noise
from edged.protos import v1
from edged.vision import SAMPLE

TINY, LARGE = "cifar_resnet_int8", "mobilenet_v2_int8"
Message = v1.ClassifyRequest | v1.PredictRequest

_SCALING, _SIZES = {TINY: "raw", LARGE: "imagenet"}, {TINY: (32, 32), LARGE: (500, 375)}
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def add_model(folder: Path, model: str, name: str) -> None:
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.tflite").symlink_to(MODELS / f"{model}.tflite")
    (folder / f"{name}.toml").write_text(f'normalize = "{_SCALING[model]}"')


@cache
def jpeg(model: str) -> bytes:
    with Image.open(SAMPLE) as photo:
        photo.resize(_SIZES[model]).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def pictures(model: str, count: int = 1, name: str = "", padded_to: int = 0) -> Message:
    return v1.ClassifyRequest(
        model=name or model, images=[v1.Image(data=jpeg(model).ljust(padded_to, b"\0"))] * count
    )


def rows(model: str, count: int) -> Message:
    (row,) = noise(MODELS / f"{model}.tflite")
    tensor = v1.Tensor(dtype=row.dtype.name, shape=(count, *row.shape[1:]), data=row.tobytes() * count)
    return v1.PredictRequest(model=model, inputs=[tensor])


def own_connection(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, _OPTIONS)


def sender(
    channel: grpc.aio.Channel, message: Message, timeout: float | None = None
) -> Callable[[], Awaitable[bytes]]:
    path = f"/edged.v1.Inference/{type(message).__name__.removesuffix('Request')}"
    method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
    return partial(method, message.SerializeToString(), timeout=timeout)
