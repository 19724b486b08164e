"""`python -m edged.engines.conformance ENGINE`: runs the checks, without pytest."""

import faulthandler
import fnmatch
import traceback
from collections import Counter

import click

from edged.engines.conformance.behaviour import NotApplicableError
from edged.engines.conformance.checks import CHECKS, SEEDS, run_check
from edged.engines.registry import check_names, open_engine
from edged.errors import EdgedError
from edged.settings.plain import parse_toml
from edged.text import listed


@click.command()
@click.argument("name", metavar="ENGINE")
@click.option("--option", "options", metavar="'KEY = VALUE'", multiple=True, help="A line of its TOML table.")
@click.option("--device", metavar="NAME", help="[default: its first]")
@click.option("--only", metavar="PATTERN", default="*", help="Only these checks, such as 'conv-*'.")
@click.option(
    "--seeds", default=SEEDS, type=click.IntRange(1), show_default=True, help="Graphs of each kind."
)
def main(name: str, options: tuple[str, ...], device: str | None, only: str, seeds: int) -> None:
    """Hold an installed engine to the contract, and to the reference's answers."""
    faulthandler.enable()
    try:
        check_names([name])
        engine = open_engine(name, parse_toml("\n".join(options)))
        devices = [each.name for each in engine.devices()]
    except EdgedError as error:
        raise click.ClickException(str(error)) from error
    if device and device not in devices:
        raise click.BadParameter(f"its devices are {listed(devices)}", param_hint="--device")
    tally: Counter[str] = Counter()
    for check in fnmatch.filter(CHECKS, only):
        try:
            run_check(check, engine, device or devices[0], seeds)
        except NotApplicableError:
            tally["declined"] += 1
        except Exception as error:
            tally["failed"] += 1
            click.echo(
                f"FAIL {check}: {error if isinstance(error, AssertionError) else traceback.format_exc()}"
            )
        else:
            tally["passed"] += 1
            click.echo(f"PASS {check}")
    click.echo(", ".join(f"{tally[result]} {result}" for result in ("passed", "declined", "failed")))
    raise SystemExit(int(tally["failed"] > 0 or not tally["passed"]))


if __name__ == "__main__":
    main()
