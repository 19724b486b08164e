"""A private copy of a model file, so that nothing done to the original can reach a running engine."""

import filecmp
import hashlib
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from edged.errors import ModelError
from edged.files import cache_dir, replacing


@dataclass(frozen=True)
class Snapshot:
    file: BinaryIO  # held open, so that clearing the cache does no harm
    digest: str
    size: int

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self.file.fileno()}"


def take_snapshot(original: Path) -> Snapshot:
    """On disk, where the kernel can drop its pages; in memory if the disk is full or read-only."""
    try:
        if not stat.S_ISREG(original.stat().st_mode):  # reading a pipe or a device may never end
            raise ModelError("it is not an ordinary file")
        with original.open("rb") as source:
            try:
                copy = _on_disk(original, source)
            except OSError:
                copy = os.fdopen(os.memfd_create("model"), "w+b")
                source.seek(0)
                shutil.copyfileobj(source, copy)
                copy.seek(0)
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from error
    digest = hashlib.file_digest(copy, "sha256").hexdigest()  # type: ignore[call-overload]
    return Snapshot(copy, digest, copy.tell())


def _on_disk(original: Path, source: BinaryIO) -> BinaryIO:
    origin = original.absolute()
    kept = cache_dir() / "copies" / hashlib.sha256(bytes(origin)).hexdigest()[:32] / "model.tflite"
    filecmp.clear_cache()
    if not (kept.exists() and filecmp.cmp(original, kept, shallow=False)):
        with replacing(kept) as copy:
            shutil.copyfileobj(source, copy)
        with suppress(FileExistsError):
            kept.with_name("origin").symlink_to(origin)
    return kept.open("rb")


def sweep_copies() -> None:
    """Delete the copies whose originals are gone."""
    for link in cache_dir().glob("copies/*/origin"):
        with suppress(OSError):
            if not link.exists():
                shutil.rmtree(link.parent)
