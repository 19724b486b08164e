"""Prints results as Markdown, ready for docs/performance.md."""

import os
import platform
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from benchmarks.harness import BenchmarkError
from edged.board.cpu import this_cpu

Cells = Sequence[object]


def figure(value: float | None) -> str:
    """With about three digits."""
    return "" if value is None else f"{value:z,.{(abs(value) < 100) + (abs(value) < 10)}f}"


def table(header: Cells, rows: Iterable[Cells]) -> Iterator[str]:
    def line(cells: Cells) -> str:
        return f"| {' | '.join(' '.join(str(cell).split()).replace('|', '&#124;') for cell in cells)} |"

    yield line(header)
    yield line(["---", *["---:"] * (len(header) - 1)])
    yield from (line([*row, *[""] * (len(header) - len(row))]) for row in rows)


def bullets(notes: Iterable[str]) -> str:
    lines = (f"- {' '.join(note.split())}" for note in notes)
    return "\n".join(
        textwrap.fill(line, 120, subsequent_indent="  ", break_on_hyphens=False) for line in lines
    )


def machine() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    virtual = "virtual " * ("hypervisor" in facts.get("flags", ""))
    return (
        f"{len(os.sched_getaffinity(0))} {virtual}cores of {facts.get('model name', platform.machine())} "
        f"({this_cpu()}), with Python {platform.python_version()}."
    )


def show(header: Cells, rows: Iterable[Cells]) -> None:
    """Prints each row as it comes, so that a long run shows its progress."""
    for line in table(header, rows):
        click.echo(line)
    click.echo()


def conclude(*notes: str, misses: Sequence[str] = ()) -> None:
    """Ends a report with its notes and the machine, and fails if a goal was missed."""
    click.echo(bullets([*notes, machine()]))
    if misses:
        raise BenchmarkError("\n".join(["these goals were missed:", *misses]))


def progress(text: str) -> None:
    click.echo(text, err=True)
