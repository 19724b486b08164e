"""What routes get from the middleware, shown with routes of the test's own behind the real listener."""

import asyncio
import json
import socket

import pytest
from aiohttp import web

from edged.api.access import Access
from edged.api.http_access import guard, public, token_from
from edged.api.http_listener import accept
from edged.api.tls import load_tls
from edged.errors import NotFoundError
from edged.settings.daemon import Settings
from edged.settings.values import Address
from tests.api.guarded import bearer, fetch
from tests.api.guarded import keys as keys

TOKEN = "t" * 16
BODY = bytes(3 << 20)


async def first_line(request):
    return (await request.content.readline()).decode().strip()


async def size(request):
    return web.Response(text=str(len(await request.read())))


@token_from(first_line)
async def size_after_token(request):
    return await size(request)


@public
async def page(request):
    return web.Response(text="page")


async def missing(request):
    raise NotFoundError("there is no model <b>")


@pytest.fixture(params=["plain", "tls"])
def ask(request, keys):
    files = {"tls_certificate": str(keys.certificate), "tls_key": str(keys.folder / "key.pem")}
    tls = load_tls(Settings(**files)).context if request.param == "tls" else None

    async def run(path, body, address, headers):
        middleware = guard(Access((TOKEN,)), address, (), is_public=False)
        application = web.Application(middlewares=[middleware], client_max_size=2 * len(BODY))
        application.add_routes(web.post(f"/{h.__name__}", h) for h in (size, size_after_token, page, missing))
        runner = web.AppRunner(application)
        await runner.setup()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            accepting = asyncio.create_task(accept(listener, runner.server, tls, Settings()))
            own = f"127.0.0.1:{listener.getsockname()[1]}"
            answer = await asyncio.to_thread(
                fetch, own, path, tls and keys.context(), "POST", body, **headers
            )
            accepting.cancel()
            await asyncio.wait([accepting])
        return answer

    def ask(path, body=b"", token=None, host="127.0.0.1", **headers):
        return asyncio.run(run(path, body, Address(host, 0), dict(bearer(token)) | headers))

    return ask


def test_a_large_body_arrives_once_its_sender_is_let_in(ask):
    assert ask("/size", BODY, TOKEN) == (200, str(len(BODY)))
    assert ask("/size", BODY)[0] == 401


def test_a_route_may_carry_its_token_in_the_body(ask):
    assert ask("/size_after_token", f"{TOKEN}\n".encode() + BODY) == (200, str(len(BODY)))
    assert ask("/size_after_token", BODY, TOKEN) == (200, str(len(BODY)))
    assert [ask("/size_after_token", first + BODY)[0] for first in (b"\n", b"wrong\n")] == [401, 401]


def test_a_public_route_is_still_closed_to_other_sites(ask):
    assert ask("/page") == (200, "page")
    assert ask("/page", Origin="https://other.example")[0] == 403


def test_a_listener_beyond_loopback_goes_by_any_name(ask):
    """Only the middleware is told of that address."""
    assert ask("/page", host="0.0.0.0", Host="board.lan", Origin="http://board.lan") == (200, "page")
    assert ask("/page", host="0.0.0.0", Host="board.lan", Origin="http://other.lan")[0] == 403


def test_errors_are_json(ask):
    code, text = ask("/missing", token=TOKEN)
    expected = {"success": False, "code": "NOT_FOUND", "error": "there is no model <b>"}
    assert (code, json.loads(text)) == (404, expected)
