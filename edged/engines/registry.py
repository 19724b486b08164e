"""The engines by name, built in or plugged in. Naming one imports nothing, so the front can do it too."""

import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache

from edged.board.cpu import this_cpu
from edged.engines.contract import Engine
from edged.errors import SettingsError
from edged.settings.plain import nearest
from edged.text import quoted

LAST_RESORT = "reference"

_BUILT_IN = {
    "tflite": "edged.engines.tflite:TfliteEngine",
    "cpu": "edged.engines.cpu:CpuEngine",
    "reference": "edged.engines.reference:ReferenceEngine",
}


@cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # megabytes that a worker with a built-in engine can save

    return {point.name: point.value for point in entry_points(group="edged.engines")}


def engine_names() -> list[str]:
    """Every engine, in the order that a model tries them."""
    # The only TFLite wheel for 32-bit ARM has no XNNPACK, and crashes without VFPv4.
    first = ["cpu", "tflite"] if this_cpu().arm32 else ["tflite", "cpu"]
    return [
        *first,
        *(name for name in _BUILT_IN | _plug_ins() if name not in (*first, LAST_RESORT)),
        LAST_RESORT,
    ]


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in engine_names():
            raise SettingsError(f"unknown engine {quoted(name)}; {nearest(name, engine_names())}")


def open_engine(name: str, options: Mapping[str, object] | None = None) -> Engine:
    engine: Engine = pkgutil.resolve_name(_BUILT_IN.get(name) or _plug_ins()[name])(options)
    return engine
