"""Clients that do no more than the wire needs, since they share the cores with the server that is measured.

With grpcio's and aiohttp's, the client would be a tenth of a photo's cost and most of a digit's, and a server
would be ranked by its protocol's Python library. Neither is fit for any other use.
"""

from collections.abc import Awaitable, Callable

Send = Callable[[bytes, float], Awaitable[bytes]]  # a serialised request and its timeout, to the reply

CLOSED = "connection closed"


class CallError(Exception):
    """A call failed. Its text is the status alone, so that failures can be counted by it."""


def name_failure(error: Exception) -> str:
    return str(error) if isinstance(error, CallError) else type(error).__name__
