"""Sums up the rounds as medians and ratios of medians, each with its spread, and lays them out."""

import json
import math
import os
import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.cells import DEADLINE, IN_FLIGHT, Plan, Row, Turn
from benchmarks.contract import FORMS, MAX_REQUESTS, WORKERS

FLOOR = "floor"


@dataclass(frozen=True)
class Spread:
    middle: float
    least: float
    most: float

    def text(self, decimals: int, separator: str) -> str:
        middle, least, most = (f"{each:.{decimals}f}" for each in (self.middle, self.least, self.most))
        return middle if least == most else f"{middle}{separator}({least}-{most})"


@dataclass(frozen=True)
class Lead:
    """How many times better edged is than the best peer of one form. Below 1, edged loses."""

    peer: str
    times: Spread  # the ratio of the medians, and the least and most that one round gave


@dataclass(frozen=True)
class Line:
    row: Row
    rounds: Mapping[str, Sequence[float]]  # by server
    figures: Mapping[str, Spread]  # by server
    leads: Mapping[str, Lead]  # by form


@dataclass(frozen=True)
class Results:
    method: Sequence[str]
    columns: Sequence[str]
    lines: Sequence[Line]
    overload_outcomes: Mapping[str, Mapping[str, int]]  # by server, over all rounds


def summarise(plan: Plan, turns: Mapping[str, Sequence[Turn]]) -> Results:
    rounds: dict[Row, dict[str, list[float]]] = {}
    outcomes: dict[str, Counter[str]] = {}
    for name in turns:
        for turn in turns[name]:
            for row, figure in turn.figures.items():
                rounds.setdefault(row, {}).setdefault(name, []).append(figure)
            if turn.overload_outcomes:
                outcomes.setdefault(name, Counter()).update(turn.overload_outcomes)
    return Results(
        _method(plan, max(map(len, turns.values()))),
        list(turns),
        [_line(row, by_server) for row, by_server in rounds.items()],
        {name: dict(+counts) for name, counts in outcomes.items()},
    )


def _line(row: Row, rounds: Mapping[str, Sequence[float]]) -> Line:
    figures = {name: Spread(median(each), min(each), max(each)) for name, each in rounds.items()}

    def times(ours: float, theirs: float) -> float:
        above, below = (ours, theirs) if row.more_is_better else (theirs, ours)
        return above / below if below else math.inf

    leads = {}
    for form in FORMS:
        peers = [name for name in rounds if name.endswith(f"-{form}")]
        if peers and row.compared and "edged" in rounds:
            best = (max if row.more_is_better else min)(peers, key=lambda name: figures[name].middle)
            ratios = list(map(times, rounds["edged"], rounds[best]))
            if math.inf not in ratios:  # there is no ratio to a peer that answered nothing
                middle = times(figures["edged"].middle, figures[best].middle)
                leads[form] = Lead(best, Spread(middle, min(ratios), max(ratios)))
    return Line(row, rounds, figures, leads)


def _method(plan: Plan, rounds: int) -> list[str]:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in cpuinfo if line.startswith("model name"))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("ai-edge-litert", "pillow", "grpcio"))
    changed = ", ".join(sorted(name for name in os.environ if name.startswith("EDGED_")))
    return [
        f"{plan.model.stem} on {len(os.sched_getaffinity(0))} cores of {next(names, platform.machine())}, "
        f"shared with the client; Python {platform.python_version()}, {libraries}.",
        f"Medians (least-most) of {rounds} alternating round(s), {plan.seconds:g} s a run, with {IN_FLIGHT} "
        f"in flight for requests/s and {DEADLINE * 1000:.0f} ms deadlines at twice each server's capacity.",
        f"edged has its default settings{f', apart from {changed}' if changed else ''}. Peers have {WORKERS} "
        f"single-thread workers; tuned ones decode at reduced size and hold at most {MAX_REQUESTS} requests.",
        "A lead is how many times better edged is than the best such peer. "
        "The floor is the tuned decode and LiteRT's invoke, with no server.",
    ]


def _grid(results: Results, separator: str) -> Iterator[list[str]]:
    forms = [form for form in FORMS if any(form in line.leads for line in results.lines)]
    yield ["", *results.columns, *(f"Lead over {form}" for form in forms)]
    for line in results.lines:
        figures = [line.figures.get(name) for name in results.columns]
        leads = [line.leads.get(form) for form in forms]
        yield [
            line.row.title,
            *(figure.text(line.row.decimals, separator) if figure else "" for figure in figures),
            *(lead.times.text(2, separator) if lead else "" for lead in leads),
        ]


def _notes(results: Results) -> Iterator[str]:
    yield from results.method
    for name, outcomes in results.overload_outcomes.items():
        yield f"{name} at twice capacity: {', '.join(f'{count} {key}' for key, count in outcomes.items())}."


def print_table(results: Results) -> None:
    header, *lines = _grid(results, "\n")
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[1:]:
        column.justify, column.no_wrap = "right", True
    for line in lines:
        table.add_row(*line)
    console = Console(markup=False, highlight=False)
    console.width = max(console.width, 30 + 17 * len(header[1:]))  # rather wrap than drop digits
    console.print(table, *_notes(results), sep="\n")


def as_markdown(results: Results) -> str:
    header, *lines = _grid(results, " ")
    rule = ["---", *["---:"] * len(header[1:])]
    table = [
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in (header, rule, *lines)
    ]
    return "\n".join([*table, "", *(f"- {note}" for note in _notes(results))])


def as_json(results: Results) -> str:
    return json.dumps(asdict(results), indent=2, ensure_ascii=False)
