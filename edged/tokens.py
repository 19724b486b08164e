"""Reads files of bearer tokens, without ever showing what they hold."""

import os
import re
from pathlib import Path

from edged.errors import SettingsError

_TOKEN = re.compile(rb"[!-~]{16,512}")


def read_tokens(path: str | os.PathLike[str], key: str) -> tuple[str, ...]:
    """One a line, so that a new one can be handed out while the old one still works."""
    try:
        lines = Path(path).expanduser().read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        # Without its name, which may be a token that was put in the wrong place.
        raise SettingsError(
            f"the file that {key} names cannot be read: {error.strerror}; expected the path of a token file"
        ) from None
    tokens = [line.strip() for line in lines if line.strip()]
    if not tokens or not all(map(_TOKEN.fullmatch, tokens)):
        raise SettingsError(
            f"{key} {path} must hold one token a line, each of 16 to 512 ASCII characters without spaces; "
            "`edged credentials` makes one"
        )
    return tuple(token.decode() for token in tokens)
