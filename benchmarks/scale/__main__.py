"""Holds costs to the size of the work, and models to their share: `python -m benchmarks.scale`.

It fails if ten times the work costs over eleven times as much, or if beside a flooded model, another fails a
request or takes over half a second for one.
"""

import asyncio
import tempfile
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import click

from benchmarks.folders import serving_folder
from benchmarks.pool import Daemon
from benchmarks.scale import fairness, growth
from benchmarks.scale.loads import LARGE, TINY, add_model

_PARTS = ("models", "connections", "images", "fairness")
_MOST_GROWTH = 11  # work with no fixed part costs ten times as much, give or take the noise
_CONNECTIONS = (10, 100, 1000)


def _grows_in_step(what: str, costs: Mapping[int, growth.Costs]) -> list[bool]:
    click.echo(f"\n{what:40}" + "".join(f"{size:9,}" for size in costs) + "   times the one before")
    met = []
    for name in next(iter(costs.values())):
        values = [each[name] for each in costs.values()]
        steps = [after / before for before, after in pairwise(values)]
        met.append(max(steps) <= _MOST_GROWTH)
        cells = "".join(f"{value:9.1f}" for value in values) + "".join(f"{step:7.1f}" for step in steps)
        click.echo(f"  {name:38}{cells}{'' if met[-1] else '  misses'}")
    return met


def _is_fair(daemon: Daemon, seconds: float) -> list[bool]:
    click.echo(
        "\nThe other model's latency with 1 in flight, "
        f"and share of its usual rate with {fairness.IN_FLIGHT}\n"
        f"{'A flood of':38}{'deadlines':>10}{'p50, ms':>9}{'p99, ms':>9}{'share':>7}{'failed':>8}"
    )
    met = []
    for each in fairness.outcomes(daemon, seconds):
        failed = sum(report.calls - report.answers for report in (each.alone, each.crowded))
        met.append(not failed and each.alone.p99 <= fairness.DEADLINE and each.of_flood.answers > 0)
        click.echo(
            f"  {each.flood:18}{each.flooded:18}{'yes' if each.has_deadlines else 'no':>10}"
            f"{1000 * each.alone.p50:9.0f}{1000 * each.alone.p99:9.0f}"
            f"{each.crowded.answers_per_second / each.capacity:7.0%}{failed:8}{'' if met[-1] else '  misses'}"
        )
    return met


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(_PARTS), multiple=True)
@click.option("--seconds", default=0.5, show_default=True, help="Of each measurement under a flood.")
def main(only: Sequence[str], seconds: float) -> None:
    parts, met = only or _PARTS, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "both")
        for model in (TINY, LARGE):
            add_model(folder, model, model)
        with serving_folder(folder, max_connections=max(_CONNECTIONS) + 10) as daemon:
            daemon.settle()
            if "images" in parts:
                costs = {count: asyncio.run(growth.images(daemon, count)) for count in (1, 10, 100)}
                met += _grows_in_step("Pictures in a request", costs)
            if "connections" in parts:
                costs = {count: asyncio.run(growth.connections(daemon, count)) for count in _CONNECTIONS}
                met += _grows_in_step("Connections", costs)
            if "fairness" in parts:
                met += _is_fair(daemon, seconds)
        if "models" in parts:
            met += _grows_in_step("Models", growth.models(Path(scratch), (1, 10, 100)))
    if not all(met):
        raise click.ClickException(f"{met.count(False)} of {len(met)} lines miss their goal")


if __name__ == "__main__":
    main()
