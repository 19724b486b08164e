"""The daemon's settings: flags, then EDGED_* variables, then a TOML file, then these defaults."""

import difflib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from edged.errors import SettingsError
from edged.settings.plain import build, decode, parse_toml, require_positive
from edged.settings.values import Address, Size

_PREFIX = "EDGED_"
_PATHS = ("socket", "tls_certificate", "tls_key", "client_ca", "token_file", "admin_token_file")
_PARTNERS = (("tls_certificate", "tls_key"), ("tls_key", "tls_certificate"), ("client_ca", "tls_certificate"))


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...] = ("mobilenet_v2",)
    grpc: Address = Address("127.0.0.1", 50051)  # noqa: RUF009 (frozen)
    http: Address = Address("127.0.0.1", 8051)  # noqa: RUF009
    metrics: Address | None = None
    socket: str = "auto"
    http_hosts: tuple[str, ...] = ()
    tls_certificate: str = ""
    tls_key: str = ""
    client_ca: str = ""
    token_file: str = ""
    admin_token_file: str = ""
    token_without_tls: bool = False
    insecure: bool = False
    max_connections: int = 256
    idle_seconds: float = 60.0
    engines: tuple[str, ...] = ()
    engine_options: dict[str, dict[str, object]] = field(default_factory=dict)
    cores: int | None = None
    memory: Size | None = None
    max_message: Size | None = None
    max_pixels: int = 250_000_000
    max_images: int = 256
    max_queue: int = 1024
    hang_seconds: float = 2.0
    trial_seconds: float = 600.0
    reference_seconds: float = 60.0
    watch_seconds: float = 1.0
    drain_seconds: float = 60.0

    def __post_init__(self) -> None:
        require_positive(self, "cores", "memory", "max_message", "max_pixels", "max_images", "max_queue")
        require_positive(self, "hang_seconds", "trial_seconds", "drain_seconds")
        require_positive(self, "reference_seconds", "watch_seconds", "max_connections", "idle_seconds")
        if not self.socket:
            raise SettingsError('socket is empty; expected a path, "auto" or "off"')


def load_settings(flags: Mapping[str, Any], config: Path | None = None) -> Settings:
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    settings = build(Settings, (_from_file(config) if config else {}) | _from_variables() | given)
    # Only now, as the keys may come from different places.
    for key, partner in _PARTNERS:
        if getattr(settings, key) and not getattr(settings, partner):
            raise SettingsError(f"{key} is set without {partner}; set both, or neither")
    return settings


def read_config(path: Path) -> dict[str, Any]:
    """The file's table, with its keys unchecked."""
    with _blaming(path):
        return parse_toml(decode(path.read_bytes()))


def from_variable(key: str, text: str) -> str | list[str]:
    """A list is written with commas."""
    is_list = get_origin(get_type_hints(Settings)[key]) is tuple
    return [item.strip() for item in text.split(",") if item.strip()] if is_list else text


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SettingsError) as error:
        raise SettingsError(f"{path}: {getattr(error, 'strerror', error)}") from error


def _from_file(path: Path) -> dict[str, Any]:
    table = read_config(path)
    with _blaming(path):
        models = build(Settings, table).models
    if "models" in table:
        beside = {model: path.parent / Path(model).expanduser() for model in models}
        table["models"] = [str(file) if file.exists() else model for model, file in beside.items()]
    for key in table.keys() & _PATHS:
        if table[key] and (key != "socket" or table[key] not in ("auto", "off")):
            table[key] = str(path.parent / Path(str(table[key])).expanduser())
    return table


def _from_variables() -> dict[str, Any]:
    hints = get_type_hints(Settings)
    table: dict[str, Any] = {}
    for variable, value in os.environ.items():
        if not variable.startswith(_PREFIX) or not value:
            continue
        key = variable.removeprefix(_PREFIX).lower()
        if key in hints:
            table[key] = from_variable(key, value)
        # Only near misses are errors: Kubernetes, for one, sets EDGED_PORT for a service of that name.
        elif close := difflib.get_close_matches(key, hints, 1, cutoff=0.8):
            raise SettingsError(f"unknown variable {variable}; did you mean {_PREFIX}{close[0].upper()}?")
    return table
