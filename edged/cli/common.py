"""What the commands share: options, and output for people and for scripts."""

import json
from collections.abc import Iterable, Sequence

import click

from edged.text import printable

server_option = click.option(
    "--server", metavar="HOST:PORT", help="The daemon.  [default: $EDGED_SERVER or 127.0.0.1:50051]"
)
model_option = click.option(
    "--model", metavar="NAME", default="", help="Needed where the daemon serves several."
)
timeout_option = click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 1_000_000, min_open=True),
    help="The deadline of each request.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are text, never markup, whatever a label or a file name holds."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 10_000  # a pipe gets whole lines
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def complain(text: str) -> None:
    click.echo(printable(text), err=True)
