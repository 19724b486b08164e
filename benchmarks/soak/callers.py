"""The callers: most are ordinary, and some are hurried, slow, impatient or cut off."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from random import Random

import aiohttp
import grpc

from benchmarks.harness.daemon import Daemon
from benchmarks.harness.load import CHANNEL_OPTIONS
from benchmarks.soak import sharing
from benchmarks.soak.asks import Ask, draw
from benchmarks.soak.ledger import DROPPED, LEFT, PATIENCE, Ledger, Sent
from benchmarks.soak.relay import relay
from benchmarks.soak.routes import ROUTES, V1, WEB_ROUTES, Reply
from benchmarks.soak.subjects import COUNTER, SWAPPED, Answer, Subject
from edged.client.line import CODES
from edged.sockets import local_socket

_MANNERS = {"ordinary": 88, "hurried": 5, "impatient": 5, "slow": 1, "cut off": 1}
_INTERFACES = {"unary": 60, "http": 22, "shared": 15, "stream": 3}
_MOST_FRAMES = 24
# Retries would hide failures, and a narrow window makes the daemon feel a slow reader.
_OPTIONS = [("grpc.enable_retries", 0), *CHANNEL_OPTIONS]
_NARROW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 256)]
# gRPC's asyncio client puts this INTERNAL in place of the status, if a stream ends during a write.
_MASKED = "Internal error from Core"


@dataclass(frozen=True)
class Line:
    """One caller's way to the daemon."""

    channel: grpc.aio.Channel
    session: aiohttp.ClientSession
    url: str

    def unary(self, method: str) -> "grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]":
        return self.channel.unary_unary(method)


@asynccontextmanager
async def connected(daemon: Daemon) -> AsyncIterator[Line]:
    async with (
        grpc.aio.insecure_channel(daemon.grpc, _OPTIONS) as channel,
        aiohttp.ClientSession() as session,
    ):
        yield Line(channel, session, f"http://{daemon.http}")


def _increase(answer: Answer, totals: dict[int, float]) -> Answer:
    """What one frame has added to a stream's state, which `totals` follows."""
    added = [each._replace(score=each.score - totals.get(each.number, 0)) for each in answer]
    totals.update((each.number, each.score) for each in answer)
    return sorted(added, key=lambda each: -each.score)


