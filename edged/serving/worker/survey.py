"""An engine's devices, as the front may know them."""

import hashlib
import os
from dataclasses import fields, replace
from pathlib import Path

from edged.engines.contract import Device, Engine
from edged.errors import EngineUnavailableError
from edged.files import cache_dir, replacing


def survey(name: str, engine: Engine) -> list[Device]:
    found = engine.devices()
    if not (isinstance(found, list | tuple) and found and all(isinstance(each, Device) for each in found)):
        raise EngineUnavailableError(
            f"its devices() gives {found!r:.80}, and not a list of Device; upgrade or uninstall its package"
        )
    # A plug-in's subclass must not reach the front, which would have to import it.
    plain = [Device(*(getattr(each, field.name) for field in fields(Device))) for each in found]
    try:
        tuning = _mark(name).read_text(errors="replace")
    except OSError:
        return plain
    return [replace(device, identity=f"{device.identity}, tuning {tuning}") for device in plain]


def mark_tuned(name: str) -> None:
    """Give the engine's devices a new identity. All its verdicts go stale, since models share layers."""
    with replacing(_mark(name)) as file:
        file.write(os.urandom(4).hex().encode())


def _mark(name: str) -> Path:
    return cache_dir() / "tuned" / hashlib.sha256(name.encode()).hexdigest()[:32]
