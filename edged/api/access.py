"""Who may do what: the one check behind every gRPC method and HTTP route."""

import hmac
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from edged.errors import EdgedError, SettingsError
from edged.settings.daemon import Settings
from edged.tokens import read_tokens


class UnauthenticatedError(EdgedError):
    """A credential is missing or wrong."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(EdgedError):
    """The caller may not do this."""

    code = "PERMISSION_DENIED"


class Right(Enum):
    PUBLIC = auto()  # health checks and static files
    USE = auto()
    ADMIN = auto()  # loading and unloading


@dataclass(frozen=True)
class Caller:
    """What a transport knows before it reads a message. Not the address: a proxy makes anyone look local."""

    token: str = field(default="", repr=False)
    has_certificate: bool = False
    is_on_socket: bool = False


@dataclass(frozen=True)
class Access:
    tokens: tuple[str, ...] = field(default=(), repr=False)
    admin_tokens: tuple[str, ...] = field(default=(), repr=False)
    needs_certificate: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        tokens, admin_tokens = (
            read_tokens(path, key) if (path := getattr(settings, key)) else ()
            for key in ("token_file", "admin_token_file")
        )
        if set(tokens) & set(admin_tokens):
            raise SettingsError("token_file and admin_token_file share a token; give each its own")
        return cls(tokens, admin_tokens, bool(settings.client_ca))

    @property
    def is_open(self) -> bool:
        return not self.tokens and not self.needs_certificate

    def check(self, caller: Caller, right: Right) -> None:
        if right is Right.PUBLIC:
            return
        is_admin = _is_among(caller.token, self.admin_tokens)
        if not caller.is_on_socket:
            if self.needs_certificate and not caller.has_certificate:
                raise UnauthenticatedError("this daemon needs a client certificate, and none was shown")
            if self.tokens and not (_is_among(caller.token, self.tokens) or is_admin):
                found = "the token is not one of this daemon's" if caller.token else "no token was sent"
                raise UnauthenticatedError(f"{found}; expected the header `authorization: Bearer TOKEN`")
        if right is Right.ADMIN and not is_admin:
            advice = "" if self.admin_tokens else ", and this daemon has none; set admin_token_file"
            raise PermissionDeniedError(f"loading and unloading need the admin token{advice}")


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def check_exposure(settings: Settings) -> None:
    """Refuse settings that would let strangers in, or show them a token, unless the user has said so."""
    for flag, address in (("grpc", settings.grpc), ("http", settings.http)):
        if address.is_loopback:
            continue
        if not (settings.token_file or settings.client_ca or settings.insecure):
            raise SettingsError(
                f"{flag} would listen on {address}, "
                "where anyone who reaches this machine could use it without credentials; "
                "make some with `edged credentials`, listen on 127.0.0.1, or pass --insecure"
            )
        has_token = settings.token_file or settings.admin_token_file
        if has_token and not (settings.tls_certificate or settings.token_without_tls or settings.insecure):
            raise SettingsError(
                f"{flag} would listen on {address} without TLS, "
                "so others on the network could read the token; "
                "set tls_certificate and tls_key, or accept that with token_without_tls = true"
            )


def _is_among(token: str, tokens: tuple[str, ...]) -> bool:
    """In a time that says nothing about how much of it was right."""
    return token.isascii() and sum(hmac.compare_digest(token, each) for each in tokens) > 0
