"""The engines by name. Naming one imports nothing, so the front process can use this too."""

import pkgutil
from collections.abc import Mapping

from edged.engines.contract import Engine

_ENGINES = {
    "tflite": "edged.engines.tflite:TfliteEngine",
}


def engine_names() -> list[str]:
    """Every engine, in the order that a model tries them."""
    return list(_ENGINES)


def open_engine(name: str, options: Mapping[str, object] | None = None) -> Engine:
    engine: Engine = pkgutil.resolve_name(_ENGINES[name])(options)
    return engine
