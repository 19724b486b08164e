"""The engines by name, built in or plugged in. Naming one imports nothing, so the front can do it too."""

import pkgutil
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from edged.board.cpu import this_cpu
from edged.engines.contract import Engine
from edged.errors import EdgedError, EngineUnavailableError, SettingsError
from edged.settings.plain import nearest
from edged.text import quoted

LAST_RESORT = "reference"

_BUILT_IN = {
    "tflite": "edged.engines.tflite:TfliteEngine",
    "cpu": "edged.engines.cpu:CpuEngine",
    "opencl": "edged.engines.opencl:OpenclEngine",
    "reference": "edged.engines.reference:ReferenceEngine",
}


@cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import distributions  # megabytes that a worker with a built-in engine can save

    found: dict[str, str] = {}
    for package in distributions():
        with suppress(TypeError, ValueError, AttributeError, AssertionError):  # one package's damaged list
            for point in package.entry_points.select(group="edged.engines"):
                found.setdefault(point.name, point.value)
    return found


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
    target = _BUILT_IN.get(name) or _plug_ins().get(name)
    if target is None:
        raise EngineUnavailableError(f"no installed package has an engine {quoted(name)}")
    # Importing the armv7l TFLite wheel makes the CPU flush subnormal numbers to zero.
    # That is far below any tolerance here, but NumPy would warn of it at each start.
    warnings.filterwarnings("ignore", "The value of the smallest subnormal", UserWarning)
    try:
        kind = pkgutil.resolve_name(target)
        if not (isinstance(kind, type) and issubclass(kind, Engine)):
            raise TypeError("it is not a subclass of edged.engines.contract.Engine")
        return kind(options)
    except EdgedError:
        raise
    except Exception as error:
        raise EngineUnavailableError(
            f"{target} cannot be opened ({type(error).__name__}: {error}); upgrade or uninstall its package"
        ) from error
