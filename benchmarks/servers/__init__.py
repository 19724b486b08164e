"""The servers that are measured. A module here joins in by listing its own in `SERVERS`."""

import importlib
import pkgutil

from benchmarks.contract import Server


def all_servers() -> dict[str, Server]:
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {server.name: server for module in modules for server in module.SERVERS}
