"""The daemon's certificate, read and checked once, in the forms that HTTP and gRPC take."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from edged.errors import SettingsError
from edged.settings.daemon import Settings


@dataclass(frozen=True)
class Tls:
    context: ssl.SSLContext
    certificate: bytes
    key: bytes = field(repr=False)
    client_ca: bytes | None


def load_tls(settings: Settings) -> Tls | None:
    if not settings.tls_certificate:
        return None
    certificate, key = _read(settings, "tls_certificate"), _read(settings, "tls_key")
    client_ca = _read(settings, "client_ca") if settings.client_ca else None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except ssl.SSLError as error:
        raise SettingsError(
            f"{settings.tls_certificate} and {settings.tls_key} are not a certificate and its key "
            f"({error.reason or 'unreadable'}); expected PEM files, the key without a password"
        ) from error
    if client_ca is not None:
        try:
            context.load_verify_locations(settings.client_ca)
        except ssl.SSLError as error:
            raise SettingsError(f"client_ca {settings.client_ca} holds no PEM certificate") from error
        context.verify_mode = ssl.CERT_OPTIONAL  # health checks need none; the access check asks for it
    return Tls(context, certificate, key, client_ca)


def _read(settings: Settings, key: str) -> bytes:
    try:
        return Path(getattr(settings, key)).read_bytes()
    except OSError as error:  # without its name, which may be a key that was put in the wrong place
        raise SettingsError(
            f"the file that {key} names cannot be read: {error.strerror}; expected the path of a PEM file"
        ) from None
