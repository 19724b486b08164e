"""The client's way to a daemon: its channel, its retries, and failures as errors."""

import json
import os
from typing import Any

import grpc

from edged.board.grpc_clock import mend_grpc_clock
from edged.errors import EdgedError
from edged.protos import v1

DEFAULT_SERVER = "127.0.0.1:50051"

_SERVICE = "edged.v1.Inference"
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_CHANNEL_OPTIONS = {
    "grpc.service_config": json.dumps(
        {"methodConfig": [{"name": [{"service": _SERVICE}], "retryPolicy": _RETRIES}]}
    ),
    "grpc.per_rpc_retry_buffer_size": 64 << 20,  # gRPC does not retry a request that is larger
    "grpc.max_receive_message_length": -1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
}


class RequestError(EdgedError):
    """A request failed. `code` is its gRPC status, such as "NOT_FOUND", and the message names the cause."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class Connection:
    channels: Any = grpc  # or grpc.aio

    def __init__(self, server: str | None = None) -> None:
        mend_grpc_clock()
        self.server = server or os.environ.get("EDGED_SERVER") or DEFAULT_SERVER
        # Left to itself, gRPC would try port 443 for a bare host, and wrap a port that is too large.
        _, colon, port = self.server.rpartition(":")
        if not colon or (port.isdecimal() and int(port) > 65535):
            raise RequestError(
                f"the server is {self.server!r}; expected HOST:PORT, such as {DEFAULT_SERVER}",
                "INVALID_ARGUMENT",
            )
        self._channel = self.channels.insecure_channel(self.server, options=list(_CHANNEL_OPTIONS.items()))
        self._methods = {
            method.name: self._channel.unary_unary(
                f"/{_SERVICE}/{method.name}",
                request_serializer=getattr(v1, method.input_type.name).SerializeToString,
                response_deserializer=getattr(v1, method.output_type.name).FromString,
            )
            for method in v1.DESCRIPTOR.services_by_name["Inference"].methods
        }

    def _send(self, method: str, request: object, timeout: float | None) -> Any:
        return self._methods[method](request, timeout=timeout)

    def _failure(self, error: grpc.RpcError) -> RequestError:
        code, details = error.code().name, error.details() or ""
        if code == "UNAVAILABLE" and details.lower().startswith("failed to connect"):
            details = f"nothing answers at {self.server}; is `edged serve` running there? ({details})"
        return RequestError(details, code)
