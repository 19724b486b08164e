"""The engines by name, built in or plugged in. Naming one imports nothing, so the front can do it too."""

import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache

from edged.engines.contract import Engine
from edged.errors import SettingsError
from edged.settings.plain import nearest
from edged.text import quoted

_BUILT_IN = {
    "tflite": "edged.engines.tflite:TfliteEngine",
}


@cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # megabytes that a worker with a built-in engine can save

    return {point.name: point.value for point in entry_points(group="edged.engines")}


def engine_names() -> list[str]:
    """Every engine, in the order that a model tries them."""
    return list(_BUILT_IN | _plug_ins())


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in engine_names():
            raise SettingsError(f"unknown engine {quoted(name)}; {nearest(name, engine_names())}")


def open_engine(name: str, options: Mapping[str, object] | None = None) -> Engine:
    engine: Engine = pkgutil.resolve_name(_BUILT_IN.get(name) or _plug_ins()[name])(options)
    return engine
