"""The daemon's settings for commands that only try engines, and so go on past a setting that is wrong."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edged.errors import SettingsError
from edged.settings.daemon import Settings, from_variable, load_settings, read_config
from edged.settings.plain import build

_USED = "engines engine_options cores memory max_message max_pixels trial_seconds reference_seconds".split()


def usable_settings(config: Path | None, check_engines: Callable[[Iterable[str]], None]) -> Settings:
    """Each setting that bears on engines and is right; the default for each that is wrong.

    A file that cannot be read at all is an error, or its engine options would be lost unseen.
    """
    table = read_config(config) if config else {}
    given = [(key, table[key]) for key in _USED if key in table]
    for key in _USED:
        if text := os.environ.get(f"EDGED_{key.upper()}"):
            given.append((key, from_variable(key, text)))
    settings = Settings()
    for key, value in given:
        with suppress(SettingsError):
            alone = build(Settings, {key: value})
            check_engines(alone.engines)
            settings = replace(settings, **{key: getattr(alone, key)})
    return settings


def mistake(config: Path | None, check: Callable[[Settings], object]) -> str:
    """What the daemon would say against these settings, if anything."""
    try:
        check(load_settings({}, config))
    except SettingsError as error:
        return str(error)
    return ""
