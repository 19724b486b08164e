"""Times every feature through every interface and on every engine: `python -m benchmarks.matrix`.

A cell is the median elapsed milliseconds of a request with one in flight, and the CPU milliseconds that it
costs all of the daemon's processes. Its floor is the same decode and engine in one process with no server.
"""

from collections.abc import Sequence
from itertools import groupby

import click

from benchmarks.contract import BenchmarkError
from benchmarks.matrix.cases import CASES, ENGINES
from benchmarks.matrix.interfaces import INTERFACES
from benchmarks.matrix.timing import FLOOR, STARTS, Cost, Line, measure
from edged.cli.common import print_table

_WORST = 8


def _figure(milliseconds: float) -> str:
    return f"{milliseconds:,.{(milliseconds < 100) + (milliseconds < 10)}f}"


def _cell(cost: Cost | None) -> str:
    return f"{_figure(cost.elapsed)} / {_figure(cost.cpu)}" if cost else ""


def _print(heading: str, lines: Sequence[Line], ways: Sequence[str], as_markdown: bool) -> None:
    ways = [way for way in ways if any(way in line.costs for line in lines)]
    if not ways:
        return
    columns = [heading, "Engine", FLOOR, *ways]
    rows = [
        [line.name, line.engine, *(_cell(line.costs.get(way)) for way in columns[2:])]
        for line in lines
        if line.costs.keys() & ways
    ]
    if as_markdown:
        for row in (columns, ["---"] * 2 + ["---:"] * (len(columns) - 2), *rows):
            click.echo(f"| {' | '.join(row)} |")
    else:
        print_table(columns, rows)
    click.echo()


def _print_worst(lines: Sequence[Line]) -> None:
    cells = [(line, way) for line in lines for way in line.costs if way in INTERFACES and way != "cli"]
    gaps = [(line.costs[way].cpu - line.costs[FLOOR].cpu, line.name, line.engine, way) for line, way in cells]
    for gap, name, engine, way in sorted(gaps, reverse=True)[:_WORST]:
        click.echo(f"{_figure(gap)} CPU-ms above the floor: {name}, on {engine}, through {way}")


@click.command(help=__doc__)
@click.option("--case", "words", metavar="TEXT", multiple=True, help="Only cases with this in their names.")
@click.option("--engine", "engines", type=click.Choice(ENGINES), multiple=True, default=ENGINES)
@click.option(
    "--through",
    "ways",
    type=click.Choice([*INTERFACES, *STARTS]),
    multiple=True,
    default=[*INTERFACES, *STARTS],
)
@click.option("--seconds", default=0.45, show_default=True, help="For each cell, in three turns.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print tables for docs/performance.md.")
def main(
    words: Sequence[str], engines: Sequence[str], ways: Sequence[str], seconds: float, as_markdown: bool
) -> None:
    chosen = [case for case in CASES if not words or any(word in case.name for word in words)]
    if not (runs := [(engine, case) for engine in engines for case in chosen if engine in case.engines]):
        raise click.UsageError(f"nothing matches; the cases are {'; '.join(case.name for case in CASES)}")
    lines: list[Line] = []
    for (engine, model, _), group in groupby(runs, lambda run: (run[0], run[1].model, run[1].copies)):
        click.echo(f"{model} on {engine}", err=True)
        try:
            lines += measure([case for _, case in group], engine, ways, seconds)
        except BenchmarkError as error:
            raise click.ClickException(str(error)) from error
    _print("Elapsed / CPU ms", lines, list(INTERFACES), as_markdown)
    _print("To the first answer", lines, STARTS, as_markdown)
    _print_worst(lines)


if __name__ == "__main__":
    main()
