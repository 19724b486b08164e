"""Turns a service's methods into gRPC handlers: parsing, counting, and errors as statuses."""

from collections.abc import Awaitable, Callable, Mapping
from types import ModuleType
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from edged.errors import DeadlineExceededError, EdgedError, InvalidArgumentError, ResourceExhaustedError
from edged.serving.core import Call, Core

Method = Callable[[Core, Call, Any], Awaitable[Message]]

_MAX_DETAILS = 2000  # bytes; clients drop a status whose encoded message passes 8 KiB


def service_handler(
    core: Core, messages: ModuleType, methods: Mapping[str, Method]
) -> grpc.GenericRpcHandler:
    (service,) = messages.DESCRIPTOR.services_by_name.values()
    handlers = {
        method.name: _handler(
            core, method.name, getattr(messages, method.input_type.name), methods[method.name]
        )
        for method in service.methods
    }
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _handler(
    core: Core, name: str, request_type: type[Message], method: Method
) -> "grpc.RpcMethodHandler[Any, Any]":
    def parse(content: object, seconds_left: float | None) -> Message:
        if not isinstance(content, bytes):  # gRPC has as a rule ended the call, and this is for the count
            if seconds_left is not None and seconds_left < 0.01:
                raise DeadlineExceededError("the deadline passed before the message had arrived")
            raise ResourceExhaustedError("no message arrived, or it was larger than max_message")
        try:
            return request_type.FromString(content)
        except DecodeError as error:
            raise InvalidArgumentError(f"the request is not a {request_type.DESCRIPTOR.full_name}") from error

    async def handle(_: object, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        try:
            with Call(core, name, context.time_remaining()) as call:
                response = await method(core, call, parse(await context.read(), context.time_remaining()))
                return response.SerializeToString()
        except EdgedError as error:
            context.set_code(grpc.StatusCode[error.code])
            context.set_details(str(error).encode(errors="replace")[:_MAX_DETAILS].decode(errors="ignore"))
            return b""

    # The same on the wire as a unary call, but gRPC keeps no copies of the request while it waits.
    return grpc.stream_unary_rpc_method_handler(handle)
