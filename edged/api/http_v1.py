"""edged.v1 over plain HTTP: a picture goes in, and gRPC's answer comes out as JSON."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from edged.api import edged_v1
from edged.api.gate import Gate
from edged.api.http_access import error_response
from edged.api.http_listener import Connection
from edged.api.http_upload import Kinds, TooLargeError, Upload, count, parameters, read_upload
from edged.errors import EdgedError
from edged.protos import v1
from edged.protos.plain import plain
from edged.serving.core import Call, Core

Answerer = Callable[[Core, Call, Upload], Awaitable[dict[str, Any]]]

COMMON: Kinds = {"model": str, "signature": str, "priority": count, "timeout": float}
_CLASSIFY: Kinds = {**COMMON, "top_k": count}
_DETECT: Kinds = {**COMMON, "threshold": float, "max_detections": count, "label": str}


def routes(core: Core, gate: Gate) -> list[web.RouteDef]:
    async def models(_: web.Request) -> web.Response:
        with Call(core, "HttpListModels", None) as call:
            return web.json_response(plain(await edged_v1.list_models(core, call, v1.ListModelsRequest())))

    return [
        web.post("/v1/classify", picture_handler(core, gate, "HttpClassify", _classify)),
        web.post("/v1/detect", picture_handler(core, gate, "HttpDetect", _detect)),
        web.get("/v1/models", models),
    ]


def picture_handler(core: Core, gate: Gate, method: str, answer: Answerer) -> Handler:
    """`method` is the name that the metrics count it under."""

    async def handle(request: web.Request) -> web.Response:
        connection = cast(Connection, request.protocol)
        try:
            with Call(core, method, None) as call, _while_connected(connection):
                upload = await gate.intake.read(partial(read_upload, core, request))
                return web.json_response(await answer(core, call, upload))
        except EdgedError as error:
            response = error_response(error)
            if isinstance(error, TooLargeError):
                response.set_status(413)
            if not request.content.is_eof():
                connection.refuse()
                response.force_close()
            return response

    return handle


def request_fields(core: Core, call: Call, task: str, given: dict[str, Any]) -> dict[str, Any]:
    """The parameters as fields of edged.v1. With no model named, the only one for this task is meant."""
    call.schedule(0, given.pop("timeout", 0.0))
    able = [name for name, model in core.repository.models.items() if not model.default.refusals[task]]
    return given | {"model": given.get("model") or (able[0] if len(able) == 1 else "")}


def take_images(upload: Upload) -> list[dict[str, bytes]]:
    """Empties the upload, so that a request that waits holds each picture once."""
    images = [{"data": picture} for picture in upload.pictures]
    upload.pictures.clear()
    return images


async def _classify(core: Core, call: Call, upload: Upload) -> Any:
    fields = request_fields(core, call, "classify", parameters(upload, _CLASSIFY))
    return plain(
        await edged_v1.classify(core, call, v1.ClassifyRequest(images=take_images(upload), **fields))
    )


async def _detect(core: Core, call: Call, upload: Upload) -> Any:
    fields = request_fields(core, call, "detect", parameters(upload, _DETECT))
    return plain(await edged_v1.detect(core, call, v1.DetectRequest(images=take_images(upload), **fields)))


@contextmanager
def _while_connected(connection: Connection) -> Iterator[None]:
    """Cancels this task when its caller goes away. Whether aiohttp does that depends on its version."""
    task = asyncio.current_task()
    assert task

    def cancel(_: object) -> None:
        task.cancel()

    connection.ended.add_done_callback(cancel)
    try:
        yield
    except ConnectionError:  # in the middle of the upload
        raise asyncio.CancelledError from None
    finally:
        connection.ended.remove_done_callback(cancel)
