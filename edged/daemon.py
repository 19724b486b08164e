"""The front process's life: start everything, serve until told to stop, drain."""

from __future__ import annotations

import asyncio
import gc
import importlib
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from edged.board.process import release_memory, tame_malloc
from edged.engines.registry import check_names
from edged.errors import ModelError, SettingsError
from edged.logs import log
from edged.serving.budget import Budget
from edged.serving.loader import Loader
from edged.serving.pool import Pool
from edged.serving.repository import Repository
from edged.settings.daemon import Settings
from edged.settings.values import Address
from edged.text import listed

# Read by these libraries as they load.
_ENVIRONMENT = {
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # children are spawned
    "GRPC_VERBOSITY": "NONE",  # it would log a line for each bad connection
    "PROMETHEUS_DISABLE_CREATED_SERIES": "True",
}
_ARRIVAL_SECONDS = 0.1


def check(settings: Settings) -> None:
    """What can be refused before anything starts."""
    check_names((*settings.engines, *settings.engine_options))
    for flag, address in (("grpc", settings.grpc), ("http", settings.http)):
        if not address.is_loopback and not settings.insecure:
            raise SettingsError(
                f"{flag} would listen on {address}, where anyone who reaches this machine could use "
                "it without credentials; listen on 127.0.0.1, or pass --insecure"
            )


async def serve(
    settings: Settings, when_ready: Callable[[str, Address, Address], Awaitable[None]] | None = None
) -> None:
    """`when_ready` is given the first model's name, and the addresses of gRPC and HTTP."""
    tame_malloc()
    os.environ.update(_ENVIRONMENT | os.environ)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    budget = Budget.of(settings)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings.http))
        # Children first, and the slow imports on a thread meanwhile: together they halve a restart.
        pool = Pool(settings, budget)
        stack.push_async_callback(pool.stop)
        loader = Loader(settings, pool)
        stack.push_async_callback(loader.stop)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, loader.rescan)
        loading = asyncio.create_task(loader.start())
        stack.push_async_callback(_cancel, loading)

        await asyncio.to_thread(importlib.import_module, "edged.api.grpc_server")
        from edged.api.grpc_server import start_grpc
        from edged.serving.core import Core
        from edged.serving.service import reporting

        core = Core(settings, budget, pool, loader)
        server, address = await start_grpc(core)
        stack.push_async_callback(server.stop, 1.0)  # time to send the last answers

        await asyncio.to_thread(importlib.import_module, "edged.api.http")
        from edged.api.http import start_http

        stack.push_async_callback((await start_http(core, listener)).cleanup)
        http = replace(settings.http, port=listener.getsockname()[1])
        log.info("listening: gRPC on %s, HTTP on %s", address, http)

        stack.enter_context(reporting(core))  # only now, as READY also means that it listens
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait((loading, stopping), return_when=asyncio.FIRST_COMPLETED)
        if loading.done():
            loading.result()
            _report(loader.repository, pool)
            gc.freeze()  # what is here now stays, so collections need not walk it
            release_memory()
            if when_ready and loader.repository.models:
                await when_ready(next(iter(loader.repository.models)), address, http)
        await stopping
        await asyncio.sleep(_ARRIVAL_SECONDS)  # requests already on the wire count as accepted
        log.info("stopping after %d requests under way", core.calls)
        await core.drain()
        if core.calls:
            log.warning("%d requests were cut off, as drain_seconds ran out", core.calls)


def _listen(address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {address}: {error.strerror}; choose another with --http"
        ) from error


def _report(repository: Repository, pool: Pool) -> None:
    if repository.failures and not repository.models:
        raise ModelError("no model could be loaded")
    if repository.models:
        log.info("ready")
    else:
        log.warning(
            "there is no model in %s; add one with `edged pull NAME --to FOLDER`",
            listed(pool.settings.models),
        )


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
