"""Turns a service's methods into gRPC handlers: access, parsing, counting, and errors as statuses."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from edged.api.access import Caller, Right, bearer_token
from edged.api.gate import Gate
from edged.errors import (
    DeadlineExceededError,
    EdgedError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from edged.serving.core import Call, Core
from edged.splicing import Serializable

M = TypeVar("M", bound=Message)
Method = Callable[[Core, Call, Any], Awaitable[Serializable]]
if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]
else:
    Context = Any

_MAX_DETAILS = 2000  # bytes; clients drop a status whose encoded message passes 8 KiB


def service_handler(
    core: Core, gate: Gate, messages: ModuleType, methods: Mapping[str, Method], rights: Mapping[str, Right]
) -> grpc.GenericRpcHandler:
    """A method that `rights` does not name needs the right to use models."""
    (service,) = messages.DESCRIPTOR.services_by_name.values()
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    for method in (each for each in service.methods if each.name in methods):
        name, request_type = method.name, getattr(messages, method.input_type.name)
        handle = partial(_unary, core, gate, name, request_type, methods[name], rights.get(name, Right.USE))
        # The same on the wire as a unary call, but gRPC reads no message until it is asked to,
        # and keeps no copies of it.
        handlers[name] = grpc.stream_unary_rpc_method_handler(handle)
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def authorize(gate: Gate, context: Context, right: Right = Right.USE) -> None:
    """Call this before reading a message."""
    if right is Right.USE and gate.access.is_open:
        return
    metadata: Any = context.invocation_metadata() or ()
    header = next((value for key, value in metadata if key == "authorization"), "")
    # Where certificates are needed, gRPC lets no TCP connection in without one.
    caller = Caller(bearer_token(header), True, is_on_socket=context.peer().startswith("unix:"))
    gate.access.check(caller, right)


async def receive(gate: Gate, context: Context, request_type: type[M], is_patient: bool = False) -> M:
    """The one message of a unary call."""
    content = await gate.intake.read_grpc(context, is_patient)
    if not isinstance(content, bytes):  # gRPC has as a rule ended the call, and this is for the count
        if (seconds_left := context.time_remaining()) is not None and seconds_left < 0.01:
            raise DeadlineExceededError("the deadline passed before the message had arrived")
        raise ResourceExhaustedError("no message arrived, or it was larger than max_message")
    try:
        return request_type.FromString(content)
    except DecodeError as error:
        raise InvalidArgumentError(f"the request is not a {request_type.DESCRIPTOR.full_name}") from error


def set_status(context: Context, error: EdgedError) -> None:
    context.set_code(grpc.StatusCode[error.code])
    context.set_details(_details(error))


def _details(error: EdgedError) -> str:
    return str(error).encode(errors="replace")[:_MAX_DETAILS].decode(errors="ignore")


async def _unary(
    core: Core,
    gate: Gate,
    name: str,
    request_type: type[Message],
    method: Method,
    right: Right,
    _: object,
    context: Context,
) -> bytes:
    seconds_left = context.time_remaining()
    try:
        with Call(core, name, seconds_left) as call:
            if right is Right.PUBLIC:  # a stranger's message is never read, as it could be of any size
                response = await method(core, call, request_type())
            else:
                authorize(gate, context, right)
                await core.scheduler.overload.join_group(seconds_left)
                response = await method(core, call, await receive(gate, context, request_type))
            return response.SerializeToString()
    except EdgedError as error:
        set_status(context, error)
        if not isinstance(error, UnavailableError):
            return b""
        details = _details(error)
    # Clients retry only a status that comes alone, and returning would send an empty message before it.
    await context.abort(grpc.StatusCode.UNAVAILABLE, details)
