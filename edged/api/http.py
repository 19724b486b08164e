"""The HTTP server: metrics and health checks."""

import logging
import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import generate_latest

from edged.serving.core import Core

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


async def start_http(core: Core, listener: socket.socket) -> web.AppRunner:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(core.metrics.registry), headers={"Content-Type": _EXPOSITION}
        )

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readyz(_: web.Request) -> web.Response:
        reason = core.why_not_ready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ready'}\n")

    application = web.Application()
    application.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)]
    )
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner


def _is_our_fault(record: logging.LogRecord) -> bool:
    """What is not HTTP, such as gRPC sent to the wrong port, gets its 400 and no traceback in the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
