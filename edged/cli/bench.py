"""`edged bench`: times a model on each engine, and checks each one's answer."""

from __future__ import annotations

import asyncio
import math
import sys
from typing import TYPE_CHECKING, Any

import click

from edged.cli.common import json_option, print_json, print_table, pull_if_needed

if TYPE_CHECKING:
    from edged.serving.sweep import Cell
    from edged.settings.daemon import Settings

_COLUMNS = {
    "Engine": "{title}",
    "Threads": "{threads}",
    "Batch": "{batch}",
    "Load ms": "{load_ms:.0f}",
    "First ms": "{first_run_ms:.1f}",
    "p50 ms": "{p50_ms:.2f}",
    "p99 ms": "{p99_ms:.2f}",
    "Images/s": "{images_per_second:,.1f}",
    "MiB": "{memory_mib:.0f}",
    "Error": "{error:.1e}",
    "Result": "{result}",
}
_COUNT = click.IntRange(1, 4096)


@click.command()
@click.argument("model")
@click.option("--engine", "engines", metavar="NAME", multiple=True, help="Only this engine; may be repeated.")
@click.option(
    "--threads", metavar="N", multiple=True, type=_COUNT, help="May be repeated.  [default: 1, and all cores]"
)
@click.option(
    "--batch", "batches", metavar="N", multiple=True, type=_COUNT, help="May be repeated.  [default: 1]"
)
@click.option(
    "--seconds",
    metavar="S",
    default=1.0,
    type=click.FloatRange(0, 86_400, min_open=True),
    help="For each line.  [default: 1]",
)
@click.option("--examples", metavar="N", type=click.IntRange(1), help="Run this many for each line, instead.")
@json_option
def bench(
    model: str,
    engines: tuple[str, ...],
    threads: tuple[int, ...],
    batches: tuple[int, ...],
    seconds: float,
    examples: int | None,
    as_json: bool,
) -> None:
    """Time a model on each engine, and check the answers against the reference.

    MODEL is a .tflite file, a model's folder or a zoo name. The exit status is 1 if any line says FAIL.
    """
    from edged.engines.registry import check_names
    from edged.serving.sweep import FAIL
    from edged.settings.daemon import load_settings

    settings = load_settings({"engines": engines, "trial_seconds": 10**9 if examples else 600 + seconds})
    check_names(settings.engines)
    pull_if_needed([model])
    timing = (math.inf, examples) if examples else (seconds, sys.maxsize)
    cells = asyncio.run(_measure(model, settings, threads, batches or (1,), *timing))
    lines = list(map(_line, cells))
    if as_json:
        print_json(lines)
    else:
        _print(cells, lines)
    raise SystemExit(any(cell.result == FAIL for cell in cells) or not any(cell.outcome for cell in cells))


async def _measure(
    model: str,
    settings: Settings,
    threads: tuple[int, ...],
    batches: tuple[int, ...],
    seconds: float,
    examples: int,
) -> list[Cell]:
    from rich.console import Console

    from edged.board.resources import cores
    from edged.serving.examiner import Examiner
    from edged.serving.reading import read_files
    from edged.serving.sources import one_model
    from edged.serving.sweep import sweep

    examiner = Examiner(settings, settings.cores or cores())
    reading = await read_files(one_model(model), examiner)
    cells = []
    with reading.snapshot.file, Console(stderr=True).status("Measuring", refresh_per_second=2) as status:
        async for cell in sweep(
            reading, examiner, threads or sorted({1, examiner.cores}), batches, seconds, examples
        ):
            cells.append(cell)
            status.update(f"Measuring: {len(cells)} done")
    return cells


def _line(cell: Cell) -> dict[str, Any]:
    where, outcome = cell.placement, cell.outcome
    line = {
        "engine": where.engine,
        "device": where.device,
        "rewrite": where.rewrite,
        "threads": where.threads,
    }
    line |= {"batch": cell.rows, "result": cell.result, "note": cell.note}
    if outcome is None:
        return line
    return line | {
        "load_ms": 1000 * outcome.load_seconds,
        "first_run_ms": 1000 * outcome.first_run_seconds,
        "p50_ms": 1000 * outcome.timing.p50,
        "p99_ms": 1000 * outcome.timing.p99,
        "images_per_second": cell.rows / outcome.timing.mean,
        "memory_mib": outcome.stack.memory / 2**20,
        "error": outcome.error if outcome.error != math.inf else None,
    }


def _print(cells: list[Cell], lines: list[dict[str, Any]]) -> None:
    from edged.text import printable

    def text(pattern: str, values: dict[str, Any]) -> str:
        try:
            return pattern.format_map(values)
        except (KeyError, TypeError):  # not measured
            return ""

    titled = (line | {"title": cell.placement.title} for cell, line in zip(cells, lines, strict=True))
    print_table(list(_COLUMNS), ([text(pattern, line) for pattern in _COLUMNS.values()] for line in titled))
    for note in dict.fromkeys(f"{cell.placement.title}: {cell.note}" for cell in cells if cell.note):
        click.echo(printable(note))
