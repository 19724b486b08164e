"""Times every task through every interface that serves it, on each engine, and checks the answers.

A cell is the median elapsed milliseconds of a request with one in flight, and the CPU milliseconds that it
costs all of the daemon's processes. Its floor is the same work in one process with no server.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import click

from benchmarks.harness.report import Cells, conclude, figure, progress, show
from benchmarks.matrix.cases import CASES, ENGINES
from benchmarks.matrix.interfaces import INTERFACES
from benchmarks.matrix.timing import FLOOR, ROUNDS, STARTS, Cost, Line, measure

_WAYS = [*INTERFACES, *STARTS]
_WORST = 10


def _show(heading: str, lines: Sequence[Line], ways: Sequence[str]) -> None:
    def cell(cost: Cost | None) -> str:
        return f"{figure(cost.elapsed)} / {figure(cost.cpu)}" if cost else ""

    if lines := [line for line in lines if line.costs.keys() & ways]:
        ways = [way for way in (FLOOR, *ways) if any(way in line.costs for line in lines)]
        show([heading, *ways], ([line.name, *(cell(line.costs.get(way)) for way in ways)] for line in lines))


def _worst_gaps(lines: Sequence[Line]) -> Iterator[Cells]:
    """Each case once. A gap that even its best interface has lies behind the interfaces."""
    gaps = []
    for line in lines:
        floor = line.costs[FLOOR].cpu
        if own := sorted(
            (line.costs[way].cpu - floor, way) for way in line.costs.keys() & INTERFACES.keys() - {"cli"}
        ):
            gaps.append((own[-1], own[0], floor, line.name))
    for (most, worst), (least, best), floor, name in sorted(gaps, reverse=True)[:_WORST]:
        yield [name, figure(floor), worst, figure(most), best, figure(least)]


@click.command(help=__doc__)
@click.option("--case", "words", metavar="TEXT", multiple=True, help="Only cases with this in their names.")
@click.option("--engine", "engines", type=click.Choice(ENGINES), multiple=True, default=ENGINES)
@click.option("--through", "ways", type=click.Choice(_WAYS), multiple=True, default=_WAYS)
@click.option("--seconds", default=0.36, help="For each cell, in three turns.")
def main(words: Sequence[str], engines: Sequence[str], ways: Sequence[str], seconds: float) -> None:
    chosen = [case for case in CASES if not words or any(word in case.name for word in words)]
    if not any(engine in case.engines for engine in engines for case in chosen):
        raise click.UsageError(f"nothing matches; the cases are {'; '.join(case.name for case in CASES)}")
    for engine in engines:
        lines: list[Line] = []
        own = (case for case in chosen if engine in case.engines)
        for (model, *_), group in groupby(own, lambda case: (case.model, case.then, case.copies)):
            progress(f"{model} on {engine}")
            lines += measure(list(group), engine, ways, seconds)
        _show(f"Elapsed / CPU ms on `{engine}`", lines, list(INTERFACES))
        _show(f"To the first answer on `{engine}`", lines, STARTS)
        if gaps := list(_worst_gaps(lines)):
            show(
                [
                    f"The worst gaps on `{engine}`, CPU-ms",
                    "Floor",
                    "Worst way",
                    "Above it",
                    "Best way",
                    "Above it",
                ],
                gaps,
            )
    conclude(
        f"""Each cell has {ROUNDS} turns of {seconds / ROUNDS:.2g} s, in alternation with its floor. Models
        run on one thread. A photo has 500 × 375 pixels.""",
        """The floor of classify and predict is edged's decode and engine. That of the other tasks is the
        worker's own code, which also reads the outputs. A start's is a new process that answers once.""",
        """`oip` is the Open Inference Protocol over gRPC, and `rest` over /v2, with binary data unless
        marked. The elapsed times of `client` and `cli` include their own work, and `cli` its start.""",
    )
