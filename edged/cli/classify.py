"""`edged classify`: sends pictures to a running daemon and prints their labels."""

from dataclasses import asdict

import click

from edged.cli.common import json_option, model_option, server_option, timeout_option
from edged.cli.pictures import Result, ask_all, every_frame_option, images_argument, score_and_label
from edged.cli.sources import Item
from edged.client import Client


@click.command()
@images_argument
@model_option
@click.option(
    "--top",
    metavar="K",
    default=5,
    type=click.IntRange(1, 2**31),
    help="Classes for each picture.  [default: 5]",
)
@every_frame_option
@server_option
@timeout_option
@json_option
def classify(
    images: tuple[str, ...],
    model: str,
    top: int,
    server: str | None,
    timeout: float | None,
    every_frame: bool,
    as_json: bool,
) -> None:
    """Label pictures with a running daemon.

    An IMAGE is a file, a folder, or - for an MJPEG stream on standard input. A bad file is reported and the
    rest carry on; the exit status is then 1.
    """

    def ask(item: Item) -> Result:
        classes = client.classify(item.read(), top, model=model, timeout=timeout)
        return Result(
            {"classes": list(map(asdict, classes))}, ["  ".join(score_and_label(c)) for c in classes]
        )

    with Client(server) as client:
        ask_all(
            client, model, timeout, ask, images, " Score  Label", as_json=as_json, every_frame=every_frame
        )
