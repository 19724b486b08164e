"""The command that measures edged beside its peers, in alternation."""

import asyncio
import signal
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import click

from benchmarks import results
from benchmarks.cells import CELLS, Plan, Turn, cpu_row, take_turn
from benchmarks.contract import BenchmarkError, Server
from benchmarks.servers import all_servers
from benchmarks.workloads import SHARED, floor, load_workloads

SERVERS = all_servers()
FLOOR_SECONDS = 0.5


@click.command(context_settings={"show_default": True})
@click.option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=SHARED / "models" / "mobilenet_v2_uint8.tflite",
    help="A classifier, with `labels` and `normalize` in a TOML file beside it unless it takes raw pixels.",
)
@click.option(
    "--image",
    "images",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A picture or a folder of them, in place of the frames and photos. Repeat it for more rows; "
    "latency and overload use the first.",
)
@click.option("--servers", default=",".join(SERVERS), help="A peer's bare name means both its forms.")
@click.option("--cells", default=",".join(CELLS), help="What to measure.")
@click.option("--rounds", type=click.IntRange(1, 100), default=3, help="Turns that each server gets.")
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=2.5, help="The length of each run.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every round's figures.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
def main(
    model: Path,
    images: Sequence[Path],
    servers: str,
    cells: str,
    rounds: int,
    seconds: float,
    as_json: bool,
    markdown: bool,
) -> None:
    """Measure edged beside other servers, on loopback. A wrong answer from any of them ends the run."""
    names = _choices("--servers", servers, {*SERVERS, *(server.product for server in SERVERS.values())})
    chosen = [server for server in SERVERS.values() if {server.name, server.product} & names]
    chosen_cells = _choices("--cells", cells, CELLS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the server is stopped too
    try:
        plan = Plan(model.absolute(), load_workloads(model, images), chosen_cells, seconds)
        summary = results.summarise(plan, asyncio.run(_alternate(chosen, plan, rounds)))
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from error
    if as_json:
        click.echo(results.as_json(summary))
    elif markdown:
        click.echo(results.as_markdown(summary))
    else:
        results.print_table(summary)


def _choices(option: str, text: str, known: Collection[str]) -> set[str]:
    names = set(text.split(","))
    if unknown := names.difference(known):
        message = f"found {', '.join(sorted(unknown))}; expected some of {','.join(sorted(known))}"
        raise click.BadParameter(message, param_hint=option)
    return names


async def _alternate(servers: Sequence[Server], plan: Plan, rounds: int) -> dict[str, list[Turn]]:
    for server in servers:  # an unmeasured start fills the caches, so that every later one is a restart
        await take_turn(server, replace(plan, cells=()))
    turns: dict[str, list[Turn]] = {server.name: [] for server in servers}
    for number in range(rounds):
        # Every other round runs backwards, so that a machine that drifts favours nobody.
        for server in reversed(servers) if number % 2 else servers:
            click.echo(f"Round {number + 1} of {rounds}: {server.name}", err=True)
            turns[server.name].append(await take_turn(server, plan))
        if "throughput" in plan.cells:
            floors = {cpu_row(each): floor(plan.model, each, FLOOR_SECONDS) * 1000 for each in plan.workloads}
            turns.setdefault(results.FLOOR, []).append(Turn(floors))
    return turns


if __name__ == "__main__":
    main()
