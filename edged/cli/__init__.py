"""The `edged` command. Each subcommand is one file, imported only when it runs."""

import atexit
import gc
import pkgutil
from typing import Any

import click

from edged import __version__
from edged.errors import EdgedError
from edged.text import printable

_COMMANDS = (
    "serve",
    "classify",
    "detect",
    "segment",
    "pose",
    "embed",
    "predict",
    "models",
    "pull",
    "convert",
    "bench",
    "doctor",
    "credentials",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        # Looking for garbage among modules, as they load and at the exit, takes a sixth of a short command.
        atexit.register(gc.freeze)
        gc.disable()
        try:
            command: click.Command = pkgutil.resolve_name(f"edged.cli.{cmd_name}:{cmd_name}")
        finally:
            gc.enable()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnicodeEncodeError as error:
            raise click.UsageError(f"{printable(error.object)} is not UTF-8 text") from error
        except EdgedError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Serve TFLite and ONNX models on small Linux boards."""
