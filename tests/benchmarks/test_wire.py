"""The benchmark's clients, against grpcio's and aiohttp's servers."""

import asyncio
import hashlib
import random
from contextlib import asynccontextmanager

import grpc
import pytest
from aiohttp import web

from benchmarks.harness.processes import free_address
from benchmarks.serving.wire import CallError, http1, http2

PATIENCE = 60
BODIES = [random.Random(size).randbytes(size) for size in (0, 1, 70_000, 3_000_000)] * 2


async def digest(body):
    if body == b"hang":
        await asyncio.Future()
    return hashlib.sha256(body).digest()


@asynccontextmanager
async def over_grpc():
    async def handle(body, context):
        if body == b"refuse":
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full")
        return await digest(body)

    methods = {"Digest": grpc.unary_unary_rpc_method_handler(handle)}
    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4096)]
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Test", methods)], options=narrow)
    server.add_insecure_port(address := free_address())
    await server.start()
    try:
        async with http2.connect(address, "/Test/Digest") as send:
            yield send
    finally:
        await server.stop(None)


@asynccontextmanager
async def over_http():
    async def handle(request):
        body = await request.content.read()
        return web.Response(status=429) if body == b"refuse" else web.Response(body=await digest(body))

    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.01)
    await runner.setup()
    host, port = (address := free_address()).split(":")
    await web.TCPSite(runner, host, int(port)).start()
    try:
        async with http1.connect(address) as send:
            yield lambda body, timeout: send(http1.post("/", body), timeout)
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(("serve", "refusal"), [(over_grpc, "RESOURCE_EXHAUSTED"), (over_http, "HTTP 429")])
def test_every_call_gets_its_own_answer_among_refusals_and_timeouts(serve, refusal):
    async def scenario():
        async with serve() as send:
            for _ in range(2):
                with pytest.raises(CallError, match=refusal):
                    await send(b"refuse", PATIENCE)
                with pytest.raises((TimeoutError, CallError)):
                    await send(b"hang", 0.02)
                answers = await asyncio.gather(*(send(body, PATIENCE) for body in BODIES))
                assert answers == [await digest(body) for body in BODIES]

    asyncio.run(scenario())
