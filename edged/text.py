"""Other people's text, made fit for a terminal, a log line or an error message."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """The text with line breaks, escapes and other control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names)) or "none"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB" if size >= 10 * 2**20 else f"{size / 2**20:.2g} MiB"
