"""`edged serve`: runs the daemon."""

import asyncio
import subprocess
import sys
from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--grpc", metavar="HOST:PORT", help="Where gRPC listens.  [default: 127.0.0.1:50051]")
@click.option("--http", metavar="HOST:PORT", help="Where metrics and health are.  [default: 127.0.0.1:8051]")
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
def serve(config: Path | None, **flags: Any) -> None:
    """Serve models over gRPC.

    Each MODEL is a .tflite file, a folder of models or a zoo name; with none, mobilenet_v2.
    """
    from edged import daemon
    from edged.logs import start_logging
    from edged.serving.sources import needs_pull
    from edged.settings.daemon import load_settings

    settings = load_settings(flags, config)
    daemon.check(settings)
    # In a process of its own, so that the daemon does not keep the memory that building a model takes.
    for name in filter(needs_pull, settings.models):
        subprocess.run([sys.executable, "-P", "-m", "edged", "pull", name], stdout=sys.stderr, check=False)
    start_logging()
    asyncio.run(daemon.serve(settings))
