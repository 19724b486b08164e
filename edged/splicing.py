"""Writes large data into a protobuf message with one copy, where protobuf makes three and holds them all.

On the wire a message is only its fields in a row, so more of them may follow what protobuf has written.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from google.protobuf.message import Message

_LENGTH_DELIMITED = 2  # the wire type of bytes and of messages


class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class Spliced:
    parts: list[bytes]

    def SerializeToString(self) -> bytes:
        return b"".join(self.parts)


def spliced(message: Message, field: str, values: Iterable[bytes | Serializable]) -> Spliced:
    """The message with these values added to a field of bytes or of messages."""
    key = _varint(message.DESCRIPTOR.fields_by_name[field].number << 3 | _LENGTH_DELIMITED)
    parts = [message.SerializeToString()]
    for value in values:
        inner = [value] if isinstance(value, bytes) else parts_of(value)
        parts += key, _varint(sum(map(len, inner))), *inner
    return Spliced(parts)


def parts_of(message: Serializable) -> list[bytes]:
    return message.parts if isinstance(message, Spliced) else [message.SerializeToString()]


def _varint(number: int) -> bytes:
    digits = []
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
