"""What a model says about itself: TFLite's metadata buffer, and the label files zipped behind the model.

The `tflite` package has no bindings for this buffer, so its tables are listed here, from
metadata_schema.fbs in tensorflow/tflite-support.
"""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from edged.errors import ModelError
from edged.graph.form import Graph, Model
from edged.graph.reader import DAMAGE
from edged.graph.schema import write_offsets
from edged.graph.writer import write_model

BUFFER = "TFLITE_METADATA"
LABELS_FILE = "labels.txt"
SETTINGS_FILE = "edged.toml"
MAX_FILE_BYTES = 8 << 20  # ImageNet's 21,843 classes take less than a tenth of this

# Each table's fields in the order of their slots. A union takes two: its type, then its value.
_FIELDS = {
    "model": "name description version subgraphs author license files min_parser_version".split(),
    "subgraph": "name description inputs outputs".split(),
    "tensor": "name description dimension_names content process_units stats files".split(),
    "content": "properties_type properties".split(),
    "features": [],
    "image": ["color_space"],
    "process_unit": "options_type options".split(),
    "normalization": "mean std".split(),
    "file": "name description type locale".split(),
}
_IDENTIFIER = b"M001"
_AXIS_LABELS, _VALUE_LABELS = 2, 3  # AssociatedFileType
_NORMALIZATION = 1  # ProcessUnitOptions
_FEATURES, _IMAGE = 1, 2  # ContentProperties
_COLOR_SPACES = {3: 1, 1: 2}  # ColorSpaceType by the number of channels
_MAX_ENTRIES = 256  # read from any one list: lists can share entries, so a small file could name billions
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, *DAMAGE)


@dataclass(frozen=True)
class Metadata:
    mean: tuple[float, ...] | None = None  # input 0 = (pixel - mean) / std, with pixels from 0 to 255
    std: tuple[float, ...] | None = None
    labels: bytes | None = None  # the label file as stored
    settings: bytes | None = None  # edged.toml, for what the standard cannot say, such as the crop


def read_metadata(path: Path, model: Model) -> Metadata:
    """The metadata of `model`, which was read from `path`. Mean and std come in equal number."""
    content = model.metadata.get(BUFFER)
    if content is None:
        return Metadata()
    try:
        if content[4:8] != _IDENTIFIER:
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
        self._fields, self._table = _FIELDS[kind], Table(content, position)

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
        if unit.enum("options_type") == _NORMALIZATION:
            options = unit.table("options", "normalization")
            return _paired(options.floats("mean"), options.floats("std"))
    return None, None


def _paired(mean: tuple[float, ...], std: tuple[float, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    count = max(len(mean), len(std))
    usable = count and {len(mean), len(std)} <= {1, count} and all(map(math.isfinite, mean + std))
    if not usable or 0 in std:
        raise ModelError(
            f"the model's metadata scales its input by mean {mean[:4]} and std {std[:4]}; expected one "
            "finite number, or one for each channel, and no std of 0; correct it and export the model again"
        )
    return mean * (count // len(mean)), std * (count // len(std))


def _label_file(subgraph: _Table) -> str | None:
    """Of the first output that has labels: those with no locale, else the English ones, else the first."""
    for output in subgraph.tables("outputs", "tensor"):
        files = [f for f in output.tables("files", "file") if f.enum("type") in (_AXIS_LABELS, _VALUE_LABELS)]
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
                        f"{name[:80]!r} inside the model unpacks to {entry.file_size:,} bytes, and the limit "
                        f"is {MAX_FILE_BYTES:,}; export the model again with a smaller one"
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
                f"the file is truncated or damaged: its metadata lists {name[:80]!r}, which cannot be read "
                "from the end of the file; copy or download it again"
            ) from error


def write_with_metadata(model: Model, metadata: Metadata) -> bytes:
    """A .tflite file that holds both. `metadata` takes the place of any that the model had."""
    buffers = {**model.metadata, BUFFER: _pack(_describe(model.graph, metadata))}
    content = io.BytesIO(write_model(replace(model, metadata=buffers)))
    content.seek(0, io.SEEK_END)
    files = {LABELS_FILE: metadata.labels, SETTINGS_FILE: metadata.settings}
    if present := {name: data for name, data in files.items() if data is not None}:
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in present.items():
                # ZipInfo's fixed date makes equal models equal files.
                archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def _node(kind: str, **fields: Any) -> Mapping[int, Any]:
    """A table to be written, as its values by slot."""
    return {_FIELDS[kind].index(name): value for name, value in fields.items() if value is not None}


def _describe(graph: Graph, metadata: Metadata) -> Mapping[int, Any]:
    # Other tools insist on one entry for each input and output.
    features = _node("content", properties_type=_FEATURES, properties=_node("features"))
    inputs: list[dict[str, Any]] = [{"name": t.name, "content": features} for t in graph.inputs]
    outputs: list[dict[str, Any]] = [{"name": t.name, "content": features} for t in graph.outputs]
    if inputs and len(shape := graph.inputs[0].shape) == 4 and shape[3] in _COLOR_SPACES:
        image = _node("image", color_space=_COLOR_SPACES[shape[3]])
        inputs[0]["content"] = _node("content", properties_type=_IMAGE, properties=image)
    if metadata.mean is not None or metadata.std is not None:
        mean, std = _paired(metadata.mean or (0.0,), metadata.std or (1.0,))
        options = _node("normalization", mean=mean, std=std)
        inputs[0]["process_units"] = [_node("process_unit", options_type=_NORMALIZATION, options=options)]
    if metadata.labels is not None:
        index, kind = _labelled_output(graph)
        outputs[index]["files"] = [_node("file", name=LABELS_FILE, type=kind)]
    subgraph = _node(
        "subgraph",
        inputs=[_node("tensor", **fields) for fields in inputs],
        outputs=[_node("tensor", **fields) for fields in outputs],
    )
    files = None if metadata.settings is None else [_node("file", name=SETTINGS_FILE)]
    return _node("model", subgraphs=[subgraph], files=files, min_parser_version="1.0.0")


def _labelled_output(graph: Graph) -> tuple[int, int]:
    """Labels name the values of a detector's classes, or else the last axis of the first output."""
    for op in graph.ops:
        if op.kind == "TFLite_Detection_PostProcess" and op.outputs[1] in graph.outputs:
            return graph.outputs.index(op.outputs[1]), _VALUE_LABELS
    return 0, _AXIS_LABELS


def _pack(root: Mapping[int, Any]) -> bytes:
    builder = flatbuffers.Builder(1024)

    def write(value: Any) -> int:
        if isinstance(value, str):
            return int(builder.CreateString(value))
        if isinstance(value, tuple):
            return int(builder.CreateNumpyVector(np.array(value, np.float32)))
        if isinstance(value, list):
            return write_offsets(builder, [write(entry) for entry in value])
        offsets = {slot: write(field) for slot, field in value.items() if not isinstance(field, int)}
        builder.StartObject(max(value, default=-1) + 1)
        for slot, field in value.items():
            if slot in offsets:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            else:
                builder.PrependUint8Slot(slot, field, 0)
        return int(builder.EndObject())

    builder.Finish(write(root), file_identifier=_IDENTIFIER)
    return bytes(builder.Output())
