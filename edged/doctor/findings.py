"""What the doctor has to say."""

import re
from dataclasses import dataclass
from typing import Literal

# "absent" is something optional that is not there. Only a "problem" keeps the daemon from serving.
Status = Literal["ok", "absent", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Status
    detail: str
    fix: str = ""


def from_error(subject: str, status: Status, message: str) -> Finding:
    """Errors here end with what to do, after a semicolon or a full stop outside brackets."""
    outside = re.sub(r"\([^()]*\)", lambda aside: "_" * len(aside[0]), message)
    if ends := list(re.finditer(r"; |\. (?=[A-Z])", outside)):
        return Finding(subject, status, message[: ends[-1].start()], message[ends[-1].end() :])
    return Finding(subject, status, message)
