"""Where edged keeps its files, and how it writes them so that a power cut leaves none half done."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_dir() -> Path:
    """Disposable files: anything here is rebuilt when missing or damaged."""
    return Path(os.environ.get("EDGED_CACHE_DIR") or platformdirs.user_cache_path("edged"))


def model_dir() -> Path:
    """Where `edged pull` installs models, and where bare model names are looked up."""
    return Path(os.environ.get("EDGED_MODEL_DIR") or platformdirs.user_data_path("edged") / "models")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place only once it is whole and on the disk."""
    if path.exists() and not path.is_file():  # renaming would replace /dev/null itself
        raise OSError(errno.EINVAL, "it is not an ordinary file", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
