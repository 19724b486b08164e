"""Reads the metadata of a file that may be damaged or hostile."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from edged.errors import ModelError
from edged.graph.form import Model
from edged.graph.metadata.schema import (
    AXIS_LABELS,
    BUFFER,
    FIELDS,
    IDENTIFIER,
    MAX_FILE_BYTES,
    NORMALIZATION,
    SETTINGS_FILE,
    VALUE_LABELS,
    Metadata,
    paired,
)
from edged.graph.reader import DAMAGE

_MAX_ENTRIES = 256  # read from any one list: lists can share entries, so a small file could name billions
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, *DAMAGE)


def read_metadata(path: Path, model: Model) -> Metadata:
    """The metadata of `model`, which was read from `path`. Mean and std come in equal number."""
    content = model.metadata.get(BUFFER)
    if content is None:
        return Metadata()
    try:
        if content[4:8] != IDENTIFIER:
            raise ValueError("no identifier")
        root = _Table("model", content, int.from_bytes(content[:4], "little"))
        subgraph = next(root.tables("subgraphs", "subgraph"), None)
        mean, std = _normalization(subgraph) if subgraph else (None, None)
        labels = _label_file(subgraph) if subgraph else None
        has_settings = any(file.text("name") == SETTINGS_FILE for file in root.tables("files", "file"))
    except DAMAGE as error:
        raise ModelError(
            f"the model's metadata ({BUFFER}) is damaged; copy, download or export the model again"
        ) from error
    return Metadata(
        mean,
        std,
        None if labels is None else _unzip(path, labels),
        _unzip(path, SETTINGS_FILE) if has_settings else None,
    )


class _Table:
    def __init__(self, kind: str, content: bytes, position: int) -> None:
        self._fields, self._table = FIELDS[kind], Table(content, position)

    def _offset(self, field: str) -> int:
        return int(self._table.Offset(4 + 2 * self._fields.index(field)))

    def _follow(self, position: int, kind: str) -> "_Table":
        return _Table(kind, self._table.Bytes, self._table.Indirect(position))

    def enum(self, field: str) -> int:
        offset = self._offset(field)
        return int(offset and self._table.Get(Uint8Flags, self._table.Pos + offset))

    def text(self, field: str) -> str:
        offset = self._offset(field)
        return str(self._table.String(self._table.Pos + offset), "utf-8") if offset else ""

    def floats(self, field: str) -> tuple[float, ...]:
        offset = self._offset(field)
        return tuple(self._table.GetVectorAsNumpy(Float32Flags, offset).tolist()) if offset else ()

    def table(self, field: str, kind: str) -> "_Table":
        if not (offset := self._offset(field)):
            raise LookupError(field)
        return self._follow(self._table.Pos + offset, kind)

    def tables(self, field: str, kind: str) -> Iterator["_Table"]:
        if offset := self._offset(field):
            for index in range(min(self._table.VectorLen(offset), _MAX_ENTRIES)):
                yield self._follow(self._table.Vector(offset) + 4 * index, kind)


def _normalization(subgraph: _Table) -> tuple[tuple[float, ...], tuple[float, ...]] | tuple[None, None]:
    first = next(subgraph.tables("inputs", "tensor"), None)
    for unit in first.tables("process_units", "process_unit") if first else ():
        if unit.enum("options_type") == NORMALIZATION:
            options = unit.table("options", "normalization")
            return paired(options.floats("mean"), options.floats("std"))
    return None, None


def _label_file(subgraph: _Table) -> str | None:
    """Of the first output that has labels: those with no locale, else the English ones, else the first."""
    for output in subgraph.tables("outputs", "tensor"):
        files = [f for f in output.tables("files", "file") if f.enum("type") in (AXIS_LABELS, VALUE_LABELS)]
        if files:
            best = min(files, key=lambda file: {"": 0, "en": 1}.get(file.text("locale")[:2].lower(), 2))
            return best.text("name")
    return None


def _unzip(path: Path, name: str) -> bytes:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                entry = archive.getinfo(name)
                if entry.file_size > MAX_FILE_BYTES:
                    raise ModelError(
                        f"{name[:80]!r} inside the model unpacks to {entry.file_size:,} bytes, "
                        f"and the limit is {MAX_FILE_BYTES:,}; export the model again with a smaller one"
                    )
                # zipfile unpacks only these two in bounded steps, whatever size the entry claims.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ModelError(
                        f"{name[:80]!r} inside the model is packed with zip method {entry.compress_type}; "
                        "pack it again, stored or deflated"
                    )
                with archive.open(entry) as member:
                    return member.read(entry.file_size + 1)
        except _ZIP_DAMAGE as error:
            raise ModelError(
                f"the file is truncated or damaged: its metadata lists {name[:80]!r}, "
                "which cannot be read from the end of the file; copy or download it again"
            ) from error
