"""Reads label files, and lines them up with a model's classes."""

import re

from edged.errors import ModelError

Labels = tuple[str, ...]

MAX_LABELS = 1_000_000

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,]\s*|\s+)(\S.*)")
_SYNSET = re.compile(r"^n\d{8}[\s:,]+")
_BACKGROUND = ("", "background", "dummy", "unlabeled")
_UNUSED = "???"
_IMAGENET_CLASSES = 1000


def parse_labels(text: str) -> Labels:
    """One label on each line, in order or after its index. Unused classes have the label ""."""
    lines = [line.strip() for line in text.rstrip().splitlines()]
    by_index = _by_index([line for line in lines if line]) or dict(enumerate(lines))
    count = max(by_index, default=-1) + 1
    if count > MAX_LABELS:
        raise ModelError(f"there are {count:,} labels; the limit is {MAX_LABELS:,}")
    labels = (_SYNSET.sub("", by_index.get(index, "")) for index in range(count))
    return tuple("" if label == _UNUSED else label for label in labels)


def _by_index(lines: list[str]) -> dict[int, str] | None:
    """The labels by their numbers, unless those are part of the names, as in "10 euro", "20 euro"."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    labels = {int(match[1]): match[2] for match in matches}
    is_index = len(labels) == len(lines) > 0 and min(labels) <= 1 and max(labels) < 2 * len(labels)
    names = [name for name in labels.values() if name != _UNUSED]
    is_unit = 2 * len(set(names)) <= len(names)  # "1 star", "2 stars", "3 stars", "4 stars"
    return labels if is_index and not is_unit else None


def label_of(labels: Labels, index: int) -> str:
    return labels[index] if 0 <= index < len(labels) else ""


def align(labels: Labels, classes: int) -> Labels:
    """One label for each class. Only a background class may explain a difference in number."""
    if len(labels) == classes or not labels:
        return labels
    starts_with_background = labels[0].strip("_").lower() in _BACKGROUND
    if len(labels) == classes + 1 and starts_with_background:
        return labels[1:]
    if len(labels) == classes - 1 == _IMAGENET_CLASSES and not starts_with_background:
        return ("background", *labels)
    raise ModelError(f"it has {classes:,} classes but {len(labels):,} labels; give one label for each class")
