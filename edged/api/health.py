"""gRPC's standard health service, for the daemon as a whole, each service, and each model by its name."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthServicer

from edged.serving.core import Core


class Health(HealthServicer):  # type: ignore[misc]
    """Answers from the daemon's state at that moment, so there is no second copy to go stale."""

    def __init__(self, core: Core, services: Collection[str]) -> None:
        self._core, self._services = core, services
        self._changed = asyncio.Event()
        core.pool.watchers.append(self._wake)

    async def Check(self, request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> Any:
        status = self._status(request.service)
        if status == HealthCheckResponse.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service or model")
        return HealthCheckResponse(status=status)

    async def Watch(self, request: Any, context: object) -> AsyncIterator[Any]:
        last = None
        while True:
            changed = self._changed
            if (status := self._status(request.service)) != last:
                yield HealthCheckResponse(status=(last := status))
            await changed.wait()

    async def List(self, request: Any, context: object) -> Any:
        from grpc_health.v1.health_pb2 import HealthListResponse  # in the releases that have this method

        names = ("", *self._services, *self._core.repository.names())
        return HealthListResponse(
            statuses={name: HealthCheckResponse(status=self._status(name)) for name in names}
        )

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _status(self, name: str) -> Any:
        if not name or name in self._services:
            is_serving = not self._core.why_not_ready()
        elif name in self._core.repository.names():
            is_serving = self._core.is_ready(name)
        else:
            return HealthCheckResponse.SERVICE_UNKNOWN
        return HealthCheckResponse.SERVING if is_serving else HealthCheckResponse.NOT_SERVING
