"""Measure edged beside other servers, on loopback. A wrong answer from any of them ends the run."""

import asyncio
import gc
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.harness import FILE, PLACE, ROOT
from benchmarks.harness.report import machine, progress
from benchmarks.harness.turns import in_turns
from benchmarks.serving import detection, tables
from benchmarks.serving.cells import (
    COLLAPSE_SECONDS,
    CROWD,
    CROWD_SECONDS,
    DEADLINE,
    IN_FLIGHT,
    RAMP,
    Figures,
    take_turn,
)
from benchmarks.serving.contract import MAX_REQUESTS, WORKERS
from benchmarks.serving.plans import CELLS, MODEL, Plan, make_plans
from benchmarks.serving.results import FLOOR, Line, Row, Run, cpu_row, from_json, to_json
from benchmarks.serving.servers import SERVERS
from benchmarks.serving.workloads import floors
from edged.cli.loadgen import FIRST_BACKOFF, LONGEST_BACKOFF

_PAGE = ROOT / "docs" / "performance.md"
_FLOOR_SECONDS = 0.3


@click.command(help=__doc__)
@click.option("--required", is_flag=True, help="Only the four required figures against the plain server.")
@click.option(
    "--model",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    default=MODEL,
    help="A classifier, with `labels` and `normalize` in a TOML file beside it unless it takes raw pixels.",
)
@click.option(
    "--image",
    "images",
    type=PLACE,
    multiple=True,
    help="A picture or a folder of them, in place of the frames and photos. Repeat it for more rows; "
    "latency and overload use the first.",
)
@click.option(
    "--servers",
    default=",".join(dict.fromkeys(server.product for server in SERVERS)),
    help="A peer's name means both its forms; plain-tuned is one of them.",
)
@click.option(
    "--cells",
    help=f"Some of {','.join(CELLS)}. `others` is throughput on other pictures and models, which --model and "
    "--image leave out. `detect` has peers of its own.  [default: all but detect]",
)
@click.option("--detectors", default=",".join(detection.TITLES), help="The models of the cell `detect`.")
@click.option("--rounds", type=click.IntRange(1, 100), default=3, help="Turns that each server gets.")
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=3.0, help="The length of each turn.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Keep every figure as JSON.")
@click.option("--load", type=FILE, help="Show a saved run, and measure nothing.")
@click.option("--write-docs", is_flag=True, help="Write the tables and the chart of docs/performance.md.")
def main(
    required: bool,
    model: Path,
    images: Sequence[Path],
    servers: str,
    cells: str | None,
    detectors: str,
    rounds: int,
    seconds: float,
    save: Path | None,
    load: Path | None,
    write_docs: bool,
) -> None:
    if required:
        servers, cells = "edged,plain", "throughput,memory"
    names = _choices("--servers", servers, {name for each in SERVERS for name in (each.name, each.product)})
    chosen = [server for server in SERVERS if {server.name, server.product} & names]
    usual_cells = set(CELLS) - {"detect"} - ({"others"} if images or model != MODEL else set())
    chosen_cells = _choices("--cells", cells, CELLS) if cells else usual_cells
    chosen_detectors = _choices("--detectors", detectors, detection.TITLES)
    if write_docs:
        tables.around_markers(_PAGE)  # fail now, and not after minutes of measuring
    if load:
        run = from_json(load.read_text())
    else:
        with tempfile.TemporaryDirectory(prefix="edged-benchmark-") as folder:
            scratch = Path(folder)
            plans = make_plans(model, images, chosen, chosen_cells, seconds, scratch)
            method = list(_method(plans, rounds, seconds))
            for name in detection.TITLES if "detect" in chosen_cells else ():
                if name in chosen_detectors:
                    plans.append(detection.make_plan(name, seconds, scratch))
            run = Run(method, _measure(plans, rounds, scratch / "cache"))
    click.echo(tables.as_markdown(run))
    if save:
        save.write_text(to_json(run))
    if write_docs:
        tables.write_page(run, _PAGE)


