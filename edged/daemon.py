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
from functools import partial
from typing import TYPE_CHECKING

from edged.api.access import Access, check_exposure
from edged.api.tls import load_tls
from edged.board import systemd
from edged.board.process import release_memory, tame_malloc
from edged.engines.registry import check_names
from edged.errors import ModelError, SettingsError, is_transient
from edged.logs import log
from edged.serving.background import cancel, keep_running
from edged.serving.budget import Budget
from edged.serving.pool.pool import Pool
from edged.serving.repository.index import Repository
from edged.serving.repository.reconciler import Reconciler
from edged.settings.daemon import Settings
from edged.settings.values import Address
from edged.sockets import HAS_MEMFD
from edged.text import listed

if TYPE_CHECKING:
    from edged.api.gate import Gate
    from edged.serving.core import Core

# Read by these libraries as they load.
_ENVIRONMENT = {
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # children are spawned
    "GRPC_VERBOSITY": "NONE",  # it would log a line for each bad connection
    "PROMETHEUS_DISABLE_CREATED_SERIES": "True",
}
# The daemon calls nobody, yet aiohttp would load every public certificate authority, twice.
_NO_AUTHORITIES = {"SSL_CERT_FILE": os.devnull}
_ARRIVAL_SECONDS = 0.1


def check(settings: Settings) -> None:
    """What can be refused before anything starts."""
    check_names((*settings.engines, *settings.engine_options))
    check_exposure(settings)
    Access.of(settings)
    load_tls(settings)


async def serve(
    settings: Settings, when_ready: Callable[[str, str, Address], Awaitable[None]] | None = None
) -> None:
    """`when_ready` is given the first model's name, a server for local clients, and HTTP's address."""
    tame_malloc()
    os.environ.update(_ENVIRONMENT | os.environ | _NO_AUTHORITIES)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    budget = Budget.of(settings)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings.http, "http"))
        for_metrics = stack.enter_context(_listen(settings.metrics, "metrics")) if settings.metrics else None
        # Children first, and the slow imports on a thread meanwhile: together they halve a restart.
        pool = Pool(settings, budget)
        stack.push_async_callback(pool.stop)
        reconciler = Reconciler(settings, pool)
        stack.push_async_callback(reconciler.stop)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reconciler.rescan)
        loading = asyncio.create_task(reconciler.started())
        stack.push_async_callback(cancel, loading)

        await asyncio.to_thread(importlib.import_module, "edged.api.grpc_server")
        from edged.api.connections import limit_connections
        from edged.api.gate import Gate
        from edged.api.grpc_server import start_grpc
        from edged.api.local import serving_local
        from edged.serving.core import Core
        from edged.serving.service import reporting

        core = Core(pool, reconciler)
        gate = Gate.of(core, Access.of(settings), load_tls(settings))
        server, address, path = await start_grpc(core, gate)
        stack.push_async_callback(server.stop, 1.0)  # time to send the last answers
        if path and HAS_MEMFD:
            await stack.enter_async_context(serving_local(core, path))
        limiting = keep_running(
            "limiting connections", partial(limit_connections, address.port, path, settings.max_connections)
        )
        stack.push_async_callback(cancel, limiting)

        for each in filter(None, (listener, for_metrics)):
            http_server = keep_running(
                "serving HTTP", partial(_serve_http, core, gate, each, each is for_metrics)
            )
            stack.push_async_callback(cancel, http_server)
        if for_metrics:
            log.info("metrics are open to anyone on %s", Address(*for_metrics.getsockname()[:2]))
        http = replace(settings.http, port=listener.getsockname()[1])
        log.info("listening: gRPC on %s, HTTP on %s%s", address, http, f", socket {path}" if path else "")

        stack.enter_context(reporting(core))  # only now, as READY also means that it listens
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait((loading, stopping), return_when=asyncio.FIRST_COMPLETED)
        if loading.done():
            loading.result()
            _report(reconciler.repository, pool)
            gc.collect()
            gc.freeze()  # what is here now stays, so collections need not walk it
            release_memory()
            if when_ready and reconciler.repository.models:
                is_open = gate.access.is_open and not gate.tls
                target = str(address) if is_open or not path else f"unix:{path}"
                await when_ready(next(iter(reconciler.repository.models)), target, http)
        await stopping
        await asyncio.sleep(_ARRIVAL_SECONDS)  # requests already on the wire count as accepted
        log.info("stopping%s", f" after {core.calls} requests under way" if core.calls else "")
        was_in_use = core.calls > 0
        await core.drain()
        if was_in_use:  # a caller's next request is told UNAVAILABLE; a server that is stopping cancels it
            await asyncio.sleep(_ARRIVAL_SECONDS)
        if core.calls:
            log.warning("%d requests were cut off, as drain_seconds ran out", core.calls)


async def _serve_http(core: Core, gate: Gate, listener: socket.socket, is_for_metrics: bool) -> None:
    """aiohttp waits for the first caller, as it takes 7 MiB that a daemon with only gRPC callers can save."""
    loop, called = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, called.set)
    try:
        await called.wait()
    finally:
        loop.remove_reader(listener)
    await asyncio.to_thread(importlib.import_module, "edged.api.http")
    from edged.api.http import serving_http

    async with serving_http(core, gate, listener, is_for_metrics):
        await loop.create_future()


def _listen(address: Address, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {address}: {error.strerror}; choose another with --{flag}"
        ) from error


def _report(repository: Repository, pool: Pool) -> None:
    # A service stays up to take a mended file; exiting would only have it started again and again.
    will_retry = any(map(is_transient, repository.failures.values())) or repository.pending
    if repository.models:
        log.info("ready")
    elif repository.failures or repository.pending:
        if not will_retry and not systemd.is_listening():
            raise ModelError("no model could be loaded")
        log.warning("no model could be loaded yet")
    else:
        log.warning(
            "there is no model in %s; add one with `edged pull NAME --to FOLDER`",
            listed(pool.settings.models),
        )