class Visit:
    """One call or one stream, drawn from its own seed."""

    def __init__(self, seed: str, subjects: Sequence[Subject], ledger: Ledger) -> None:
        self._rng = rng = Random(seed)
        self._ledger = ledger
        (self._subject,) = rng.choices(subjects, [subject.share for subject in subjects])
        (self._interface,) = rng.choices([*_INTERFACES], [*_INTERFACES.values()])
        (self._manner,) = rng.choices([*_MANNERS], [*_MANNERS.values()])
        if self._subject.name == SWAPPED and self._manner != "slow":
            self._manner = "ordinary"
        self._route = rng.choice(ROUTES[self._subject.task])
        self._web_route = rng.choice(WEB_ROUTES[self._subject.task])
        if self._subject.name == COUNTER and self._interface == "http" and rng.random() < 0.8:
            self._interface = "stream"
        if self._interface == "shared" and (self._route.service != V1 or self._manner in ("slow", "cut off")):
            self._interface = "unary"
        takes_pictures = self._route.service == V1 and not self._route.takes_tensors
        self._is_still = self._interface == "stream" and takes_pictures and rng.random() < 0.3
        moment = 0.0005 * 100 ** rng.random()  # up to 50 ms, which is about what a call takes in this crowd
        self._timeout = moment if self._manner == "hurried" else None
        self._patience = moment if self._manner == "impatient" else PATIENCE
        self._open: dict[int, Sent] = {}

    async def make(self, daemon: Daemon, line: Line) -> None:
        is_web = self._interface == "http"
        takes_tensors = self._web_route.takes_tensors if is_web else self._route.takes_tensors
        count = self._rng.randint(1, _MOST_FRAMES) if self._interface == "stream" else 1
        asks = [
            draw(self._rng, self._subject, takes_tensors, is_web and self._web_route.takes_one)
            for _ in range(count)
        ]
        if self._is_still:
            asks = asks[:1] * count
        self._socket = local_socket(daemon.socket)
        if self._manner not in ("slow", "cut off"):
            return await self._see_through(line, asks)
        size = sum(len(ask.tensor.data) if takes_tensors else sum(map(len, ask.pictures)) for ask in asks)
        piece = max(size // self._rng.randint(5, 25), 100) if self._manner == "slow" else 1 << 20
        cut_after = math.inf if self._manner == "slow" else self._rng.randrange(1, size + 1000)
        async with (
            relay(daemon.http if self._interface == "http" else daemon.grpc, piece, cut_after) as address,
            grpc.aio.insecure_channel(address, _OPTIONS + _NARROW) as channel,
            aiohttp.ClientSession() as session,
        ):
            await self._see_through(Line(channel, session, f"http://{address}"), asks)

    async def _see_through(self, line: Line, asks: Sequence[Ask]) -> None:
        """Whatever ends the visit is also the reply to each request that has none yet."""
        ways = {"unary": self._unary, "http": self._http, "shared": self._shared, "stream": self._stream}
        try:
            async with asyncio.timeout(self._patience):
                await ways[self._interface](line, asks)
            end = Reply("no answer")
        except TimeoutError:
            end = Reply(LEFT if self._manner == "impatient" else "a hang")
        except grpc.aio.AioRpcError as error:
            end = Reply(error.code().name, error.details() or "")
            if self._manner == "cut off" and (end.code == "UNAVAILABLE" or end.message == _MASKED):
                end = Reply(LEFT)
            elif end.message == _MASKED:
                end = Reply("DEADLINE_EXCEEDED", _MASKED)  # which the ledger holds against the clock
        except aiohttp.ClientError as error:
            end = Reply(LEFT if self._manner == "cut off" else "a broken connection", repr(error))
        for sent in self._open.values():
            self._ledger.close(sent, end)

    def _send(self, method: str, asks: Sequence[Ask]) -> None:
        self._open = {
            number: self._ledger.send(method, ask, self._timeout) for number, ask in enumerate(asks)
        }

    def _close(self, number: int, reply: Reply) -> None:
        if number == next(iter(self._open), None):
            self._ledger.close(self._open.pop(number), reply)
        else:
            self._ledger.faults.append(f"frame {number} was answered twice, or out of turn")

    async def _unary(self, line: Line, asks: Sequence[Ask]) -> None:
        route, (ask,) = self._route, asks
        message = route.word(ask).SerializeToString()
        if ask.refusal and self._rng.random() < 0.1:
            ask, message = replace(ask, refusal="INVALID_ARGUMENT"), b"\xff" * 16 + message
        self._send(route.method, [ask])
        call = line.unary(f"{route.service}/{route.method}")(message, timeout=self._timeout)
        self._close(0, route.reply(route.response.FromString(await call)))

    async def _shared(self, line: Line, asks: Sequence[Ask]) -> None:
        route, (ask,) = self._route, asks
        request = route.word(ask)
        if request.images and not ask.refusal:
            sharing.as_frame(request.images[0])
        self._send(route.method, asks)
        packet = await sharing.call(self._socket, route.method, request, self._timeout)
        if packet.kind == packet.ANSWER:
            self._close(0, route.reply(route.response.FromString(packet.message)))
        else:
            self._close(0, Reply(CODES[packet.code] if packet.code else "a broken connection", packet.error))

    async def _http(self, line: Line, asks: Sequence[Ask]) -> None:
        route, (ask,) = self._web_route, asks
        path, arguments = route.word(ask, self._timeout or 0, self._rng)
        self._send(route.method, asks)
        async with line.session.post(line.url + path, **arguments) as response:
            self._close(0, route.reply(response.status, await response.read()))

    async def _stream(self, line: Line, asks: Sequence[Ask]) -> None:
        route = self._route
        is_droppable = route.service == V1 and self._rng.random() < 0.2
        frames = [route.frame(ask, number, is_droppable, self._is_still) for number, ask in enumerate(asks)]
        self._send(route.stream, asks)
        call: grpc.aio.StreamStreamCall[bytes, bytes] = line.channel.stream_stream(
            f"{route.service}/{route.stream}"
        )(timeout=self._timeout)

        async def write() -> None:
            with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns of it too
                for frame in frames:
                    await call.write(frame)
                await call.done_writing()

        writing, totals = asyncio.create_task(write()), dict[int, float]()
        try:
            async for content in call:
                number, dropped, reply = route.framed_reply(content)
                for earlier in range(number - dropped, number) if is_droppable else ():
                    self._close(earlier, Reply(DROPPED))
                if self._subject.name == COUNTER and reply.code == "OK":
                    reply = replace(reply, answers=[_increase(reply.answers[0], totals)])
                self._close(number, reply)
                if self._manner == "slow":
                    await asyncio.sleep(0.03)
        finally:
            call.cancel()
            writing.cancel()
