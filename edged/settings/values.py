"""The values that users write as text: sizes and addresses."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self


class Size(int):
    """A number of bytes. As for systemd, K, M and G are powers of 1024, however they are spelt."""

    WANTED = 'a size with its unit, such as "512M" or "1.5G"'

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([\d.]+)\s*([kmg])i?b?\s*", text.lower())
        if not match:
            raise ValueError(text)
        return cls(float(match[1]) * 1024 ** ("kmg".index(match[2]) + 1))


@dataclass(frozen=True)
class Address:
    WANTED = 'HOST:PORT, such as "127.0.0.1:50051" or "[::1]:50051"'

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.strip().rpartition(":")
        if not 0 <= int(port) <= 65535 or (":" in host and not host.endswith("]")):
            raise ValueError(text)
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
