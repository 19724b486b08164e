"""Label files that training tools write: JSON, a printed Python list or dict, and TensorFlow's label maps."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from edged.errors import ModelError

# Parsing takes tens of times the text's size, and hundreds for Python's syntax.
_MAX_JSON, _MAX_PYTHON = 2 << 20, 128 << 10
_ITEM = re.compile(r"\bitem\s*:?\s*\{([^{}]*)")
_FIELD = re.compile(r"""\b(id|name|display_name)\s*:\s*(?:(\d+)|"([^"\n]*)"|'([^'\n]*)')""")


def read_table(text: str) -> dict[int, str] | None:
    """The labels by index, or None if the text is in none of these forms."""
    text = text.strip()
    if len(text) > _MAX_JSON:
        return None
    if text[:1] + text[-1:] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval) if len(text) <= _MAX_PYTHON else (json.loads,):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _numbered(parse(text))
    items = (
        {key: "".join(value) for key, *value in _FIELD.findall(item[1])} for item in _ITEM.finditer(text)
    )
    pairs = [(item.get("id"), item.get("display_name") or item.get("name")) for item in items]
    return _checked(pairs) if pairs else None


def _numbered(table: object) -> dict[int, str]:
    if isinstance(table, list):
        return _checked(list(enumerate(table)))
    if not isinstance(table, dict):
        return _checked([(None, table)])
    if "id2label" in table:  # Hugging Face's config.json
        return _numbered(table["id2label"])
    if all(type(value) is int for value in table.values()):  # Keras's class_indices
        return _checked([(index, name) for name, index in table.items()])
    # Keras's imagenet_class_index.json has a synset before each name.
    return _checked([(key, v[-1] if isinstance(v, list) and v else v) for key, v in table.items()])


def _checked(pairs: Sequence[tuple[object, object]]) -> dict[int, str]:
    labels: dict[int, str] = {}
    for number, (index, name) in enumerate(pairs, 1):
        if not re.fullmatch(r"[0-9]{1,9}", str(index)) or type(name) not in (str, int):
            raise ModelError(
                f"entry {number} of the labels is not an index with a name; write one on each line"
            )
        if labels.setdefault(int(str(index)), str(name)) != str(name):
            raise ModelError(f"the labels give class {index} two names; keep one")
    return labels
