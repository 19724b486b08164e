"""Reads label files, and lines them up with a model's classes."""

import re
import unicodedata

from edged.errors import ModelError
from edged.vision.label_tables import read_table

Labels = tuple[str, ...]

MAX_LABELS = 200_000

_NUMBER_FIRST = re.compile(r'"?(?P<index>\d{1,9})"?(?:\s*[:,;=]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>\S.*)')
_NUMBER_LAST = re.compile(r"(?P<name>.+)[:,;=\t] ?(?P<index>\d{1,9})")
_HEADING = re.compile(r"(?i)(?:(?:id|index|class(?:es)?|labels?|names?|category)[\W_]*){1,6}")
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")
_SYNSET = re.compile(r"^n\d{8}[\s:,]+")
_INVISIBLE = {0xA0: " ", 0: None, 0x200B: None, 0xFEFF: None}  # as pasting and joining files leave them
_BACKGROUND = ("", "background", "dummy", "unlabeled")
_UNUSED = "???"
_IMAGENET_CLASSES = 1000


def parse_labels(text: str) -> Labels:
    """One label on each line, in order or after its index; or a table. Unused classes have the label ""."""
    text = text.translate(_INVISIBLE).replace("\r\n", "\n").replace("\r", "\n").rstrip()
    _check_count(text.count("\n") + 1)
    by_index = read_table(text)
    if by_index is None:
        lines = [line.strip() for line in text.split("\n") if text and not line.startswith("# ")]
        by_index = _by_index([line for line in lines if line]) or dict(enumerate(lines))
    count = max(by_index, default=-1) + 1
    _check_count(count)
    return tuple(_name(by_index.get(index, "")) for index in range(count))


def _check_count(count: int) -> None:
    if count > MAX_LABELS:
        raise ModelError(f"there are {count:,} labels; the limit is {MAX_LABELS:,}")


def _name(text: str) -> str:
    if (quoted := _QUOTED.fullmatch(text)) and quoted[1] not in quoted[2].replace('""', ""):
        text = quoted[2].replace('""', '"')
    return "" if text == _UNUSED else unicodedata.normalize("NFC", _SYNSET.sub("", text))


def _by_index(lines: list[str]) -> dict[int, str] | None:
    """The labels by their numbers, unless those are part of the names, as in "10 euro", "20 euro"."""
    if lines and _HEADING.fullmatch(lines[0].lstrip('",')):
        lines = lines[1:]
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        labels = {
            int(match["index"]): match["name"].strip() for line in lines if (match := form.fullmatch(line))
        }
        is_index = len(labels) == len(lines) > 0 and min(labels) <= 1 and max(labels) < 2 * len(labels)
        names = [name for name in labels.values() if name != _UNUSED]
        is_unit = 2 * len({name.removesuffix("s") for name in names}) <= len(names)  # "1 star", "2 stars"
        if is_index and not is_unit:
            return labels
    return None


def label_of(labels: Labels, index: int) -> str:
    return labels[index] if 0 <= index < len(labels) else ""


def align(labels: Labels, classes: int) -> Labels:
    """One label for each class. Only a background class or lines with no name may explain a difference."""
    if len(labels) == classes or not labels:
        return labels
    starts_with_background = labels[0].strip("_").lower() in _BACKGROUND
    if len(labels) == classes + 1 and (starts_with_background or _HEADING.fullmatch(labels[0])):
        return labels[1:]
    if len(labels) == classes - 1 == _IMAGENET_CLASSES and not starts_with_background:
        return ("background", *labels)
    # As with COCO's 80 names among 90 numbers, for a model that was trained on just those.
    if len(named := tuple(filter(None, labels))) == classes and not (starts_with_background and labels[0]):
        return named
    raise ModelError(
        f"it has {classes:,} classes but {len(labels):,} labels; give one line for each class, "
        f"with {_UNUSED} for any that is not used"
    )
