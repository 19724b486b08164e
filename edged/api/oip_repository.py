"""Triton's repository extension: which models the folders hold, and loading and unloading them by name."""

import asyncio
from collections.abc import Awaitable

from edged.errors import InvalidArgumentError, UnavailableError
from edged.protos import oip
from edged.serving.core import Call, Core
from edged.text import listed, quoted


async def index(core: Core, call: Call, request: oip.RepositoryIndexRequest) -> oip.RepositoryIndexResponse:
    _check_repository(request.repository_name)
    repository, response = core.repository, oip.RepositoryIndexResponse()
    for name in sorted({*repository.names(), *core.loader.unloaded}):
        model = repository.models.get(name)
        if repository.is_ready(name):
            state, reason = "READY", ""
        elif request.ready:
            continue
        elif model:
            reason = core.pool.failure(model.default)
            state = "UNAVAILABLE" if reason else "LOADING"
        elif name in repository.pending:
            state, reason = "LOADING", ""
        else:
            state, reason = "UNAVAILABLE", repository.failures.get(name, "unloaded")
        version = model.default.files.version if model else ""
        response.models.add(name=name, version=version, state=state, reason=reason)
    return response


async def load(
    core: Core, call: Call, request: oip.RepositoryModelLoadRequest
) -> oip.RepositoryModelLoadResponse:
    _check_change(core, request.repository_name, set(request.parameters))
    await _to_its_end(core.loader.load(request.model_name))
    return oip.RepositoryModelLoadResponse()


async def unload(
    core: Core, call: Call, request: oip.RepositoryModelUnloadRequest
) -> oip.RepositoryModelUnloadResponse:
    # tritonclient always sends this parameter, and no model here depends on another.
    _check_change(core, request.repository_name, set(request.parameters) - {"unload_dependents"})
    await _to_its_end(core.loader.unload(request.model_name))
    return oip.RepositoryModelUnloadResponse()


async def _to_its_end(change: Awaitable[None]) -> None:
    """A caller who gives up must not leave a model half loaded."""
    await asyncio.shield(change)


def _check_change(core: Core, repository: str, parameters: set[str]) -> None:
    _check_repository(repository)
    if parameters:
        raise InvalidArgumentError(
            f"the request has the parameters {listed(sorted(parameters)[:8])}; edged takes no file or config "
            "from a client: put them in its model folder, and send the name alone"
        )
    if core.is_draining:
        raise UnavailableError("the daemon is shutting down")


def _check_repository(name: str) -> None:
    if name:
        raise InvalidArgumentError(f"repository_name is {quoted(name)}; edged has one, so leave it empty")
