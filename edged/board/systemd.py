"""systemd's notification protocol: one datagram of NAME=VALUE lines for each piece of news."""

import os
import socket
from contextlib import suppress

from edged.text import printable

_LONGEST_VALUE = 500  # characters; systemd drops a datagram of over 4 KiB, and the watchdog's feed with it


def is_listening() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def watchdog_seconds() -> float | None:
    """How long systemd lets this process go without sending WATCHDOG=1."""
    microseconds = int(os.environ.get("WATCHDOG_USEC", 0))
    is_ours = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    return microseconds / 1e6 if microseconds and is_ours else None


def notify(**news: object) -> bool:
    """Whether it was sent. This never waits, so that a busy systemd cannot stall serving."""
    address = os.environ["NOTIFY_SOCKET"]
    lines = (f"{name}={printable(str(value))[:_LONGEST_VALUE]}\n" for name, value in news.items())
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        abstract = f"\0{address[1:]}" if address.startswith("@") else None
        sender.sendto("".join(lines).encode(), socket.MSG_DONTWAIT, abstract or address)
        return True
    return False
