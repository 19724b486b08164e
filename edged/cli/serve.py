"""`edged serve`: runs the daemon."""

import asyncio
from pathlib import Path
from typing import Any

import click

from edged.cli.common import pull_if_needed


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--grpc", metavar="HOST:PORT", help="Where gRPC listens.  [default: 127.0.0.1:50051]")
@click.option(
    "--http",
    metavar="HOST:PORT",
    help="Where HTTP listens: pictures, the page, metrics and health.  [default: 127.0.0.1:8051]",
)
@click.option("--metrics", metavar="HOST:PORT", help="Also serve metrics alone here, without credentials.")
@click.option(
    "--socket", metavar="PATH", help="gRPC's Unix socket, or off.  [default: in the runtime folder]"
)
@click.option(
    "--engine", "engines", metavar="NAME", multiple=True, help="Use only this engine; may be repeated."
)
@click.option("--cores", metavar="N", help="How many cores to use.  [default: all]")
@click.option("--memory", metavar="SIZE", help="The budget for all processes, such as 512M.  [default: 70%]")
@click.option(
    "--insecure", flag_value="true", default=None, help="Listen beyond loopback without credentials."
)
@click.option(
    "--config", type=click.Path(path_type=Path), envvar="EDGED_CONFIG", help="A TOML file of settings."
)
@click.option("--demo", is_flag=True, help="Once ready, classify a sample photo and say what to try next.")
def serve(config: Path | None, demo: bool, **flags: Any) -> None:
    """Serve models over gRPC and HTTP.

    Each MODEL is a .tflite or .onnx file, a folder of models or a zoo name; with none, mobilenet_v2.
    """
    from edged import daemon
    from edged.cli.demo import demonstrate
    from edged.logs import start_logging
    from edged.settings.daemon import load_settings

    settings = load_settings(flags, config)
    daemon.check(settings)
    pull_if_needed(settings.models)
    start_logging()
    asyncio.run(daemon.serve(settings, demonstrate if demo else None))