def _choices(option: str, text: str, known: Collection[str]) -> set[str]:
    names = set(text.split(","))
    if unknown := names.difference(known):
        message = f"found {', '.join(sorted(unknown))}; expected some of {','.join(sorted(known))}"
        raise click.BadParameter(message, param_hint=option)
    return names


def _measure(plans: Sequence[Plan], rounds: int, cache: Path) -> list[Line]:
    # Unmeasured starts install the peers and let edged try each model, so that every later one is a restart.
    firsts = {(type(s), None if s.form else plan.model): (s, plan) for plan in plans for s in plan.servers}
    for server, plan in firsts.values():
        asyncio.run(take_turn(server, replace(plan, cells=()), cache))
    gc.freeze()  # or the collector would stall the client for milliseconds, walking all its modules

    lines: dict[Row, Line] = {}
    for plan in plans:
        progress(f"{plan.model.stem}: {', '.join(sorted(plan.cells))}")
        for name, figures in _turns(plan, rounds, cache):
            for row, figure in figures.items():
                lines.setdefault(row, Line(row)).rounds.setdefault(name, []).append(figure)
    return list(lines.values())


def _turns(plan: Plan, rounds: int, cache: Path) -> Iterator[tuple[str, Figures]]:
    for number, server in in_turns(plan.servers, rounds):
        if plan.overloads and server.form == "ordinary" and number:
            continue  # with no limit a peer collapses, and takes seconds to recover: once shows that
        if plan.overloads and server.form == "tuned":
            server = replace(server, max_requests=MAX_REQUESTS)
        yield server.name, asyncio.run(take_turn(server, plan, cache))
        if not server.form and "throughput" in plan.cells:
            costs = zip(plan.workloads, floors(plan.model, plan.workloads, _FLOOR_SECONDS), strict=True)
            yield FLOOR, {cpu_row(workload.name): cost * 1000 for workload, cost in costs}


def _method(plans: Sequence[Plan], rounds: int, seconds: float) -> Iterator[str]:
    changed = ", ".join(sorted(name for name in os.environ if name.startswith("EDGED_")))
    yield f"""{machine()} The client shares the cores. Every server has LiteRT {version("ai-edge-litert")} and
        Pillow {version("pillow")}. edged is called over gRPC and has its default
        settings{f", apart from {changed}" if changed else ""}."""
    yield f"""Figures are medians (least-most) of {rounds} alternating round{"s" * (rounds > 1)}. Requests/s
        are taken with {IN_FLIGHT} in flight for {seconds:g} s. A lead is how many times better edged is than
        the peer: below 1, it loses."""
    if peers := dict.fromkeys(
        f"{s.release} ({s.protocol})" for plan in plans for s in plan.servers if s.form
    ):
        yield f"""The peers are {", ".join(peers)}, each with {WORKERS} single-thread workers. Ordinary code
            opens and resizes the picture; tuned code decodes it at reduced size. The model is
            `{plans[0].model.stem}` unless a row names another."""
    if any("grpcio" in plan.cells for plan in plans):
        yield """In the rows with the grpcio client, edged and the plain server are both called with grpcio's
            own asyncio client, and each request is built and each reply parsed during the turn."""
    for plan in (plan for plan in plans if plan.overloads):
        yield f"""Goodput counts answers within {DEADLINE * 1000:.0f} ms on {plan.workloads[0].name}, from
            {RAMP:g} s into an overload, as a share of the server's own capacity just before and after. Twice
            capacity is an open loop. Each of {CROWD} callers calls again as soon as it has an answer; after a
            refusal or a timeout it waits a random part of {FIRST_BACKOFF:g} s, doubling to
            {LONGEST_BACKOFF:g} s. Patient callers set no tight deadline. Tuned peers are limited by hand to
            {MAX_REQUESTS} requests. The count lasts {seconds:g} s at twice capacity and
            {min(seconds, CROWD_SECONDS):g} s with a crowd; for ordinary peers, which have no limit and one
            round, {COLLAPSE_SECONDS:g} s."""
