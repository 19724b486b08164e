"""The HTTP server: metrics and health checks."""

import socket

from aiohttp import web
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
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner
