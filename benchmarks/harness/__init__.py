"""What every benchmark uses: one way to start a daemon, to load it, to time things in turns and to report."""

from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
MODELS, IMAGES = SHARED / "models", SHARED / "images"
MIB = 1 << 20

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
PLACE = click.Path(exists=True, resolve_path=True, path_type=Path)  # a file or a folder


class BenchmarkError(click.ClickException):
    """Something could not be set up or measured, answered wrongly, or missed its goal."""
