"""A custom predictor for KServe. Its first REST protocol hands over any body but JSON as it came."""

import asyncio
import logging
import sys
from functools import partial
from pathlib import Path

import uvloop
from kserve import Model, ModelServer
from kserve.errors import ModelNotReady

from benchmarks.user.threads import Threads


class Predictor(Model):  # type: ignore[misc]
    def __init__(self, threads: Threads) -> None:
        super().__init__("classifier")
        self._threads = threads
        self.ready = True

    async def predict(self, payload: bytes, headers: object = None) -> bytes:
        return await self._threads.classify(payload)


class LoopbackServer(ModelServer):  # type: ignore[misc]
    """KServe has no setting for the address. This is its last step before anything listens."""

    async def _serve(self) -> None:
        self._rest_server.config.host = "127.0.0.1"
        await super()._serve()


if __name__ == "__main__":
    model, address, workers, form, max_requests = sys.argv[1:]
    refusal = partial(ModelNotReady, "classifier", "The queue is full.")  # its error for status 503
    threads = Threads(Path(model), int(workers), form == "tuned", int(max_requests), refusal)
    logging.disable()  # or each call would cost three lines, and each refusal a traceback
    # With one worker KServe runs asyncio's own loop, whatever its --event-loop says.
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    asyncio.set_event_loop(asyncio.new_event_loop())
    server = LoopbackServer(int(address.split(":")[1]), enable_grpc=False, enable_latency_logging=False)
    server.start([Predictor(threads)])
