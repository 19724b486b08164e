"""Builds a typed dataclass from plain data (TOML, JSON, variables), or says which key is wrong and why."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from edged.errors import SettingsError
from edged.text import listed, quoted

T = TypeVar("T")

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True} | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_WANTED = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"line {line} is not UTF-8 text; save the file as UTF-8") from error


def parse_toml(text: str) -> dict[str, Any]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise SettingsError(f"{quoted(line.strip())} is not TOML: {error}. {_advice(line)}") from error


def _advice(line: str) -> str:
    if odd := re.search(r"[\xa0\u2000-\u200b\u202f\u3000\ufeff]", line):
        return f"Column {odd.start() + 1} holds a {unicodedata.name(odd[0]).lower()}; type a plain space"
    if "\\" in line:
        return "Write a path with / between its folders"
    return "Write key = value, with text in straight quotes"


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a word that is not among the choices."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {close[0]!r}?" if close else f"expected one of {listed(choices)}"


def build(kind: type[T], table: Any, where: str = "") -> T:
    if not isinstance(table, Mapping):
        raise SettingsError(f"{where.rstrip('.')} is {table!r}; expected a table")
    hints = get_type_hints(kind)
    for key in table.keys() - hints.keys():
        raise SettingsError(f"unknown key {quoted(where + key)}; {nearest(key, hints)}")
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name not in table and field.default is MISSING and field.default_factory is MISSING:
            raise SettingsError(f"{where}{field.name} is missing")
    return kind(**{key: _convert(hints[key], value, where + key) for key, value in table.items()})


def _convert(kind: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is None:
            return None
        choices = [choice for choice in arguments if choice is not NoneType]
        fitting = [choice for choice in choices if is_dataclass(choice) == isinstance(value, Mapping)]
        return _convert((fitting or choices)[0], value, key)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(arguments[0], item, key) for item in items)
    if origin is Literal:
        word = str(value).strip().lower()
        if word not in arguments:
            raise SettingsError(f"{key} is {quoted(str(value))}; {nearest(word, arguments)}")
        return word
    if origin is dict and isinstance(value, Mapping):
        return {name: _convert(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    if kind is object:
        return value
    if is_dataclass(kind) and not hasattr(kind, "parse"):
        return build(kind, value, f"{key}.")  # type: ignore[arg-type]
    return _scalar(kind, value, key)


def _scalar(kind: Any, value: Any, key: str) -> Any:
    """Variables are always text, and people quote numbers, so text that spells the right type passes."""
    if type(value) is kind:
        return value
    try:
        if hasattr(kind, "parse"):
            return kind.parse(str(value))
        if kind is bool:
            return _TRUTHS[str(value).lower()]
        if kind in (int, float) or (kind is str and type(value) is int):
            return kind(str(value))
    except (KeyError, ValueError, OverflowError):
        pass
    wanted = getattr(kind, "WANTED", None) or _WANTED.get(kind, "a table")
    raise SettingsError(f"{key} is {quoted(str(value))}; expected {wanted}")


def require_positive(settings: object, *keys: str) -> None:
    for key in keys:
        value = getattr(settings, key)
        if value is not None and not 0 < value < float("inf"):
            raise SettingsError(f"{key} is {value}; expected a number above 0")
