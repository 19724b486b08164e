"""The gRPC server: both inference services, health and reflection."""

from dataclasses import replace

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from edged.api import edged_v1, open_inference
from edged.api.health import Health
from edged.api.rpc import service_handler
from edged.board.grpc_clock import mend_grpc_clock
from edged.errors import SettingsError
from edged.protos import oip, v1
from edged.serving.core import Core
from edged.settings.values import Address


async def start_grpc(core: Core) -> tuple[grpc.aio.Server, Address]:
    mend_grpc_clock()
    options = {
        "grpc.max_receive_message_length": core.budget.max_message,
        "grpc.so_reuseport": 0,  # or a second daemon would silently take half of the connections
    }
    handlers = [
        service_handler(core, v1, edged_v1.METHODS),
        service_handler(core, oip, open_inference.METHODS),
    ]
    server = grpc.aio.server(handlers=handlers, options=list(options.items()))

    described, services = descriptor_pool.DescriptorPool(), []
    for file in (v1.DESCRIPTOR, oip.DESCRIPTOR, health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR):
        described.AddSerializedFile(file.serialized_pb)
        services += [service.full_name for service in file.services_by_name.values()]
    reflection.enable_server_reflection(services, server, described)
    health_pb2_grpc.add_HealthServicer_to_server(Health(core, services), server)

    address = core.settings.grpc
    try:
        port = server.add_insecure_port(str(address))
    except RuntimeError as error:
        raise SettingsError(
            f"cannot listen on {address}; if it is in use, choose another with --grpc"
        ) from error
    await server.start()
    return server, replace(address, port=port)
